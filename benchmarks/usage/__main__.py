"""Times every command and route, on a small input and on one ten times as large.

    python -m benchmarks.usage [WORD...] [--keep DIR]

With words, it shows only the entries that hold one of them. With --keep, the inputs are made once and stay in DIR.
Needs Linux.
"""

import argparse
import compileall
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from benchmarks.usage.commands import time_commands

ROOT, SCALES = Path(__file__).parents[2], (1, 10)


def inputs_and_routes(folder, scale, words):
    """In a process of its own: a command's peak memory starts at that of the process which starts it."""
    from benchmarks.usage.inputs import make_inputs
    from benchmarks.usage.routes import time_routes

    if not folder.exists():
        make_inputs(folder.with_suffix(".new"), scale).rename(folder)
    return time_routes(folder, words)


def show(heading, small, large):
    print(f"\n{heading:64}{'small':>22}{'ten times as large':>22}")
    for title, figures in small.items():
        print(f"{title:64.63}{figures:>22}{large.get(title, ''):>22}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--keep", type=Path)
    asked = parser.parse_args()
    for package in ("gateway", "common", "policies", "simulator"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as scratch:
        folders = {scale: (asked.keep or Path(scratch)).resolve() / f"times-{scale}" for scale in SCALES}
        with ProcessPoolExecutor(len(SCALES), multiprocessing.get_context("fork")) as apart:
            routes = [apart.submit(inputs_and_routes, folders[scale], scale, asked.words) for scale in SCALES]
            show("CPU in ms: the first call, and a later one", *(each.result() for each in routes))
        show("CPU in s, and peak memory", *(time_commands(folders[scale], scale, asked.words) for scale in SCALES))


if __name__ == "__main__":
    main()
