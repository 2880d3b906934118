"""trends.db: the lowest and highest value of each series in each bucket of time. Nothing safe depends on it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plantgate.downsampling import Extremes
from plantgate_common.problems import check_format

FILE = "trends.db"
FORMAT = 2
BUCKETS = 60  # in a strip

Key = tuple[str, str, str]  # kind, name, unit

# Each script takes a file from one format to the next, and a new file is in format 0.
_UPGRADES = (
    """CREATE TABLE strips (
        step_s INTEGER NOT NULL, start INTEGER NOT NULL, loop TEXT NOT NULL, source INTEGER NOT NULL,
        keys TEXT NOT NULL, extremes BLOB NOT NULL, UNIQUE (step_s, start, loop, source)
    );""",
    # run_s is how long gateways had run on this file when the strip was saved. Unlike `start`, no clock can falsify it.
    "ALTER TABLE strips ADD run_s REAL NOT NULL DEFAULT 0; CREATE INDEX ages ON strips (step_s, run_s);",
)


class Strip(NamedTuple):
    """`BUCKETS` buckets of one loop. Two runs of the gateway can each leave a strip of the same time."""

    step_s: int
    start: int  # Unix time
    loop: str
    source: int
    keys: Sequence[Key]
    extremes: Extremes


def connect(path: Path) -> sqlite3.Connection:
    """Raises `sqlite3.Error` for a file that is unusable, and `ProblemError` for one that is too new."""
    db = sqlite3.connect(path, timeout=1, check_same_thread=False)
    try:
        check_format(path, found := db.execute("PRAGMA user_version").fetchone()[0], FORMAT)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        if found < FORMAT:
            db.executescript(f"BEGIN IMMEDIATE; {''.join(_UPGRADES[found:])} PRAGMA user_version = {FORMAT}; COMMIT;")
    except BaseException:
        db.close()
        raise
    return db


def last_run_s(db: sqlite3.Connection) -> float:
    return float(db.execute("SELECT max(run_s) FROM strips").fetchone()[0] or 0)


def save(db: sqlite3.Connection, strips: Iterable[Strip], run_s: float) -> None:
    rows = ((*strip[:4], json.dumps(strip.keys), strip.extremes.astype("<f4").tobytes(), run_s) for strip in strips)
    with db:
        db.executemany("INSERT OR REPLACE INTO strips VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def prune(db: sqlite3.Connection, oldest_run_s_by_step: Mapping[int, float]) -> None:
    with db:
        db.executemany("DELETE FROM strips WHERE step_s = ? AND run_s < ?", oldest_run_s_by_step.items())


def load(db: sqlite3.Connection, step_s: int, starts: Sequence[int], loop: str) -> Iterator[Strip]:
    query = f"SELECT * FROM strips WHERE step_s = ? AND loop = ? AND start IN ({', '.join('?' * len(starts))})"
    for _, start, _, source, keys, blob, _ in db.execute(query, [step_s, loop, *starts]).fetchall():
        extremes = np.frombuffer(blob, "<f4").reshape(BUCKETS, 2, -1)
        yield Strip(step_s, start, loop, source, [tuple(key) for key in json.loads(keys)], extremes)
