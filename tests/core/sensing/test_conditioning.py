"""Formulas, filters and substitutes, and what `decide`, the guard and the watch make of them."""

import math
import random

import numpy as np
import pytest
from msgspec.structs import replace

from plantgate.core.conditions import Condition, Finding
from plantgate.core.decide import decide
from plantgate.core.guard import veto
from plantgate.core.records import Feedback, Mode, Phase, Proposal, Scan, Substitute
from plantgate.core.sensing.conditioning import SignalConditioner
from plantgate.core.sensing.watch import Watch
from plantgate.core.state import Authority, Handshake, State
from support.desk import pump_setup

READ = {"node": "s=In", "unit": "kPa", "valid": [-100, 100]}
KEPT, STATED = {"on_bad": {"keep_last_s": 10}}, {"on_bad": {"value": 7, "for_s": 10}}
AUTO = State(Authority(Mode.AUTO), Handshake(Phase.ENGAGED))
OUTPUTS = (Feedback(40.0),)
PAUSED, DOWN = Finding(Condition.PLANT_PAUSED), Finding(Condition.LINK_DOWN)


def formula(text, **keys):
    return {"formula": text, "unit": "kPa", "valid": [-100, 100], **keys}


class Bench:
    """The pressure, the target, and any further inputs."""

    def __init__(self, pressure=READ, before=None, **more):
        self.setup = pump_setup(inputs={"pressure": pressure, "target": READ, **more}, handshake=None)
        self.conditioner = SignalConditioner(self.setup.spec, 1, before and before.conditioner)

    def see(self, now, pressure=20.0, fault=None, **read):
        read = {"pressure": pressure, "target": 30.0, **read}
        self.last = self.conditioner.see([read.get(name, "") for name in self.setup.spec.inputs], OUTPUTS, now, fault)
        inputs, seen, substitutes, _ = self.last
        self.scan = Scan(now, 0, inputs, OUTPUTS, proposal=Proposal((), (1.0,)), seen=seen, substitutes=substitutes)
        return dict(zip(self.setup.spec.inputs, seen or inputs, strict=True))

    def found(self):
        return [finding.condition for finding in decide(self.setup, AUTO, self.scan).findings]

    def veto(self, **changes):
        return veto(self.setup, AUTO, AUTO.authority, AUTO.handshake, replace(self.scan, **changes), (41.0,))


def test_formulas_use_inputs_read_backs_and_each_other_in_any_order():
    bench = Bench(b=formula("a + speed"), a=formula("target - pressure"))
    assert (bench.see(0)["b"], bench.last.seen, bench.found()) == (50, (), [])
    assert (bench.conditioner.is_needed, Bench().conditioner.is_needed) == (True, False)


@pytest.mark.parametrize(
    ("pressure", "condition"),
    [("Uncertain", Condition.BAD_STATUS), (0.0, Condition.NOT_FINITE), (math.inf, Condition.NOT_FINITE)],
)
def test_a_formula_with_no_good_and_finite_result_is_a_finding(pressure, condition):
    bench = Bench(a=formula("1 / pressure"))
    result = bench.see(0, pressure)["a"]
    assert result == "Uncertain" or not math.isfinite(result)
    assert set(bench.found()) == {condition}


def test_so_is_one_that_has_none_over_the_filtered_values_alone():
    bench = Bench(READ | {"filter_s": 100}, a=formula("sqrt(pressure)"))
    bench.see(0, -50.0)
    bench.see(1, 4.0)
    assert (bench.scan.inputs[2], bench.found()) == (2, [Condition.NOT_FINITE])
    assert bench.veto() == "a filtered input is not a number"


@pytest.mark.parametrize("times", [range(21), [0, 5, 10, 15, 20], [0, 0.1, 7, 7, 7.5, 17, 20]])
def test_a_filter_lags_alike_at_any_scan_rate(times):
    bench = Bench(READ | {"filter_s": 10})
    seen = [bench.see(now, 2.0 * now)["pressure"] for now in times]
    assert seen[-1] == pytest.approx(40 - 20 * (1 - math.exp(-2)))


def test_a_filter_takes_in_only_fresh_valid_readings_and_restarts_after_a_gap():
    bench = Bench(READ | {"filter_s": 10})
    readings = [(0, 20.0), (1, 1e6), (2, "Bad"), (3, 90.0, PAUSED), (4, 20.0), (16, 80.0, PAUSED), (17, 50.0)]
    assert [bench.see(*each)["pressure"] for each in readings] == [20, 1e6, "Bad", 20, 20, 80, 50]


def test_a_filter_delays_no_trip_even_through_a_formula():
    for keys, through in (({"trip_above": 44}, {}), ({}, {"trip_above": 44})):
        bench = Bench(READ | {"filter_s": 600} | keys, a=formula("pressure", **through))
        bench.see(0, 20.0)
        seen = bench.see(1, 45.0)
        assert seen["a"] == seen["pressure"] < 21
        assert decide(bench.setup, AUTO, bench.scan).state.trip.condition is Condition.TRIP_LIMIT
        assert "past its trip limit" in bench.veto()


