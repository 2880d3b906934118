import io
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plantgate_common.problems import ProblemError
from plantgate_common.tables import TextTable
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.manifest import parse_manifest
from plantgate_policies.table_file import read_table
from support.policies import ERROR, SPEED, document
from support.tables import outcome

BUNDLED = load_policy(PUMP)
Q = BUNDLED.rule.q
ERRORS, MOVES = range(-20, 21, 2), range(-10, 11)
TINY = parse_manifest(
    Path(), document("qtable", [{**ERROR, "grid": [-2, 0, 2]}], [{**SPEED, "values": [-1, 0, 1]}], file="q.csv")
)


def frame(regions=(1, 2, 3, 4), errors=ERRORS, moves=MOVES):
    return pd.DataFrame(Q, pd.MultiIndex.from_product([errors, regions], names=["error", "region"]), moves)


def named(pattern, moves=MOVES):
    return pd.DataFrame(Q, columns=[pattern.format(move) for move in moves])


def by_tuples(table):
    return table.set_axis(table.index.to_flat_index())


def savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, Q, **options)
    return text.getvalue()


def read(text, manifest=BUNDLED.manifest):
    return read_table(Path("q.csv"), text.encode(), manifest)


AS_SAVED = {
    "numpy": savetxt(),
    "numpy with a header": savetxt(header="Q-table\n2 states, 21 actions", footer="the end"),
    "aligned": savetxt(fmt="%18.8f"),
    "comma and space": savetxt(delimiter=", "),
    "tabs": savetxt(delimiter="\t"),
    "semicolons and decimal commas": savetxt(delimiter=";", fmt="%.8f").replace(".", ","),
    "tabs and decimal commas": savetxt(delimiter="\t", fmt="%.8f").replace(".", ","),
    "BOM, CRLF and blank lines": "\ufeff\r\n" + savetxt(delimiter=",").replace("\n", "\r\n,,,\r\n\r\n"),
    "a separator ending each line": savetxt(delimiter=",", newline=",\n"),
    "an empty first column": "," + savetxt(delimiter=",", newline="\n,"),
    "a title that begins with an observation": "pressure loop\n" + savetxt(),
    "a title": "Pump table, run 7\n\n" + frame().to_csv(),
    "pandas' defaults": pd.DataFrame(Q).to_csv(),
    "pandas with no index": pd.DataFrame(Q, columns=MOVES).to_csv(index=False),
    "pandas with no header": pd.DataFrame(Q).to_csv(header=False),
    "pandas with no corner": pd.DataFrame(Q).to_csv(index_label=False),
    "named columns": pd.DataFrame(Q, columns=[f"{move:+} Hz" for move in MOVES]).to_csv(index_label="state"),
    "two state columns": frame().to_csv(),
    "named regions": frame(["(0, 10]", "(10, 20]", "(20, 30]", "(30, 60]"]).to_csv(sep=";", decimal=","),
    "regions by their tops": frame([10, 20, 30, 60]).to_csv(),
    "states as tuples": by_tuples(frame()).to_csv(),
    "states with decimal commas": frame(["-1,5 kPa", "-1,2 kPa", "0,5 kPa", "1,0 kPa"]).to_csv(sep=";"),
    "numbered names": named("action-{}", range(21)).rename(index="state-{}".format).to_csv(),
    "names in words": named("{}", [f"{'down' if move < 0 else 'up'} {abs(move)}" for move in MOVES]).to_csv(),
    "numpy with the actions as a comment": savetxt(delimiter=",", header=",".join(map(str, MOVES))),
    "index and state columns": frame().reset_index().to_csv(),
}


@pytest.mark.parametrize("form", AS_SAVED)
@pytest.mark.parametrize("sample", [50_000, 100], ids=["small", "larger than its sample"])
def test_a_table_reads_the_same_however_it_was_saved(form, sample, monkeypatch):
    monkeypatch.setattr("plantgate_policies.table_file._CELLS_IN_SAMPLE", sample)
    np.testing.assert_allclose(read(AS_SAVED[form]), Q, atol=1e-7)


@pytest.mark.parametrize("shape", [(84, 21), (21, 4, 21)])
def test_npy_may_keep_an_axis_for_each_observation(shape):
    content = io.BytesIO()
    np.save(content, np.asfortranarray(Q.reshape(shape)))
    np.testing.assert_array_equal(read_table(Path("q.npy"), content.getvalue(), BUNDLED.manifest), Q)


