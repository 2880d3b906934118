"""What it costs to load a large policy or refuse a bad one: at a start, and beside a thread that stands for a scan.

Each load runs in a process of its own, on Linux, under a cap of 1 GB and 60 s of CPU.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import tomli_w

ROWS, COLUMNS = 200_000, 19
ERROR = {"name": "error", "input": "pressure", "unit": "kPa"}
SPEED = {"output": "speed", "unit": "Hz", "type": "delta"}


def manifest(folder, kind, file, observations=(ERROR,), action=None, **more):
    table = {"format": 1, "kind": kind, "interval_s": 5, "file": file, "observations": list(observations)}
    (folder / "policy.toml").write_text(tomli_w.dumps(table | {"actions": [SPEED | (action or {})]} | more))
    return folder / file


def table(folder, row, count=ROWS, header=""):
    grids = [
        ERROR | {"name": name, "grid": {"start": 1, "stop": stop, "step": 1}} for name, stop in (("a", 500), ("b", 400))
    ]
    with manifest(folder, "qtable", "q.txt", grids, {"values": list(range(-9, 10))}).open("w") as file:
        file.write(header)
        file.writelines(row(at) + "\n" for at in range(count))


def numbers(separator, spelling="{:.7g}", count=COLUMNS):
    values = np.random.default_rng(0).normal(0, 50, (997 if count < 1000 else 3, count))
    rows = [separator.join(map(spelling.format, row)) for row in values]
    return lambda at: rows[at % len(rows)]


def with_states(folder):
    row, header = numbers(","), ",".join(map(str, ["a", "b", *range(-9, 10)])) + "\n"
    table(folder, lambda at: f"{at // 400 + 1},{at % 400 + 1},{row(at)}", header=header)


def with_decimal_commas(folder):
    row = numbers(";", "{:.3f}")
    table(folder, lambda at: row(at).replace(".", ","))


def with_a_bad_last_cell(folder):
    row = numbers(",", "{:.3f}")
    table(folder, lambda at: row(at) + " Hz" * (at == ROWS - 1))


def network(folder, nodes, **constants):
    import onnx

    ports = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1])] for name in "xy"]
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = onnx.helper.make_graph([onnx.helper.make_node(*node) for node in nodes], "g", *ports, tensors)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, manifest(folder, "onnx", "net.onnx", action={"clip": [-1, 1]}))


def large_network(folder):
    shapes = {"a": (1, 3000), "b": (3000, 3000), "c": (3000, 1)}
    nodes = [("MatMul", ["x", "a"], ["h"]), ("MatMul", ["h", "b"], ["i"]), ("MatMul", ["i", "c"], ["y"])]
    network(folder, nodes, **{name: np.full(shape, 1e-3, "f") for name, shape in shapes.items()})


def greedy_network(folder, side, products):
    nodes = [("Expand", ["x", "shape"], ["m0"]), *(("MatMul", [f"m{n}", "m0"], [f"m{n + 1}"]) for n in range(products))]
    network(folder, [*nodes, ("ReduceMax", [f"m{products}"], ["y"])], shape=np.array([side, side]))


def many_points(folder, count):
    wide = [ERROR | {"name": f"o{n}", "grid": {"start": 1, "stop": 9999, "step": 1}} for n in range(count)]
    manifest(folder, "qtable", "q.txt", wide, {"values": [0, 1]}).write_text("0 1\n")


CASES = {
    "table of 200,000 by 19": lambda folder: table(folder, numbers(" ")),
    "table with a header and states": with_states,
    "table with decimal commas": with_decimal_commas,
    "table with a bad last cell": with_a_bad_last_cell,
    "58 MB table, too wide": lambda folder: table(folder, numbers(" ", count=32)),
    "58 MB table, too long": lambda folder: table(folder, numbers(",", count=6), 1_070_000),
    "58 MB table, transposed": lambda folder: table(folder, numbers(" ", "{:.12g}", ROWS), COLUMNS),
    "58 MB table, 60 rows of digits": lambda folder: table(folder, lambda _: "1," * 483_000 + "1", 60),
    "58 MB table, one column": lambda folder: table(folder, lambda _: "1", 29_000_000),
    "network of 36 MB": large_network,
    "network that asks for 3.6 GB": lambda folder: greedy_network(folder, 30_000, 1),
    "network that runs for minutes": lambda folder: greedy_network(folder, 2000, 300),
    "weights of 60 MB": lambda folder: manifest(folder, "neural", "w.json").write_text(
        "[" + "[]," * 20_000_000 + "[]]"
    ),
    "manifest of 10 million points": lambda folder: many_points(folder, 1000),
    "manifest of 6 kB": lambda folder: many_points(folder, 45),
}
ONLY_BESIDE_SCANS = ("network that", "weights of", "manifest of 10")


def load(folder, how):
    """In the process that is measured."""
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    from plantgate_common.problems import ProblemError
    from plantgate_policies.apart import load_apart
    from plantgate_policies.loading import load_policy
    from plantgate_policies.sharing import load_shared

    found, began = {"pause_s": 0}, time.process_time()

    def work():
        try:
            policy = load_shared(Path(folder), load_apart if how == "beside" else load_policy)
            found["cpu_s"], found["result"] = time.process_time() - began, "loads"
            assert all(load_shared(Path(folder)) is policy for _ in range(100 * (how == "start")))
            found["again_s"] = time.process_time() - began - found["cpu_s"]
        except ProblemError as error:
            found["cpu_s"], found["result"] = time.process_time() - began, error.problems[0].cause

    (loader := threading.Thread(target=work)).start()
    while loader.is_alive():  # a pause is the CPU time that the loader used while this thread could not run
        before = time.process_time()
        loader.join(0.01 if how == "beside" else None)
        found["pause_s"] = max(found["pause_s"], time.process_time() - before)
    own_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    other = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps(found | {"mb": own_kb / 1000, "other_mb": other.ru_maxrss / 1000, "other_s": sum(other[:2])}))


def measured(folder, how):
    return json.loads(subprocess.check_output([sys.executable, __file__, "--load", folder, how]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="the cases whose names hold this text")
    parser.add_argument("--fuzz", type=int, help="instead, read this many small tables that are saved in odd ways")
    parser.add_argument("--load", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.load:
        return load(*arguments.load)
    if arguments.fuzz:
        sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
        from support.tables import outcome

        for (lacks, how), count in sorted(Counter(map(outcome, range(arguments.fuzz))).items()):
            print(f"{f'lacking a {lacks}' if lacks else 'whole'}: {how}: {count}")
        return None
    for name in (name for name in CASES if arguments.only in name):
        with tempfile.TemporaryDirectory() as folder:
            CASES[name](Path(folder))
            beside = measured(folder, "beside")
            print(f"{name}: {beside['result']:.90}")
            if not name.startswith(ONLY_BESIDE_SCANS):
                start = measured(folder, "start")
                again = f"; 100 more loops {start['again_s']:.2f} s" if "again_s" in start else ""
                print(f"  at a start: {start['cpu_s']:.2f} s of CPU, {start['mb']:.0f} MB{again}")
            print(f"  beside scans: longest pause {1000 * beside['pause_s']:.0f} ms, {beside['mb']:.0f} MB;", end=" ")
            print(f"the other process {beside['other_s']:.1f} s, {beside['other_mb']:.0f} MB", flush=True)
    return None


if __name__ == "__main__":
    main()
