import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from plantgate.design.identify import historian
from plantgate.design.identify.historian import Spelling, read_historian
from plantgate_common.problems import ProblemError

ROWS = 12
SPEEDS = [40.5 + row for row in range(ROWS)]
PRESSURES = [1017.25 + row for row in range(ROWS)]


def export(when="%Y-%m-%d %H:%M:%S", day=14, header="time,speed,pressure"):
    start = datetime(2025, 3, day, 23, 59, 40, tzinfo=UTC)
    spell = when if callable(when) else lambda time: time.strftime(when)
    rows = [f"{spell(start + timedelta(seconds=5 * i))},{SPEEDS[i]},{PRESSURES[i]}" for i in range(ROWS)]
    return "\n".join([header, *rows]) + "\n"


def european(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, speed="speed", **spelling):
        path = tmp_path / "export.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_historian(path, {"speed": speed}, {"pressure": "pressure"}, Spelling(**spelling))

    return read


def assert_as_clean(recording):
    assert recording.times_s == pytest.approx(np.arange(ROWS) * 5, abs=0.01)
    assert recording.setpoints[:, 0].tolist() == SPEEDS
    assert recording.measured[:, 0].tolist() == PRESSURES


@pytest.mark.parametrize(
    "text",
    [
        export(),
        "\ufeff" + export().replace("\n", "\r\n\r\n"),
        european(export()),
        european(export()).replace(";1", ";1."),
        re.sub(r",1(\d+\.25)", r',"1,\1"', export()),
        export().replace(",", "\t"),
        export().replace(",", " , "),
        'Pump test, "speed and pressure"\nExported 1/2/2025\n\n' + export() + "Total,3,4\n",
        export(header="Time,SPEED,Pressure\n,Hz,kPa"),
        "\n".join(["time,speed,pressure", *reversed(export().splitlines()[1:])]),
        export() + export().splitlines()[3],
        european(export("%d/%m/%Y %H:%M:%S", day=3)).replace("/", "."),
        export("%d/%m/%Y %H:%M:%S"),
        export("%m/%d/%y %I:%M:%S %p"),
        export("%d-%b-%y %H:%M:%S"),
        export("%Y-%m-%dT%H:%M:%S.%f+01:00"),
        export("%H:%M:%S"),
        export("%Y-%m-%d,%H:%M:%S", header="Date,Time,speed,pressure"),
        export(lambda time: time.timestamp()),
        export(lambda time: time.timestamp() * 1000),
        export(lambda time: int(time.timestamp()) * 10**6, header="epoch,speed,pressure"),
        export(lambda time: int(time.timestamp()) * 10**9),
        export(lambda time: time.timestamp() % 10_000, header="elapsed_s,speed,pressure"),
        export(lambda time: time.timestamp() / 86400 + 25569),
        export(lambda time: time.timestamp() / 60, header="time (min),speed,pressure"),
        export(header="Horodatage,speed,pressure"),
        export("%Y%m%d%H%M%S"),
        export("%Y-%m-%dT%H%M%S"),
        export("%a %b %d %H:%M:%S %Y"),
        export("%b %d %H:%M:%S"),
        export() + export(header="Time,Speed,Pressure"),
        export(header="time,speed,pressure,note").replace("1019.25", '1019.25,"two\nlines"'),
    ],
    ids=range(32),
)
def test_an_export_reads_the_same_however_it_is_spelt(read, text):
    assert_as_clean(read(text))


def test_a_long_outage_stored_as_a_placeholder_is_left_out(read):
    measured = read(re.sub(r"101\d\.25", "-9999", export())).measured[:, 0]
    assert np.isnan(measured[:3]).all()
    assert measured[3:].tolist() == PRESSURES[3:]


def test_headings_give_units_and_may_differ_from_the_names(read):
    recording = read(export(header="time,P101.SP [Hz],Pressure (kPa)"), speed="P101.SP")
    assert_as_clean(recording)
    assert recording.units == {"speed": "Hz", "pressure": "kPa"}


def test_an_ambiguous_date_says_how_to_settle_it(read):
    text = export("%d/%m/%Y %H:%M:%S", day=4)
    with pytest.raises(ProblemError, match=r"line 2: in 04/03/2025 23:59:40 .* --day-first or --month-first"):
        read(text)
    assert_as_clean(read(text, day_first=True))
    assert_as_clean(read(export("%m/%d/%Y %H:%M:%S", day=4), day_first=False))


def test_an_ambiguous_number_says_how_to_settle_it(read):
    text = "time;speed;pressure\n0;40;998\n5;41;1.002\n"
    with pytest.raises(ProblemError, match=r"line 3: the mark in 1\.002 .* --decimal"):
        read(text)
    assert read(text, decimal=",").measured[1, 0] == 1002
    assert read(text, decimal=".").measured[1, 0] == 1.002
    assert read("time;speed;pressure\n0;40,000;1,002\n").measured[0, 0] == 1.002


