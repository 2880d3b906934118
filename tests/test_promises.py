"""Whatever the policy, the plant, the people and the clock do: no write without authority, none outside limits, and no
standing still while a constraint is crossed.

The checks here are written from the promises, and use nothing from `limits` or `guard`.
"""

import math
import random
import struct
from collections import Counter, defaultdict
from itertools import pairwise

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from plantgate.core.decide import decide
from plantgate.core.records import Acknowledge, Mode, SetMode, StartExperiment, Stop, Writes, Written
from plantgate.core.state import Record, State
from support.handshakes import KINDS, STYLES
from support.random_runs import GAINS, MAX_KPA, RandomRun, RandomRunOnABlock, usable

FAILED = (Written.LATE, Written.UNKNOWN)
CLEARLY_PAST_KPA = MAX_KPA + 3  # the filter may take this much for noise, on so wild a plant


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


def only_lets_go(writes):
    """Nothing, or no more than a release and the end of a pulse."""
    return not writes or writes == Writes(
        request=False if writes.steps else None, steps=writes.steps, resets=writes.resets
    )


def check_handshake(world, before, decision, seen):
    """By what the block really is, and not by what the scan read of it."""
    block, spec, writes = world.exchange.selector, world.setup.spec.handshake, decision.writes
    if decision.verdict in ("move", "approved"):
        assert block.remote
    if writes and writes.refresh and not writes.setpoints:
        assert (
            writes.refresh == before.handshake.following.expected or writes.refresh == before.handshake.sent.setpoints
        )
    for write in (spec.writes[place] for place in writes.steps) if writes else ():
        meaning = block.kind.meaning(write.node.rpartition(".")[2], write.value)
        assert writes.request is (meaning in ("step", "request"))
        assert meaning != "set back" or block.remote or block.asked or not block.manual
        seen[f"{block.kind.style}: {meaning}"] += 1
    seen[f"{decision.verdict} with {block.kind}"] += 1


def check_authority(before, scan, after, decision, may_hand_back):
    asked = [command.mode for command in scan.commands if isinstance(command, SetMode)]
    asked += [Mode.AUTO for c in scan.commands if isinstance(c, StartExperiment) and c.plan.kind == "trial"]
    if before.mode.below(after.mode):
        assert after.mode in asked
    if before.trip and not after.trip:
        assert any(isinstance(command, Acknowledge) for command in scan.commands)
    if after.mode in (Mode.OFF, Mode.SHADOW):
        assert only_lets_go(decision.writes)
        assert may_hand_back or not (decision.writes and decision.writes.steps)
    else:
        assert not after.trip
    if scan.commands and isinstance(scan.commands[-1], Stop):
        assert after.mode in (Mode.OFF, Mode.SHADOW)
    if scan.modes == (2,):
        assert not decision.writes


class TrialWitness:
    """Follows trials by their events and writes alone."""

    def __init__(self):
        self.arm, self.barred = None, False

    def check(self, scan, after, decision, seen):
        for event in decision.events:
            if event.kind == "period":
                assert not self.barred
                self.arm = event.subject
            elif event.kind == "experiment_end":
                self.barred, self.arm = self.arm == "dcs" and event.subject != "finished", None
                seen[f"{event.subject}{' at rest' * self.barred}"] += 1
            elif event.kind == "mode" and event.subject in ("advisory", "auto") and self.barred:
                asked = [c.mode if isinstance(c, SetMode) else "auto" for c in scan.commands if c.who == "a"]
                assert event.who == "a"
                assert event.subject in asked
                self.barred = False
            assert event.kind != "engage" or not (self.barred or self.arm == "dcs")
        if self.barred or self.arm == "dcs":
            assert only_lets_go(decision.writes)
        if self.barred:
            assert after.mode in (Mode.OFF, Mode.SHADOW)
        assert bool(self.arm) == bool(after.authority.turn)
        assert not self.arm or (after.mode is Mode.AUTO and not after.trip)
        seen[f"{decision.verdict} for the {self.arm}"] += 1


def check_step_test(before, scan, after, decision, seen):
    """A step test begins only on command, changes no mode, and outlasts no trip, stop or lowering."""
    was, test = before.authority.step_test, after.authority.step_test
    starts = [c for c in scan.commands if isinstance(c, StartExperiment) and c.plan.kind == "step_test"]
    if test:
        assert after.mode in (Mode.ADVISORY, Mode.AUTO)
        assert not after.trip
        assert scan.now < test.ends_at
        assert starts or (test == was and after.mode is before.mode)
        assert starts or not any(isinstance(command, Stop) for command in scan.commands)
        seen[f"{decision.verdict} by the {decision.steering}"] += 1
    else:
        assert not (after.recommendation and after.recommendation.for_test)
        assert not (decision.steering == "test" and decision.writes and decision.writes.setpoints)
    if was:
        seen.update(f"step test ended by {e.subject}" for e in decision.events if e.kind == "experiment_end")


