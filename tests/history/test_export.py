import csv
import io

import pytest
from pyarrow import parquet

from plantgate_common.problems import ProblemError
from support.journals import command, copy_format_1, records, sql


@pytest.fixture
def state(tmp_path):
    return copy_format_1(tmp_path / "state")


def exported(state, *arguments):
    return list(csv.DictReader(io.StringIO(command("export", state, *arguments).stdout)))


def test_each_decision_is_a_row_with_its_exact_numbers(state):
    rows, stored = exported(state), records(state)
    assert [int(row["id"]) for row in rows] == [record.id for record in stored]
    row, move = next(pair for pair in zip(rows, stored, strict=True) if "pressure.max" in pair[0]["limits"])
    decision = move.facts
    assert float(row["pressure [kPa]"]) == move.facts.inputs[0]
    stages = [float(row[f"speed.{stage} [Hz]"]) for stage in ("proposed", "allowed", "sent")]
    assert stages == [*decision.proposed, *decision.values, *decision.writes.setpoints]
    assert (rows[0]["time"], row["write_result"]) == ("2026-03-14T08:00:00.000Z", "ok")


def test_a_bad_reading_leaves_its_cell_empty_and_is_named(state):
    bad = {row["bad_readings"] for row in exported(state) if not row["pressure [kPa]"]}
    assert {"pressure nan", "pressure BadSensorFailure"} <= bad


def test_parquet_and_a_csv_file_hold_the_same_rows(state, tmp_path):
    span = ("--since", "2026-03-14T08:01Z", "--until", "2026-03-14T08:04Z")
    for name in ("out.csv", "out.PARQUET"):
        command("export", state, "--out", tmp_path / name, *span)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        texts = list(csv.DictReader(file))
    typed = parquet.read_table(tmp_path / "out.PARQUET").to_pylist()
    assert 0 < len(texts) < len(records(state))
    for text, row in zip(texts, typed, strict=True):
        assert text.pop("time") == f"{row.pop('time'):%Y-%m-%dT%H:%M:%S}.000Z"
        assert text == {key: "" if value is None else str(value) for key, value in row.items()}


@pytest.mark.parametrize(
    ("typed", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("  -2", "'  -2"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("a;+1", "a;'+1"),
        ("\x1b[2J\x00\x9b", r"\x1b[2J\x00\x9b"),
        ('too "fast", 5 - 3\nZoë', 'too "fast", 5 - 3\nZoë'),
    ],
)
def test_users_text_stays_text_in_a_spreadsheet(state, typed, cell):
    sql(state, "UPDATE events SET text = ? WHERE kind = 'reject'", typed)
    (row,) = [row for row in exported(state, "--events") if row["kind"] == "reject"]
    assert (row["who"], row["text"]) == ("Zoë", cell)


def test_a_file_is_never_overwritten(state, tmp_path):
    (mine := tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(ProblemError, match="already exists"):
        command("export", state, "--out", mine)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    "arguments", [("--format", "parquet"), ("--out", "a.xlsx"), ("--out", "a.parquet", "--format", "csv")]
)
def test_a_format_that_does_not_fit_the_file_is_refused(state, arguments):
    with pytest.raises(ProblemError, match="--format"):
        command("export", state, *arguments)


def test_damage_costs_only_the_damaged_rows_and_is_reported(state, tmp_path):
    count = len(records(state))
    sql(state, "UPDATE decisions SET record = x'00' WHERE id = 20")
    sql(state, "UPDATE decisions SET at = at + 1 WHERE id = 30")
    with pytest.raises(ProblemError, match="2 damaged or altered"):
        command("export", state, "--out", tmp_path / "out.parquet")
    assert parquet.read_metadata(tmp_path / "out.parquet").num_rows == count - 2