@pytest.mark.parametrize("cell", ["Bad", "", "I/O Timeout", "NaN", "inf", "#N/A", "1e999"])
def test_a_bad_cell_is_left_out_and_counted(read, cell):
    recording = read(export().replace("1019.25", cell))
    assert np.flatnonzero(np.isnan(recording.measured)).tolist() == [2]
    assert recording.notes[0].endswith("left out: 1.")


def test_a_placeholder_is_not_a_measurement(read):
    rows = [f"{5 * row},40,{-9999 if row == 7 else 20 + row % 5}" for row in range(100)]
    assert np.flatnonzero(np.isnan(read("\n".join(["t,speed,pressure", *rows])).measured)).tolist() == [7]


def test_a_setpoint_stored_on_change_stands_until_its_next_entry(read):
    speeds = ["40", "", "", "Bad", "", "45", "", ""]
    recording = read("\n".join(["t,speed,pressure", *(f"{row},{speed},20" for row, speed in enumerate(speeds))]))
    np.testing.assert_equal(recording.setpoints[:, 0], [40, 40, 40, np.nan, np.nan, 45, 45, 45])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column has this heading"),
        (export(header="time,sped,pressure"), "speed: no column has this heading .* Did you mean sped"),
        (export(header="time,speed,pressure,pressure"), "2 columns have this heading"),
        ("time,speed,pressure\n", "no row below the header has a readable time"),
        ("speed,pressure\n1,2\n", "Name it with --time"),
        (export("%Y-%m-%d %H:%M"), "with their seconds"),
        (export().replace(".", ","), "line 2: has 5 cells, and the header has 3"),
        (export().replace(",", ";").replace("41.5", "41,5"), "line 3: 41,5 does not fit the decimal mark"),
        (export("%d/%m/%Y %H:%M:%S").replace("15/03", "03/15"), "is not a date if the day comes first"),
        (re.sub(r"1\d+\.25", "Bad", export()), "pressure: has no number"),
        (export().replace("41.5", '"41.5'), "is not valid CSV"),
        (export().encode("utf-16"), "is not UTF-8"),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_read_names_the_cause(read, text, message):
    with pytest.raises(ProblemError, match=message):
        read(text)


def test_a_huge_file_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(historian, "MAX_BYTES", 100)
    with pytest.raises(ProblemError, match="larger than 100 bytes"):
        read(export())


def test_one_row_for_each_tag_reads_as_one_column_for_each(read):
    rows = ['"VarName";"TimeString";"VarValue";"Validity"']
    for line in european(export("%d/%m/%Y %H:%M:%S")).splitlines()[1:]:
        time, speed, pressure = line.split(";")
        rows += [f'"Pressure";"{time}";{pressure};1', f'"flow";"{time}";7.0.1;1', f'"speed";"{time}";{speed};1']
    assert_as_clean(read("\n".join(rows)))


def test_a_tags_setpoint_stands_until_its_next_row(read):
    recording = read("tag,t,value\nspeed,0,40\npressure,1,20\nspeed,2,41\nspeed,3,\npressure,4,21\n")
    np.testing.assert_equal(recording.setpoints[:, 0], [40, 40, 41, np.nan, np.nan])
    np.testing.assert_equal(recording.measured[:, 0], [np.nan, 20, np.nan, np.nan, 21])


def test_rows_with_no_time_are_one_period_apart(read):
    recording = read(re.sub(r"(?m)^.*?,", "", export()), period_s=5)
    assert_as_clean(recording)
    assert recording.notes == ("There is no time column, so the rows are taken as 5 s apart.",)


def test_a_time_under_an_unknown_name_is_not_replaced_by_the_period(read):
    with pytest.raises(ProblemError, match="Name it with --time"):
        read(export(lambda time: time.timestamp(), header="tijd,speed,pressure"), period_s=60)


@pytest.mark.parametrize("above", ["", "Pump test\n", "time,a,b\n"])
def test_columns_may_go_by_number(tmp_path, above):
    (path := tmp_path / "export.csv").write_text(above + "0,2,3\n5,3,2\n10,1,2\n")
    recording = read_historian(path, {"speed": "2"}, {"pressure": "3"}, Spelling(time="1"))
    assert np.c_[recording.times_s, recording.setpoints, recording.measured].tolist() == [
        [0, 2, 3],
        [5, 3, 2],
        [10, 1, 2],
    ]


def test_a_heading_in_millipascals_does_not_match_one_in_megapascals(read):
    text = export(header="time,Head (MPa),pressure")
    assert_as_clean(read(text, speed="head [MPA]"))
    with pytest.raises(ProblemError, match="no column has this heading"):
        read(text, speed="head [mPa]")


def test_a_mark_unlike_the_other_cells_is_thousands_only_where_the_file_shows_it(read):
    text = "time;speed;pressure\n0;40,5;998\n5;41,5;1.002\n"
    with pytest.raises(ProblemError, match=r"line 3: the mark in 1\.002 .* --decimal"):
        read(text)
    assert read(text + "10;42,5;1.003,5\n").measured[:, 0].tolist() == [998, 1002, 1003.5]
