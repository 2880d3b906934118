"""Whatever the policy, the plant, the people and the clock do: no write without authority, and none outside limits.

The checks here are written from the promises, and use nothing from `limits` or `guard`.
"""

import math
import random
import struct
from collections import Counter

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from plantgate.core.conditions import Condition, Finding
from plantgate.core.decide import decide
from plantgate.core.records import (
    Acknowledge,
    Approve,
    Mode,
    PolicyChanged,
    Proposal,
    Record,
    Reject,
    SetMode,
    Stop,
    Written,
)
from support.desk import Desk

WILD = [math.nan, math.inf, -math.inf, 1e308, -1e308, 1e30, 5e-324, -0.0]
UNUSABLE = ["BadSensorFailure", "UncertainLastUsableValue", math.nan, math.inf]
FAULTS = ["link_down", "plant_stale", "plant_paused", "journal_failed", "check_failed"]


def random_desk(dice):
    speed = {"range": dice.choice([[15, 60], [15.3, 59.7]]), "max_move": dice.choice([10, 2.5, 2.1])}
    optional = {"max_travel_per_min": 14, "deadband": 0.5, "skip_bands": [[44, 46], [30.2, 31.7]]}
    speed |= {key: value for key, value in optional.items() if dice.random() < 0.5}
    data_type = dice.choice(["Double", "Float", "Int16"])
    if data_type == "Int16" and dice.random() < 0.5:
        speed["scale"] = {"raw": [0, 600], "value": [0, 60]}
    loop = {"handshake": "none"} if dice.random() < 0.2 else {}
    return Desk(
        speed=speed,
        data_type=data_type,
        delta=dice.random() < 0.7,
        interval_s=dice.choice([1, 3]),
        permissives=[{"node": "s=Running", "equals": True}],
        **loop,
    )


def disturb(desk, dice):
    """Mostly a healthy plant, so that runs get far enough to write."""

    def rarely(chance=0.015):
        return dice.random() < chance

    desk.pressure = dice.choice([*UNUSABLE, 50.0, -10.0]) if rarely(0.04) else dice.uniform(19, 21)
    desk.permissives = (dice.choice([0.0, "BadNoData"]) if rarely() else 1.0,)
    desk.permit, desk.follows = not rarely(), not rarely(0.05)
    desk.result = dice.choice(list(Written)) if rarely(0.05) else Written.OK
    if rarely(0.03) or not usable(desk.working) or (not desk.in_control and rarely(0.2)):
        desk.working = dice.choice([*UNUSABLE, *WILD]) if rarely(0.1) else dice.uniform(0, 75)
    if rarely(0.1) or not all(map(usable, desk.feedback.values())):
        live = {"low_limit": dice.uniform(0, 40), "high_limit": dice.uniform(30, 70), "windup_low": 1.0}
        live |= {"windup_high": 1.0}
        desk.feedback = {key: dice.choice(UNUSABLE) if rarely() else v for key, v in live.items() if rarely(0.4)}
    if rarely() or not usable(desk.in_control):
        desk.in_control = dice.choice([0.0, 0.0, 1.0, "BadNoData"])
    elif not desk.request:
        desk.in_control = 0.0
    if rarely():
        desk.heartbeat = float(dice.randrange(32768))

    offered = desk.state.recommendation.id if desk.state.recommendation else "pump.0"
    helpful = [Acknowledge("a"), SetMode("a", Mode.AUTO), SetMode("a", Mode.ADVISORY), Approve("a", offered)]
    others = [Stop("b"), SetMode("b", Mode.SHADOW), SetMode("b", Mode.OFF), Reject("b", offered), PolicyChanged("b")]
    idle = desk.state.mode in (Mode.OFF, Mode.SHADOW) or desk.state.recommendation
    commands = [c for c in helpful if rarely(0.3 if idle else 0.02)] + [c for c in others if rarely()]
    dice.shuffle(commands)
    odd = [*WILD, None, Proposal((), ()), Proposal((), why_not=Finding(Condition.POLICY_ERROR))]
    move = dice.choice(odd) if rarely(0.1) else dice.uniform(-15, 15) + (0 if desk.setup.deltas[0] else 40)
    faults = (Finding(Condition(dice.choice(FAULTS))),) if rarely(0.02) else ()
    return commands, {
        "move": move,
        "faults": faults,
        "after_s": dice.choice([0.001, 0.5, 7, 100]) if rarely(0.1) else 1,
    }


def usable(reading):
    return not isinstance(reading, str) and math.isfinite(reading)


