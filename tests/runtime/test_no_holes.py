"""What the journal holds of a time in which nothing is decided, and of the minute before a restart."""

from itertools import pairwise

import pytest

from plantgate.core.records import Mode
from plantgate.history.report.trend import LoopTrend
from plantgate.history.timespan import Span
from support.journals import World, bench_on, records, timed_site


async def test_readings_are_recorded_at_the_interval_while_a_condition_lasts_but_not_in_off(tmp_path):
    site = timed_site(tmp_path, lambda site: site["loops"]["pump"]["inputs"]["pressure"].update(trip_above=4))
    async with bench_on(site, world := World(1.8e9), crash=True) as bench:
        await bench.run(90)
        await bench.ask(bench.gateway.set_mode("pump", Mode.OFF, "ada"))
        off_at = world.wall()
        await bench.run(30)
    stored, trend = records(bench.state_dir), LoopTrend(Span(1.8e9, off_at), lambda at: None)
    readings = [each for each in stored if each.facts.readings_only]
    assert (max(b.at - a.at for a, b in pairwise(stored)), stored[-1].at) == (5, off_at)
    assert {each.facts.hold.condition for each in readings} == {"trip_limit"}
    for each in readings:
        trend.add(each)
    (pressure,) = (curve for curve in trend.figure().columns[0][0].curves if curve.name == "pressure")
    assert max(pressure.y) == max(each.facts.inputs[0] for each in readings)


@pytest.mark.parametrize(("down_s", "clock_step_s", "allowed"), [(0, 0, 8), (0, -3600, 8), (60, 0, 16)])
async def test_the_travel_limit_survives_a_restart(tmp_path, down_s, clock_step_s, allowed):
    def limit(site):
        site["loops"]["pump"]["outputs"]["speed"] |= {"max_move": 4, "max_travel_per_min": 8}
        site["loops"]["pump"]["inputs"]["target"]["initial"] = 40

    site, world = timed_site(tmp_path, limit), World(1.8e9)
    for _ in range(2):
        async with bench_on(site, world) as bench:
            await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
            await bench.run(20)
        world.advance(down_s)
        world.starts_at += clock_step_s
    moves = [each.facts for each in records(bench.state_dir) if each.facts.verdict == "move"]
    travel = sum(abs(move.values[0] - move.readbacks[0]) for move in moves)
    assert (travel <= allowed + 1e-6, travel > allowed - 4) == (True, True)