WRONG = {
    "transposed": (pd.DataFrame(Q.T).to_csv(header=False, index=False), "21 x 84, .* 84 x 21 .* Transpose"),
    "a header in place of a row": (pd.DataFrame(Q[1:]).to_csv(index=False), "83 x 21, .* 84 x 21"),
    "an index in place of a column": (pd.DataFrame(Q[:, 1:]).to_csv(), "84 x 20, .* 84 x 21"),
    "a state column in place of an action": (frame().iloc[:, 1:].to_csv(), "84 x 20, .* 84 x 21"),
    "a state as the first action": (
        frame().iloc[:, 1:].to_csv(index_label=["e", "pressure"]),
        "actions pressure",
    ),
    "an action with no values": (named("a{}").set_index(frame().index).assign(a10=None).to_csv(), "84 x 20"),
    "a column too many": (pd.DataFrame(np.c_[Q, Q[:, 0]]).to_csv(header=False, index=False), "84 x 22, .* 84 x 21"),
    "a row too many": (savetxt() + "-1 " * 21, "85 x 21, .* 84 x 21"),
    "falling states": (frame(errors=ERRORS[::-1]).to_csv(), "lists error in another order"),
    "other states": (frame(errors=range(-40, 41, 4)).to_csv(), "84 x 23, .* 84 x 21"),
    "falling actions": (frame(moves=MOVES[::-1]).to_csv(), "the header lists the actions 10, 9"),
    "falling actions with a unit": (named("{} Hz", MOVES[::-1]).to_csv(), "the actions 10 Hz, 9 Hz"),
    "falling actions after a hyphen": (named("a-{}", MOVES[::-1]).to_csv(), "the actions a-10, a-9"),
    "other actions with a unit": (named("{} Hz", range(-20, 21, 2)).to_csv(index=False), "the actions -20 Hz"),
    "falling actions as a comment": (savetxt(header=" ".join(map(str, MOVES[::-1]))), "the actions 10, 9"),
    "falling states with a unit": (frame(errors=[f"{e} kPa" for e in ERRORS[::-1]]).to_csv(), "column 1 .* order"),
    "falling regions": (frame([60, 30, 20, 10]).to_csv(), "column 2 .* another order"),
    "states in the order of first visit": (by_tuples(frame()).sample(frac=1, random_state=0).to_csv(), "order"),
    "states swapped in their tuples": (by_tuples(frame().swaplevel().sort_index()).to_csv(), "another order"),
    "state columns swapped": (frame().rename_axis(["pressure", "error"]).to_csv(), "lists pressure, error"),
    "falling actions with decimal commas": (named("{},0", MOVES[::-1]).to_csv(sep=";"), "the actions 10,0, 9,0"),
    "a short row": (savetxt() + "1 " * 20, "line 85: has 20 cells"),
    "a spreadsheet's error": (
        savetxt(delimiter=",").replace(f"{Q[9, 3]:.18e}", "#REF!"),
        "line 10: '#REF!' in column 4",
    ),
    "an empty cell": (savetxt(delimiter=",").replace(f"{Q[9, 3]:.18e}", ""), "row 10, column 4"),
    "thousands": (savetxt(delimiter="\t").replace(f"{Q[9, 3]:.18e}", "-1,234"), "decimals or thousands"),
    "a bad first cell": (savetxt(delimiter=",").replace(f"{Q[0, 0]:.18e}", "n/a", 1), "line 1: 'n/a' in column 1"),
    "a bad last cell": (savetxt(delimiter=",").rstrip() + " Hz", "line 84: .* in column 21"),
    "nothing": ("\n\n", "is empty"),
    "prose": ("not a table\n", "holds no rows of numbers"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_table_that_disagrees_with_its_manifest_is_refused(fault):
    text, message = WRONG[fault]
    with pytest.raises(ProblemError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n1,0,0\n2,5,0\n",
        "run 1 2 3\n0 ,1 ,2\n1 ,0 ,0\n2 ,5 ,0\n",
        "0,1,2\r1,0,0\r2,5,0",
        "0;1;2\n1;0;0,0\n2;5;0\n",
        ",-1,0,1\n-2,0,1,2\n0,1,0,0\n2,2,5,0\n",
        "error,down,stay,up\n-2,0,1,2\n0,1,0,0\n2,2,5,0\n",
        "0,1,2\n0,1,2\n1,0,0\n2,5,0\n",
    ],
)
def test_a_tiny_table_whose_values_look_like_labels(text):
    assert read(text, TINY).tolist() == [[0, 1, 2], [1, 0, 0], [2, 5, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-1,0,1\n4.5,2,3\n7,8,9\n", "line 1: the first row of values, -1, 0, 1, looks like labels"),
        ("0,1,2\n4.5,2,3\n7,8,9\n", "one row may be missing"),
        ("1,0,-1\n4.5,2,3\n7,8,9\n", "one row may be missing"),
        ("0,4.5,3\n1,7,8\n2,5,6\n", "the first column of values, 0, 1, 2, looks like labels"),
        ("-2,4.5,3\n0,7,8\n2,5,6\n", "one column may be missing"),
        (",down,up\n0,4.5,3\n1,7,8\n2,5,6\n", "one column may be missing"),
        ("state,a1,a2\n0,6,1\n1,9,7\n2,5,6\n", "one column may be missing"),
        (",1,2\n0;6;1\n1;9;7\n2;5;6\n", "one column may be missing"),
        ("0 1 2\n4.0 2.0 3.0\n7.0 8.0 9.0\n", "one row may be missing"),
        ("state 0 1 2\ns0 4 2 3\ns1 7 8 9\n", "has shape 2 x 3"),
        ("1\t,2\t3\n4\t5\t6\n7\t8\t9\n", "could be a separator or a decimal mark"),
        ("1,0,-1\n4.5,2,3\n7,8,9\n5,3,1\n", "the header lists the actions 1, 0, -1"),
    ],
)
def test_labels_do_not_pass_for_the_values_that_a_tiny_table_lacks(text, message):
    with pytest.raises(ProblemError, match=message):
        read(text, TINY)


@pytest.mark.parametrize("text", ["-1,0,1\n4.5,2,3\n7,8,9\n", "0,4.5,3\n1,7,8\n2,5,6\n"])
def test_a_header_settles_that_they_are_values(text):
    np.testing.assert_array_equal(read("-1,0,1\n" + text, TINY), np.loadtxt(io.StringIO(text), delimiter=","))


def test_a_table_of_single_digits_is_read_right_or_refused_by_the_fast_and_the_careful_reader_alike(monkeypatch):
    outcomes = list(map(outcome, range(1300)))
    counts = Counter(how for _, how in outcomes)
    assert (counts["wrong"], counts["right"] > 700) == (0, True)
    monkeypatch.setattr(TextTable, "plain_numbers", lambda *_: None)
    assert list(map(outcome, range(400))) == outcomes[:400]