def check_write(setup, before, scan, after, decision):
    assert not scan.faults
    assert scan.permissives == (1.0,)
    assert all(map(usable, scan.inputs))
    assert -2 <= scan.inputs[0] <= 44
    if decision.verdict == "track":
        return
    tests = setup.spec.handshake.in_control if setup.spec.handshake else ()
    assert [getattr(reading, "text", reading) for reading in scan.in_control] == [test.equals for test in tests]
    if decision.verdict == "approved":
        assert decision.writes.setpoints == before.recommendation.values
    else:
        assert after.mode is Mode.AUTO


def check_setpoint(setup, output, feedback, value, scan, decision, moves):
    spec, working = output.spec, feedback.readback
    assert all(usable(reading) for reading in msgspec.structs.astuple(feedback) if reading is not None)
    assert math.isfinite(value)
    assert fits(output, value)
    assert abs(value - working) <= spec.max_move
    assert distance_outside(spec, feedback, value) <= distance_outside(spec, feedback, working)
    step = 0 if abs(value - working) <= max(output.encoding.count, abs(working) * 1e-6, 1e-40) else value - working
    if decision.verdict == "track":
        assert not step
        return
    assert not (feedback.windup_high and step > 0)
    assert not (feedback.windup_low and step < 0)
    assert not moves or scan.now - moves[-1][0] >= setup.spec.interval_s - 0.1 - 1e-9
    moves.append((scan.now, abs(step)))
    assert sum(far for at, far in moves if scan.now - at < 60) <= (spec.max_travel_per_min or math.inf) + 1e-6


def on_stage(spec, readback):
    near = min(high - low for low, high in pairwise(spec.values)) / 100
    return next((value for value in spec.values if usable(readback) and abs(value - readback) <= near), None)


def note_changes(setup, scan, changes):
    """The time and the stage, whenever a discrete output shows another."""
    for output, feedback in zip(setup.outputs, scan.outputs, strict=True):
        shown = changes[output.name]
        if output.stages and (stage := on_stage(output.spec, feedback.readback)) and stage not in shown[-1][1:]:
            shown.append((scan.now, stage))


def check_stage(output, feedback, value, scan, shown):
    """Gives the feedback as the other checks should take it: on its stage."""
    spec, (_, first, *changes) = output.spec, shown if len(shown) > 1 else [None, None]
    working = on_stage(spec, feedback.readback) or feedback.readback
    assert value in spec.values
    if spec.max_move != 25:
        assert not any(min(working, value) < other < max(working, value) for other in spec.values)
    if changes and value != changes[-1][1]:
        assert scan.now - changes[-1][0] >= (spec.min_dwell_s or 0)
        starts = [at for (_, was), (at, now) in pairwise([first, *changes]) if now > was and scan.now - at < 3600]
        assert value < changes[-1][1] or len(starts) < (spec.max_starts_per_hour or math.inf)
    return msgspec.structs.replace(feedback, readback=working)


def check_constraint(scan, decision):
    """A move may end past the limit only on the way back, or where an output had to come back inside its own limits."""
    moves = zip(GAINS.values(), decision.writes.setpoints, scan.outputs, strict=False)
    rise = sum(gain * (value - feedback.readback) for gain, value, feedback in moves)
    assert scan.inputs[0] + rise <= CLEARLY_PAST_KPA or rise <= 1e-6


def must_act(setup, before, scan, after):
    """Promise 6: in auto with Good data, a decision is due, and the pressure is past its limit if nothing moves."""
    if not (setup.model and before.mode is after.mode is Mode.AUTO and before.phase == "engaged") or scan.commands:
        return False
    if after.authority.arm == "dcs":
        return False
    feedback = [reading for output in scan.outputs for reading in msgspec.structs.astuple(output)]
    states = [reading for reading in (*scan.in_control, *scan.modes) if reading == "BadNoData"]
    readings = [*scan.inputs, *scan.permissives, *states, scan.heartbeat, *feedback]
    good = not scan.faults and scan.written not in FAILED and all(usable(r) for r in readings if r is not None)
    due = before.motion.decided_at is None or scan.now - before.motion.decided_at >= setup.spec.interval_s
    on_its_way = before.handshake.sent and before.handshake.sent.setpoints
    coming = (on_its_way if scan.written is Written.OK else None) or before.handshake.following.expected
    if (
        not (good and due)
        or after.handshake.interruption
        or (after.hold and after.hold.condition in ("out_of_range", "no_allowed_value"))
    ):
        return False
    if after.hold and "the model, which allows" in after.hold.detail:  # it has never fitted, and soon trips the loop
        return False
    moves = zip(GAINS.values(), coming or (), scan.outputs, strict=False)
    helped = sum(gain * (value - output.readback) for gain, value, output in moves) < -0.01  # by a move on its way
    return scan.inputs[0] > CLEARLY_PAST_KPA and not helped


