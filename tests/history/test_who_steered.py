"""A run in which the policy has no answer for a while: the report and the export say who steered."""

import asyncio
import csv
import io
import shutil

import pytest

from plantgate.core.records import Mode
from plantgate.demo.starter import EXAMPLES
from plantgate.history.reading import Reader
from plantgate.history.report.page import Report, closed_span
from plantgate.history.scorecard import scorecards
from plantgate.history.timespan import Span
from plantgate.html_report import Table
from plantgate.storage.journal.reader import History
from support.journals import World, bench_on, command, timed_site
from support.policies import copy_policy, edit_manifest


async def upset(folder, **keys):
    site = timed_site(folder, lambda site: site["loops"]["pump"].update(policy="policies/narrow", **keys))
    edit_manifest(copy_policy(folder / "policies/narrow", selection="greedy"), "^minus.*", r"\g<0>\ntrained = [-4, 4]")
    shutil.copy(EXAMPLES / "pump-model.toml", folder)
    async with bench_on(site, World(1.7e9)) as bench:
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.run(45)
    return bench.state_dir


@pytest.fixture(scope="module")
def backed(tmp_path_factory):
    return asyncio.run(upset(tmp_path_factory.mktemp("site"), fallback="policies/greedy"))


def told(state):
    """The rows of the export, the report's tables by their first heading, and the names of its curves."""
    with History(state) as history:
        sections = Report(history, None, closed_span(history, None, Span())).sections()
    tables = {part.header[0]: part.rows for section in sections for part in section.parts if isinstance(part, Table)}
    curves = [curve.name for chart in sections[-1].parts[0].columns[0] for curve in chart.curves]
    return list(csv.DictReader(io.StringIO(command("export", state).stdout))), tables, curves


def test_the_fallbacks_moves_are_told_as_its_own(backed):
    rows, tables, curves = told(backed)
    by = [row["steering"] for row in rows if row["steering"]]
    assert (by[0], by[-1], len(rows[0]["fallback_digest"])) == ("fallback", "policy", 64)
    steered = {row[0]: row[1] for row in tables["Who steered"]}
    assert steered == {"The fallback": by.count("fallback"), "The policy": by.count("policy")}
    assert {"Fallback took over", "Policy steers again"} <= {row[2] for row in tables["Time"]}
    assert "the fallback steers" in curves


def test_the_policy_is_not_scored_on_the_fallbacks_moves(backed):
    with History(backed) as history:
        (card,) = scorecards(Reader(history), "pump", *Span())
    (in_auto,) = (error for _, mode, error in card.tracking if mode == "auto")
    assert card.judged == in_auto.samples == sum(row["steering"] == "policy" for row in told(backed)[0])


async def test_moves_by_the_constraints_alone_are_told_as_such(tmp_path):
    constraints = {"model": "pump-model.toml", "limits": {"pressure": {"max": 15}}}
    rows, tables, curves = told(await upset(tmp_path, constraints=constraints))
    moves = [row["steering"] for row in rows if row["verdict"] == "move"]
    assert set(moves) == {"filter"}
    assert [(row[0], row[3]) for row in tables["Who steered"]] == [("The constraints alone", len(moves))]
    assert "only the constraints steer" in curves


async def test_a_clock_that_was_once_ahead_does_not_keep_the_report_in_the_future(tmp_path):
    site = timed_site(tmp_path)
    for starts_at in (9e9, 1.7e9):
        async with bench_on(site, World(starts_at)) as bench:
            await bench.run(5)
    with History(bench.state_dir) as history:
        assert closed_span(history, None, Span()).until == pytest.approx(1.7e9, abs=60)
