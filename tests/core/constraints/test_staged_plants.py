"""The filter on discrete outputs, through `decide`, under a policy that asks for too much or too little."""

import numpy as np
import pytest

from plantgate.config.site import Bounds, ConstraintsSpec, OutputSpec
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.twins.identified import IdentifiedTwin
from plantgate_policies.saving import build_policy
from support.other_plants import lag, plant


def heated(paths, stages, wanted, bounds, gain=1.0):
    """The plant rests at 100 with every output at 50, and `u` is discrete."""
    model, spec = plant({"y": paths}, interval_s=5, targets=[])
    outputs = spec.outputs | {"u": OutputSpec(node="s=Out", readback="s=Back", unit="%", **stages)}
    limits = ConstraintsSpec(model="", limits={"y": Bounds(**bounds)})
    policy = {"format": 1, "kind": "linear", "interval_s": 5, "gain": [[0.0]] * len(outputs)}
    policy["observations"] = [{"name": "y", "input": "y", "unit": "K"}]
    policy["actions"] = [{"output": name, "unit": "%", "type": "absolute", "u0": wanted} for name in outputs]
    twin = IdentifiedTwin(model)
    twin.reset(dict.fromkeys(outputs, 50.0), gain=gain)
    spec = spec.model_copy(update={"outputs": outputs, "constraints": limits})
    return ClosedLoop(spec, build_policy(policy), twin, {}, model)


def run(loop, decisions=300):
    beats = [loop.step() for _ in range(decisions)]
    stages = {beat.decision.values[0] for beat in beats if beat.decision.values}
    return np.array([beat.true["y"] for beat in beats]), stages, loop.state.trip


@pytest.mark.parametrize("gain", [0.85, 1.15])
def test_a_heater_that_would_pass_the_limit_in_the_end_still_runs_for_as_long_as_it_may(gain):
    stages = {"values": [50, 75, 100], "min_dwell_s": 40}
    true, used, trip = run(heated({"u": lag(1, 300, 20, late_s=10)}, stages, 100, {"max": 115}, gain))
    assert (trip, used <= {50, 75, 100}) == (None, True)
    assert 111 < true[150:].mean() < true.max() < 115


def test_a_heater_is_not_switched_off_if_no_start_would_be_left_to_keep_the_tank_warm():
    stages = {"values": [0, 50], "min_dwell_s": 20, "max_starts_per_hour": 2}
    loop = heated({"u": lag(1, 300)}, stages, 0, {"min": 90, "max": 190})
    true, used, trip = run(loop)
    assert (trip, used, len(loop.state.motion.switchings["u"].starts)) == (None, {0, 50}, 2)
    assert 90 < true.min() < 93


def test_a_continuous_output_makes_room_for_a_stage():
    loop = heated({"u": lag(0.2, 20), "v": lag(1, 20)}, {"values": [50, 100], "min_dwell_s": 60}, 100, {"max": 105})
    true, _, trip = run(loop, 80)
    assert (trip, loop.process.setpoints["u"]) == (None, 100)
    assert 103 < true[-1] <= true.max() < 105


def test_the_loop_trips_before_a_crossing_that_only_a_change_within_the_dwell_could_prevent():
    loop = heated({"u": lag(0.2, 60), "d": lag(1, 60)}, {"values": [0, 50, 60], "min_dwell_s": 600}, 60, {"max": 110})
    run(loop, 10)
    loop.process.set_loads({"d": 62.0})
    true, _, trip = run(loop, 2)
    assert (trip.condition, true.max() < 106) == ("no_safe_move", True)