def run(dice, scans, seen, discrete=False, trials=False, kind=None):
    world = (RandomRunOnABlock if kind else RandomRun)(dice, dice.random() < 0.5, discrete, trials, kind)
    state, moves, may_hand_back = State(), defaultdict(list), False
    setup, changes = world.setup, defaultdict(lambda: [(None, None)])
    witness = TrialWitness()
    for _ in range(scans):
        before, scan = state, world.scan(state)
        state, decision, _ = decide(setup, before, scan)
        if kind:
            check_handshake(world, before, decision, seen)
        world.write(decision.writes)
        note_changes(setup, scan, changes)
        may_hand_back |= before.mode in (Mode.ADVISORY, Mode.AUTO)
        check_authority(before, scan, state, decision, may_hand_back)
        witness.check(scan, state, decision, seen)
        check_step_test(before, scan, state, decision, seen)
        if decision.writes and decision.writes.request is False and world.written is Written.OK:
            may_hand_back = False
        if decision.writes and decision.writes.setpoints:
            check_write(setup, before, scan, state, decision)
            for output, feedback, value in zip(setup.outputs, scan.outputs, decision.writes.setpoints, strict=True):
                fed = check_stage(output, feedback, value, scan, changes[output.name]) if output.stages else feedback
                check_setpoint(setup, output, fed, value, scan, decision, moves[output.name])
            if setup.model and decision.verdict != "track":
                check_constraint(scan, decision)
        if must_act(setup, before, scan, state):
            assert decision.verdict == "move", (decision, scan)
            seen[f"saved by the {decision.steering}"] += 1
        assert not (state.trip and state.trip.condition == "guard_veto"), state.trip

        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(Record(before, scan, decision)), type=Record)
        again = decide(setup, stored.state, stored.scan).decision
        assert msgspec.msgpack.encode(again) == msgspec.msgpack.encode(stored.decision)
        seen.update([decision.verdict, *decision.limits, *(e.subject for e in decision.events if e.kind == "trip")])


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.none() | st.sampled_from(KINDS))
def test_the_promises_hold_for_any_run(seed, kind):
    run(random.Random(seed), 120, Counter(), discrete=seed % 4 == 3, trials=seed % 3 == 2, kind=kind)


def test_every_handshake_steers_and_hands_back_with_every_watchdog():
    seen = Counter()
    for seed, kind in enumerate(KINDS):
        for again in range(20):
            run(random.Random(100 * seed + again), 150, seen, discrete=seed % 3 == 0, kind=kind)
            if seen[f"move with {kind}"]:
                break
    assert {f"move with {kind}" for kind in KINDS} <= {name for name in seen if seen[name]}
    assert {"request: release", *(f"{style}: set back" for style in STYLES if style != "request")} <= seen.keys()


def test_runs_with_discrete_outputs_reach_each_of_their_limits():
    seen = Counter()
    for seed in (*range(40), 1208, 1596):  # in the last two, a policy is silent while an output is outside its limits
        run(random.Random(seed), 150, seen, discrete=True)
    limits = "min_dwell_s max_starts_per_hour max_move range high_limit windup ramp_back max_travel_per_min"
    assert {"approved", "pressure.max", *(f"speed.{name}" for name in limits.split())} <= seen.keys()


def test_runs_with_experiments_reach_every_turn_and_every_end():
    seen = Counter()
    for seed in range(50):
        run(random.Random(seed), 150, seen, trials=True)
    ends = {f"{ending} at rest" for ending in ("cancelled", "mode", "stop", "trip", "policy", "reload")}
    assert {"finished", "move for the rival", "move for the policy", "shadow for the dcs", *ends} <= seen.keys()
    ends = {f"step test ended by {ending}" for ending in ("strayed", "mode", "stop", "trip")}
    assert {"move by the test", "recommend by the test", *ends} <= seen.keys()


def test_such_runs_reach_every_kind_of_write_limit_and_trip():
    seen = Counter()
    for seed in range(150):
        run(random.Random(seed), 150, seen)
    limits = "range max_move max_travel_per_min low_limit high_limit windup skip_band deadband ramp_back"
    trips = "trip_limit permissive control_lost other_writer write_refused gateway_paused readback_differs link_down"
    wanted = {"approved", "track", "pressure.max", "no_safe_move", "not_a_flag", *trips.split()}
    wanted |= {f"saved by the {who}" for who in ("policy", "fallback", "filter")}
    assert wanted | {f"{output}.{name}" for output in GAINS for name in limits.split()} <= seen.keys()
    assert seen["move"] > 300
