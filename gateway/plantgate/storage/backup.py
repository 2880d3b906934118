"""A copy of the whole state folder that is sound even while the gateway writes to it."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from plantgate.storage.accounts import logins, store
from plantgate.storage.journal.disk import RESERVE_FILE
from plantgate.storage.journal.schema import is_damage, quick_check, sqlite_uri
from plantgate_common.problems import Problem, ProblemError

# Restoring the sessions would log people in again who have since logged out.
_TRANSIENT = ("*.lock", "*.db-wal", "*.db-shm", "*.db-journal", logins.FILE, store.MARK, RESERVE_FILE)


class Backup(NamedTuple):
    sizes: dict[str, int]  # bytes, by path inside the folder
    damaged: list[Problem]  # these were copied as they are


def back_up(state_dir: Path, target: Path) -> Backup:
    """The folder appears only once it is whole, and only its owner can open it: it holds private keys."""
    if not state_dir.is_dir():
        raise ProblemError(Problem(str(state_dir), "", "there is no state folder yet", "Run the gateway first."))
    if target.exists():
        inside = f"Name a new folder, such as {target / 'monday'}." if target.is_dir() else "Name a new folder."
        raise ProblemError(Problem(str(target), "", "already exists", inside))
    if target.resolve().is_relative_to(state_dir.resolve()):
        raise ProblemError(Problem(str(target), "", "is inside the state folder", "Name a folder on another disk."))
    damaged = []

    def copy(source: str, to: str) -> None:
        if not source.endswith(".db"):
            shutil.copy2(source, to)
        elif cause := _copy_database(Path(source), Path(to)):
            damaged.append(Problem(source, "", f"is damaged ({cause})", "Keep your earlier backups of it."))

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f"{target.name}.", target.parent) as scratch:
            whole = Path(scratch, "state")
            shutil.copytree(state_dir, whole, ignore=shutil.ignore_patterns(*_TRANSIENT), copy_function=copy)
            whole.chmod(0o700)
            whole.rename(target)
    except (OSError, sqlite3.Error) as error:
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
        remedy = "Check free space, and run it as the gateway's user."
        raise ProblemError(Problem(str(target), "", f"the backup failed ({cause})", remedy)) from None
    files = sorted(path for path in target.rglob("*") if path.is_file())
    return Backup({path.relative_to(target).as_posix(): path.stat().st_size for path in files}, damaged)


def _copy_database(source: Path, to: Path) -> str:
    """What is wrong with it; empty text if nothing. The copy is of one moment, and the writer never waits for it."""
    try:
        with (
            closing(sqlite3.connect(sqlite_uri(source, "ro"), uri=True)) as live,
            closing(sqlite3.connect(to)) as copy,
        ):
            live.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")  # one file, which also opens on a read-only disk
            verdict = quick_check(copy)
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        verdict = str(error)
        if not to.stat().st_size:
            shutil.copyfile(source, to)
    shutil.copymode(source, to)
    return "" if verdict == "ok" else verdict
