import math
from datetime import UTC, datetime

import pytest
from pyarrow import parquet

from plantgate.history.parquet_file import write_parquet

COLUMNS = {"id": int, "time": datetime, 'gap ["] $rows?': float, "text": str}
AT = datetime(2026, 3, 14, 8, 0, 0, 123456, UTC)
ROWS = [[2**53 + 1, AT, 0.1 + 0.2, '=1\x00\n"Zoë" 🙂'], [None, AT, None, ""], [3, AT, math.inf, None]]


@pytest.mark.parametrize("rows", [ROWS, []])
def test_names_types_and_values_come_back_exactly(tmp_path, rows):
    assert write_parquet(COLUMNS, rows, tmp_path / "out") == len(rows)
    table = parquet.read_table(tmp_path / "out")
    assert table.column_names == list(COLUMNS)
    assert list(map(str, table.schema.types)) == ["int64", "timestamp[us, tz=UTC]", "double", "string"]
    assert [list(row.values()) for row in table.to_pylist()] == rows


@pytest.mark.parametrize("name", ["week [1]", "a*?", "id=7", "it's", "~", "s3:"])
def test_a_folders_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / name).mkdir()
    write_parquet(COLUMNS, ROWS, folder.relative_to(tmp_path) / "out")
    assert [path.name for path in folder.iterdir()] == ["out"]
    with (folder / "out").open("rb") as file:
        assert [list(row.values()) for row in parquet.read_table(file).to_pylist()] == ROWS


def test_columns_that_differ_only_in_letter_case_stay_apart(tmp_path):
    write_parquet({"p [mPa]": float, "p [MPa]": float}, [[1.0, 2.0]], tmp_path / "out")
    assert parquet.read_table(tmp_path / "out").to_pylist() == [{"p [mPa]": 1.0, "p [MPa]_1": 2.0}]