def fits(output, value):
    if output.encoding.data_type == "Int16":
        counts = value * (10 if output.spec.scale else 1)
        return abs(counts - round(counts)) < 1e-9 and abs(counts) <= 32768
    return output.encoding.data_type == "Double" or struct.unpack("f", struct.pack("f", value))[0] == value


def distance_outside(spec, feedback, value):
    low = max(spec.range[0], -math.inf if feedback.low_limit is None else feedback.low_limit)
    high = min(spec.range[1], math.inf if feedback.high_limit is None else feedback.high_limit)
    candidates = [value, low, high, *(edge for band in spec.skip_bands for edge in band)]
    inside = [x for x in candidates if low <= x <= high and not any(a < x < b for a, b in spec.skip_bands)]
    return min(abs(value - x) for x in inside)


def check_authority(before, scan, after, decision, may_hand_back):
    asked = [command.mode for command in scan.commands if isinstance(command, SetMode)]
    if before.mode.below(after.mode):
        assert after.mode in asked
    if before.trip and not after.trip:
        assert any(isinstance(command, Acknowledge) for command in scan.commands)
    if after.mode in (Mode.OFF, Mode.SHADOW):
        assert not decision.writes or (
            may_hand_back and msgspec.structs.astuple(decision.writes) == (None, None, False)
        )
    else:
        assert not after.trip
    if scan.commands and isinstance(scan.commands[-1], Stop):
        assert after.mode in (Mode.OFF, Mode.SHADOW)


def check_setpoint(setup, before, scan, after, decision, moves):
    (value,), (feedback,), (output,) = decision.writes.setpoints, scan.outputs, setup.outputs
    spec, working = output.spec, feedback.readback
    assert not scan.faults
    assert scan.permissives == (1.0,)
    assert all(usable(r) for r in (*scan.inputs, *msgspec.structs.astuple(feedback)) if r is not None)
    assert -2 <= scan.inputs[0] <= 44
    assert math.isfinite(value)
    assert fits(output, value)
    assert abs(value - working) <= spec.max_move
    assert distance_outside(spec, feedback, value) <= distance_outside(spec, feedback, working)
    if decision.verdict == "track":
        assert abs(value - working) <= max(output.encoding.count, abs(working) * 1e-6, 1e-40)
        return
    assert scan.in_control == 1 or not setup.spec.handshake
    assert not (feedback.windup_high and value > working)
    assert not (feedback.windup_low and value < working)
    if decision.verdict == "approved":
        assert (value,) == before.recommendation.values
    else:
        assert after.mode is Mode.AUTO
    assert not moves or scan.now - moves[-1][0] >= setup.spec.interval_s - 0.1 - 1e-9
    moves.append((scan.now, abs(value - working)))
    assert sum(far for at, far in moves if scan.now - at < 60) <= (spec.max_travel_per_min or math.inf) + 1e-6


def run(dice, scans, seen):
    desk, moves, may_hand_back = random_desk(dice), [], False
    for _ in range(scans):
        commands, given_now = disturb(desk, dice)
        before, frozen = desk.state, msgspec.msgpack.encode(desk.state)
        decision = desk.scan(*commands, **given_now)
        scan = desk.last_scan
        assert msgspec.msgpack.encode(before) == frozen
        may_hand_back |= before.mode in (Mode.ADVISORY, Mode.AUTO)
        check_authority(before, scan, desk.state, decision, may_hand_back)
        if decision.writes and decision.writes.request is False and desk.result is Written.OK:
            may_hand_back = False
        if decision.writes and decision.writes.setpoints:
            check_setpoint(desk.setup, before, scan, desk.state, decision, moves)
        assert desk.trip != "guard_veto", desk.state.trip

        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(Record(before, scan, decision)), type=Record)
        again = decide(desk.setup, stored.state, stored.scan).decision
        assert msgspec.to_builtins(again) == msgspec.to_builtins(stored.decision)
        seen.update([decision.verdict, *decision.limits, *(e.subject for e in decision.events if e.kind == "trip")])


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_the_promises_hold_for_any_run(seed):
    run(random.Random(seed), 120, Counter())


def test_such_runs_reach_every_kind_of_write_limit_and_trip():
    seen = Counter()
    for seed in range(60):
        run(random.Random(seed), 150, seen)
    limits = "range max_move max_travel_per_min low_limit high_limit windup skip_band deadband ramp_back"
    trips = "trip_limit permissive control_lost other_writer write_refused write_unknown readback_differs link_down"
    assert {"approved", "track", *trips.split(), *(f"speed.{name}" for name in limits.split())} <= seen.keys()
    assert seen["move"] > 300
