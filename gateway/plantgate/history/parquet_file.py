"""Rows as a Parquet file, written by DuckDB in bounded memory."""

import errno
import glob
import gzip
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import msgspec

_TYPES = {int: "BIGINT", float: "DOUBLE", str: "VARCHAR", datetime: "TIMESTAMPTZ"}
_CELLS_IN_MEMORY = 400_000
# One thread holds one row group at a time. An extension would come from the internet, and none is needed.
_SETTINGS = {"threads": 1, "autoinstall_known_extensions": False, "autoload_known_extensions": False}


def write_parquet(columns: Mapping[str, type], rows: Iterable[Sequence[object]], path: Path) -> int:
    """Returns the number of rows. DuckDB streams only from a file, so they pass through one beside `path`."""
    types = {f"c{place}": _TYPES[kind] for place, kind in enumerate(columns.values())}
    names = ", ".join('c{} AS "{}"'.format(place, name.replace('"', '""')) for place, name in enumerate(columns))
    spelling = "format = 'newline_delimited', compression = 'gzip', hive_partitioning = false"
    query = f"SELECT {names} FROM read_json($rows, columns = $types, {spelling})"
    options = f"FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {_CELLS_IN_MEMORY // len(columns)}"
    line, encode = msgspec.defstruct("Line", types), msgspec.json.Encoder().encode_lines
    lines = (
        line(*[str(cell) if type(cell) is float and not math.isfinite(cell) else cell for cell in row]) for row in rows
    )
    # DuckDB takes no absolute path for a URL, and no escaped one for a pattern.
    with TemporaryDirectory(dir=path.parent.resolve()) as folder, duckdb.connect(config={**_SETTINGS}) as database:
        spooled = Path(folder, "rows.json.gz")
        with gzip.open(spooled, "wb", compresslevel=1) as file:
            while some := list(islice(lines, 100)):
                file.write(encode(some))
        given = {"rows": glob.escape(str(spooled)), "types": types, "out": str(path.resolve())}
        try:
            database.execute("SET enable_progress_bar = false")
            return int(database.execute(f"COPY ({query}) TO $out ({options})", given).fetchall()[0][0])
        except duckdb.IOException as error:
            raise OSError(errno.EIO, str(error)) from None
