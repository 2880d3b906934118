"""Small Q-tables of single digits, saved in every way that people save them. Such values look like labels."""

from itertools import product
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from plantgate_common.problems import ProblemError
from plantgate_policies.manifest import Manifest, parse_manifest
from plantgate_policies.table_file import read_table
from support.policies import ERROR, SPEED, document

SEPARATORS = (",", ";", "\t", " ", "|", ", ", "; ", "  ", " | ", ",\t", " ; ", " ,", "\t\t", ",,", ":")
TITLES = ("Q table", "Pump 7", "run 1 2 3", "Run 3, 2 states", "2024", "v1,5", "# 3 x 3", "Q,1,2", "Table 1", "run;7")
RUNS = ((0, 1), (1, 1), (-1, 1), (-2, 2), (0, 2), (0, 10))


class Saved(NamedTuple):
    q: np.ndarray
    manifest: Manifest
    text: str
    lacks: str  # a "row" or a "column" of the values, or nothing
    bare: (
        bool  # it holds numbers alone, spelt alike, so labels in the place of what it lacks cannot be told from values
    )


def outcome(seed):
    """What the table of this seed lacks, and how it is read."""
    q, manifest, text, lacks, bare = saved_table(Random(seed))
    try:
        read = read_table(Path("q.csv"), text.encode(), manifest)
    except ProblemError:
        return lacks, "refused"
    return lacks, "right" if np.array_equal(read, q) else "cannot be told" if lacks and bare else "wrong"


def saved_table(random):
    def points(count):
        start, step = random.choice(RUNS)
        return [start + step * at for at in range(count)]

    grids = [points(size) for size in random.choice([[2], [3], [4], [5], [6], [2, 2], [3, 2], [2, 3], [3, 3]])]
    values, names = points(random.randint(2, 6)), ["error", "level"][: len(grids)]
    observations = [{**ERROR, "name": name, "grid": grid} for name, grid in zip(names, grids, strict=True)]
    manifest = parse_manifest(Path(), document("qtable", observations, [{**SPEED, "values": values}], file="q.csv"))
    states, (low, high) = list(product(*grids)), random.choice([(0, 9), (0, 2), (-9, 9), (0, 1)])
    q = np.array([[random.randint(low, high) for _ in values] for _ in states], float)

    lacks = random.choice([""] * 4 + ["row", "column"])
    height, width = len(states) - (lacks == "row"), len(values) - (lacks == "column")
    spelling, form = random.choice(["{:.0f}"] * 3 + ["{:.1f}"]), random.choice(["{}", "{}", "a{}", "{}Hz"])
    heads = [form.format(head) for head in random.choice([[], [], values, range(9), range(1, 9)])][:width]
    corner = [random.choice(["", "state"])]
    labels, corner = random.choice(
        [([()] * height, [])] * 3
        + [([(at,) for at in range(height)], corner), ([(f"s{at}",) for at in range(height)], corner), (states, names)]
    )
    separator = random.choice(SEPARATORS)
    rows = [[*map(str, labels[at]), *map(spelling.format, q[at, :width])] for at in range(height)]
    lines = [separator.join(row) for row in rows]
    if "," not in separator and random.random() < 0.2:
        lines = [line.replace(".", ",") for line in lines]
    if heads:
        lines.insert(0, random.choice([separator] * 3 + [",", " "]).join([*corner, *heads]))
    if random.random() < 0.15:
        lines = [line + separator for line in lines]
    if random.random() < 0.4:
        lines[:0] = [random.choice(TITLES), *[""] * random.randint(0, 1)]
    if random.random() < 0.1:
        lines.append(random.choice(TITLES))
    worded = heads and (form != "{}" or any(corner)) if lacks == "column" else heads and "error" in corner
    bare = spelling == "{:.0f}" and not worded and not (lacks == "column" and heads) and not (lacks == "row" and corner)
    return Saved(q, manifest, random.choice(["\n", "\r\n"]).join(lines) + "\n", lacks, bare)