def test_a_batch_sees_what_each_loop_would():
    keys = {"pressure": READ | {"filter_s": 8} | KEPT, "a": formula("pressure * speed / 99", filter_s=3)}
    batch, alone = Bench(**keys).conditioner, [Bench(**keys), Bench(**keys)]
    for now, row in enumerate(np.random.default_rng(0).uniform(0, 50, (20, 2))):
        together = batch.see_batch({"pressure": row, "target": 30, "speed": 40}, now)["a"]
        assert together.tolist() == [
            bench.see(now, value)["a"] for bench, value in zip(alone, row.tolist(), strict=True)
        ]
    assert Bench(flow=READ | KEPT).conditioner.see_batch({"flow": 3}, 0) == {"flow": 3}


@pytest.mark.parametrize("bad", ["BadSensorFailure", math.nan, 101.0])
@pytest.mark.parametrize(("keys", "value"), [(KEPT, 12), (STATED, 7)])
def test_a_substitute_stands_in_for_its_time_and_no_longer(keys, value, bad):
    bench, events = Bench(flow=READ | keys, a=formula("2 * flow")), []
    bench.see(0, flow=12.0)
    for now in range(1, 13):
        seen = bench.see(now, flow=bad)
        events += [(now, event.kind) for event in bench.last.events]
        moved = decide(bench.setup, AUTO, bench.scan).decision.writes
        assert (seen["a"] == 2 * value) == bool(moved) == (not bench.found()) == (now < 10)
    assert events == [(1, "substitute"), (10, "substitute_end")]


def test_a_substitute_ends_when_the_input_is_good_again():
    bench = Bench(flow=READ | KEPT)
    assert [bench.see(now, flow=flow)["flow"] for now, flow in enumerate([1.0, "Bad", 2.0])] == [1, 1, 2]
    assert bench.last.events[0].text == "flow reads 2 kPa, and is Good again."


def test_nothing_is_kept_that_was_not_fresh_and_real():
    bench = Bench(flow=READ | STATED, a=formula("flow", on_bad={"keep_last_s": 15}), b=READ | KEPT)
    assert bench.see(0, flow=1.0, b="Bad")["b"] == "Bad"
    bench.see(1, fault=PAUSED, flow=2.0, b=2.0)
    assert bench.see(2, fault=DOWN, flow="Bad", b="Bad")["flow"] == "Bad"
    seen = [bench.see(now, flow="Bad", b="Bad") for now in (3, 9, 11, 15)]
    assert [(each["a"], each["b"]) for each in seen] == [(7, "Bad"), (7, "Bad"), (1, "Bad"), ("Bad", "Bad")]


def test_new_settings_do_not_renew_a_substitute_or_keep_another_nodes_value():
    old = Bench(flow=READ | KEPT)
    old.see(0, flow=1.0)
    assert Bench(before=old, flow=READ | KEPT | {"node": "s=Other"}).see(1, flow="Bad")["flow"] == "Bad"
    new = Bench(before=old, flow=READ | KEPT)
    assert [new.see(now, flow="Bad")["flow"] for now in (9, 10)] == [1, "Bad"]


@pytest.mark.parametrize(
    ("keys", "reading", "value", "since", "passes"),
    [
        (KEPT, "Bad", 12, 90.01, True),
        (STATED, 101.0, 7, 90.01, True),
        (KEPT, "Bad", 12, 100, True),
        (STATED, "Bad", 7, 100, True),
        (KEPT, -100.0, 12, 99, False),
        (KEPT, 100.0, 12, 99, False),
        ({}, "Bad", 12, 99, False),
        (KEPT, 5.0, 12, 99, False),
        (KEPT, "Bad", 12, 90, False),
        (KEPT, "Bad", 12, 101, False),
        (KEPT, "Bad", 101, 99, False),
        (STATED, "Bad", 7, 90, False),
        (STATED, "Bad", 8, 99, False),
    ],
)
def test_the_guard_passes_only_a_substitute_that_the_site_file_names(keys, reading, value, since, passes):
    bench = Bench(flow=READ | keys)
    bench.see(100, flow=1.0)
    assert (bench.veto(inputs=(20.0, 30.0, reading), substitutes=(Substitute(2, value, since),)) == "") == passes


@pytest.mark.parametrize("idle", [{"substitutes": (Substitute(2, 5.0, 0),)}, {"repeats": {"flow"}}])
def test_the_watch_passes_over_an_input_that_was_not_read_and_goes_on_with_the_others(idle):
    watch, chance = Watch(Bench(flow=READ | KEPT).setup), random.Random(1)
    for now in range(100):
        watch.see(State(), (chance.gauss(20, 1), 30.0, chance.gauss(5, 1)), OUTPUTS, now)
    for now in range(100, 130):
        watch.see(State(), (20.0, 30.0, 5.0 if "repeats" in idle else "Bad"), OUTPUTS, now, **idle)
    assert [(found.condition, found.detail.split()[0]) for found in watch.findings] == [(Condition.FROZEN, "pressure")]


def test_a_controlled_formula_must_answer_moves():
    watch = Watch(Bench(formula("max(0, flow)", target="target"), flow=READ).setup)
    for now in range(5000):
        watch.see(AUTO, (5.0, 30.0, 5.0), (Feedback(20.0 if now < 5 else 50.0),), now)
    assert [finding.condition for finding in watch.findings] == [Condition.UNRESPONSIVE]
