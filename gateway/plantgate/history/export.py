"""The journal as a table, in CSV or Parquet, streamed."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TextIO

from plantgate.core.records import Arm
from plantgate.history.reading import Progress, Reader
from plantgate.history.timespan import Span
from plantgate.runtime.journal_reading import EventFacts, Past, Reading, StoredDecision, Summary
from plantgate_common.problems import Problem, ProblemError, file_errors

MAX_COLUMNS = 2000
_STAGES = ("readback", "proposed", "allowed", "sent")
_FIRST = {"id": int, "time": datetime, "loop": str, "mode": str, "verdict": str}
_LAST = dict.fromkeys(("write_result", "write_detail", "limits", "hold", "bad_readings", "events", "who"), str)
_LAST |= {"policy": str, "policy_digest": str, "steering": str, "fallback_digest": str, "trial_arm": str}
# A spreadsheet runs a cell that starts like this. One that is set to semicolons or tabs starts a cell after each.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""")
# Bare, these would steer a terminal, or end the text for a reader that stops at NUL.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")

Row = list[object]


class ExportedRows(NamedTuple):
    columns: dict[str, type]
    rows: Iterator[Row]


def decisions_sheet(past: Past, reader: Reader, loop: str | None, span: Span, progress: Progress) -> ExportedRows:
    """Loops share the columns that have the same name and unit."""
    numbers = list(dict.fromkeys(name for setup in past.setups(loop) for name in _number_columns(setup)))
    if len(numbers) > MAX_COLUMNS:
        cause = f"these loops need {len(numbers):,} columns, and {MAX_COLUMNS:,} is the limit"
        raise ProblemError(Problem("", "", cause, "Export one loop at a time with --loop."))
    last_id, place_of = past.last_id(), {name: place for place, name in enumerate(numbers)}

    def rows() -> Iterator[Row]:
        layouts: dict[str, tuple[Summary, list[int | None]]] = {}
        for stored in reader.decisions(loop, *span):
            if stored.id > last_id:
                return
            setup = stored.setup
            if setup.name not in layouts or layouts[setup.name][0] is not setup:
                layouts[setup.name] = setup, [place_of.get(name) for name in _number_columns(setup)]
            yield _row(stored, layouts[setup.name][1], len(numbers))
            progress()

    return ExportedRows({**_FIRST, **dict.fromkeys(numbers, float), "policy_value": float, **_LAST}, rows())


def events_sheet(past: Past, loop: str | None, span: Span, progress: Progress) -> ExportedRows:
    def rows() -> Iterator[Row]:
        for stored in past.events(loop, *span):
            event, at = stored.event, datetime.fromtimestamp(stored.at, UTC)
            yield [stored.id, at, stored.loop, event.kind, event.subject, event.who, event.text, stored.decision]
            progress()

    words = dict.fromkeys(("loop", "kind", "subject", "who", "text"), str)
    return ExportedRows({"id": int, "time": datetime, **words, "decision": int}, rows())


def write_csv(sheet: ExportedRows, file: TextIO) -> int:
    """Returns the number of rows."""
    writer, count = csv.writer(file), 0
    writer.writerow(map(_as_text, sheet.columns))
    texts = [place for place, kind in enumerate(sheet.columns.values()) if kind is str]
    for row in sheet.rows:
        row[1] = _time_text(row[1])
        for place in texts:
            if text := row[place]:
                row[place] = _as_text(text)
        writer.writerow(row)
        count += 1
    return count


def write_file(sheet: ExportedRows, path: Path, *, parquet: bool) -> int:
    with _new_file(path) as partial:
        if parquet:
            from plantgate.history.parquet_file import write_parquet  # DuckDB is loaded only where it is needed

            return write_parquet(sheet.columns, sheet.rows, partial)
        with partial.open("w", encoding="utf-8", newline="") as file:
            file.write("\N{BYTE ORDER MARK}")  # Excel needs it to see UTF-8
            return write_csv(sheet, file)


@contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    """The name appears only once the file is whole, so half an export never passes for all of it."""
    if path.exists():
        raise ProblemError(Problem(str(path), "", "already exists", "Name another file, or remove this one."))
    partial = path.with_name(f"{path.name}.partial")
    with file_errors(path, "cannot be written", "Check the folder and its free space."):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)


@lru_cache(maxsize=16)  # the loops of one scan share their time
def _time_text(at: datetime) -> str:
    return f"{at.isoformat(timespec='milliseconds')[:-6]}Z"


@lru_cache(maxsize=8192, typed=True)
def _as_text(value: object) -> str:
    text = str(value)
    if not text.isprintable():
        text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return _FORMULA.sub(r"\1'", text) if _FORMULA.search(text) else text


def _number_columns(setup: Summary) -> Iterable[str]:
    yield from (f"{name} [{spec.unit}]" for name, spec in setup.inputs.items())
    yield from (f"{name}.seen [{spec.unit}]" for name, spec in setup.inputs.items() if spec.conditioned)
    yield from (f"{name}.{stage} [{setup.units[name]}]" for name in setup.outputs for stage in _STAGES)


def _row(stored: StoredDecision, places: list[int | None], width: int) -> Row:
    setup, facts = stored.setup, stored.facts
    sent = facts.writes.setpoints if facts.writes and stored.written not in ("withheld", "late") else None
    values: list[Reading | None] = list(facts.inputs)
    seen = zip(setup.inputs.values(), facts.seen or facts.inputs, strict=True)
    values += [value for spec, value in seen if spec.conditioned]
    for index, readback in enumerate(facts.readbacks):
        values.append(readback)
        values += [stage[index] if stage else None for stage in (facts.proposed, facts.values, sent)]
    numbers: Row = [None] * width
    for place, value in zip(places, values, strict=True):
        if place is not None and _is_number(value):
            numbers[place] = value
    readings = zip(setup.units, facts.inputs + facts.readbacks, strict=True)
    return [
        stored.id,
        datetime.fromtimestamp(stored.at, UTC),
        setup.name,
        facts.mode,
        facts.verdict,
        *numbers,
        proposal.value if (proposal := facts.proposal_in_turn) else None,
        str(stored.written or ("unrecorded" if facts.writes else "")),
        stored.write_detail,
        " ".join(facts.limits),
        facts.hold.message if facts.hold else "",
        ", ".join([f"{name} {reading}" for name, reading in readings if not _is_number(reading)]),
        " | ".join(map(_told, facts.events)),
        ", ".join(dict.fromkeys(event.who for event in facts.events if event.who)),
        facts.turn.against if facts.turn and facts.turn.arm == Arm.RIVAL else setup.policy,
        stored.digest_in_turn,
        facts.steering or "",
        setup.fallback_digest,
        facts.turn.arm if facts.turn else "",
    ]


def _told(event: EventFacts) -> str:
    title = f"{event.kind} {event.subject}".rstrip()
    return f"{title}: {event.text}" if event.text else title


def _is_number(value: Reading | None) -> bool:
    return value is not None and not isinstance(value, str) and math.isfinite(value)
