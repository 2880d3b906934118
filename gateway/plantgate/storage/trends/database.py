"""trends.db: the lowest and highest value of each series in each bucket of time. Nothing safe depends on it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate_common.problems import check_format

FILE = "trends.db"
FORMAT = 1
BUCKETS = 60  # in a strip

Key = tuple[str, str, str]  # kind, name, unit
Extremes = NDArray[np.float32]  # (bucket, low or high, series); NaN where there was no value

_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE strips (
    step_s INTEGER NOT NULL, start INTEGER NOT NULL, loop TEXT NOT NULL, source INTEGER NOT NULL,
    keys TEXT NOT NULL, extremes BLOB NOT NULL, UNIQUE (step_s, start, loop, source)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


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
        if not found:
            db.executescript(_TABLES)
    except BaseException:
        db.close()
        raise
    return db


def save(db: sqlite3.Connection, strips: Iterable[Strip]) -> None:
    rows = ((*strip[:4], json.dumps(strip.keys), strip.extremes.astype("<f4").tobytes()) for strip in strips)
    with db:
        db.executemany("INSERT OR REPLACE INTO strips VALUES (?, ?, ?, ?, ?, ?)", rows)


def prune(db: sqlite3.Connection, oldest_by_step: Mapping[int, float]) -> None:
    with db:
        db.executemany("DELETE FROM strips WHERE step_s = ? AND start < ?", oldest_by_step.items())


def load(db: sqlite3.Connection, step_s: int, starts: Sequence[int], loop: str) -> Iterator[Strip]:
    query = f"SELECT * FROM strips WHERE step_s = ? AND loop = ? AND start IN ({', '.join('?' * len(starts))})"
    for _, start, _, source, keys, blob in db.execute(query, [step_s, loop, *starts]).fetchall():
        extremes = np.frombuffer(blob, "<f4").reshape(BUCKETS, 2, -1)
        yield Strip(step_s, start, loop, source, [tuple(key) for key in json.loads(keys)], extremes)
