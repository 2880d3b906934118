import math
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from plantgate.core.constraints.lookahead import Lookahead, Restrained, Tracking
from support.models import LAG, STATIC, model, output

ANYWHERE = [(0, 100)]
PAIR = model({"y": output({"u": 1, "v": 1})})


def exact(value):
    return value, value


def whole(value):
    return math.floor(value), math.ceil(value)


class Loop:
    """A loop that has stood still at these values for some time."""

    def __init__(self, fitted, limits, measured, setpoints, horizon=None):
        self.lookahead = Lookahead(fitted, limits, list(fitted.inputs), horizon)
        self.measured, self.setpoints, self.tracking = measured, setpoints, Tracking()
        for step in range(12):
            self.tracking, _ = self.lookahead.tracker.observe(self.tracking, 5.0 * step, measured, setpoints)

    def restrain(self, *wanted, choices=ANYWHERE, snap=exact, fresh=None):
        count = len(wanted)
        measured = fresh or self.measured
        return self.lookahead.restrain(
            self.tracking, measured, self.setpoints, wanted, [choices] * count, [snap] * count
        )

    def forecast(self, *values):
        return self.lookahead.forecast(self.tracking, self.measured, self.setpoints, values)


def static(y=40, u=40, limits=(None, 50), fitted=STATIC):
    return Loop(fitted, {"y": limits}, {"y": y}, [u])


def test_a_safe_proposal_is_untouched():
    assert static().restrain(47.123456789) == Restrained((47.123456789,), (), "", False)


@pytest.mark.parametrize(("wanted", "sign", "name"), [(90, 1, "y.max"), (0, -1, "y.min")])
def test_a_move_stops_short_by_the_noise_and_by_its_own_gain_error(wanted, sign, name):
    values, bit, _, _ = static(limits=(30, 50)).restrain(wanted)
    assert values[0] == pytest.approx(40 + sign * (10 - 6 * 0.1) / 1.2, abs=1e-3)
    assert bit == (name,)


def test_the_prediction_starts_from_the_measurement_and_not_from_the_model():
    assert static(y=46).restrain(90).values[0] == pytest.approx(40 + 3.4 / 1.2, abs=1e-3)


def test_the_noise_at_the_limit_counts_and_not_only_the_noise_here():
    loop = static(y=0, u=0, fitted=model({"y": output({"u": 1}, noise=[0.1, 1.9])}))
    assert loop.restrain(90).values[0] == pytest.approx((50 - 6) / 1.2, abs=1e-3)


def test_a_slow_process_is_limited_by_where_it_will_settle():
    values = static(fitted=LAG).restrain(90).values
    assert values[0] == pytest.approx(40 + 9.4 / 1.2 / (1 - 0.9**29), abs=1e-3)


def test_a_horizon_shorter_than_the_dead_time_still_protects():
    late = model({"y": output({"u": {"delay": 4, "coefficients": [[1]]}})})
    assert Loop(late, {"y": (None, 50)}, {"y": 40}, [40], horizon=1).restrain(90).values[0] < 48


def test_what_the_dead_time_has_settled_does_not_stand_against_a_move():
    late = model({"y": output({"u": {"delay": 4, "coefficients": [[1]]}})})
    assert static(y=49.9, fitted=late).restrain(30) == Restrained((30,))


def test_the_far_side_of_a_hump_is_not_reached_by_accident():
    hump = model({"y": output({"u": {"coefficients": [[4, -0.04]]}})})
    loop = static(y=36, u=10, fitted=hump)
    assert loop.restrain(40).values[0] < 15
    assert loop.restrain(60).values[0] > 85


def test_the_value_is_one_that_the_node_can_hold_on_the_safe_side():
    assert static().restrain(90, snap=whole).values == (47,)


def test_choices_may_overlap():
    assert static().restrain(60, choices=[(0, 100), (40, 40)]) == static().restrain(60)


def test_a_skip_band_is_respected():
    assert static().restrain(60, choices=[(30, 45), (49, 60)]).values == (45,)


def test_moves_stay_inside_the_range_that_the_model_covers():
    narrow = model({"y": output({"u": 1})}, covered=(35.5, 42.5))
    assert static(fitted=narrow).restrain(45, snap=whole) == Restrained((42,), ("u.model_range",))
    assert static(fitted=narrow).restrain(5, snap=whole) == Restrained((36,), ("u.model_range",))


@pytest.mark.parametrize(("setpoint", "away", "nearer"), [(20, 10, 25), (45, 47, 44)])
def test_a_setpoint_outside_that_range_may_stay_or_come_nearer(setpoint, away, nearer):
    loop = static(y=setpoint, u=setpoint, fitted=model({"y": output({"u": 1})}, covered=(35, 42)))
    assert loop.restrain(away).values == (setpoint,)
    assert loop.restrain(nearer) == Restrained((nearer,))
    assert loop.restrain(away, choices=[(away, away)]) == Restrained((away,))


def test_a_limit_that_needs_it_takes_the_setpoint_beyond_that_range():
    loop = static(y=55, fitted=model({"y": output({"u": 1})}, covered=(38, 60)))
    assert loop.restrain(40) == Restrained((pytest.approx(40 - 5.6 / 0.8, abs=1e-3),), ("y.max",))


def test_a_process_that_is_outside_is_brought_back_at_once():
    values, bit, _, _ = static(y=55).restrain(45)
    assert values[0] == pytest.approx(40 - 5.6 / 0.8, abs=1e-3)
    assert bit == ("y.max",)


def test_when_one_move_is_not_enough_it_steers_back_as_hard_as_it_may():
    assert static(y=55).restrain(41, choices=[(39, 41)]) == Restrained((39,), ("y.max",))
    assert static(y=55).restrain(39, choices=[(39, 41)]) == Restrained((39,), ("y.max",))


def test_inside_the_margin_with_no_room_to_move_is_no_reason_to_trip():
    assert static(y=49.8).restrain(41, choices=[(40, 41)]).values == (40,)


def test_outside_with_no_way_back_there_is_no_safe_move():
    refused = static(y=55).restrain(41, choices=[(40, 41)])
    assert refused == Restrained(None, ("y.max",), "y is past its limit of 50 kPa, and no allowed move brings it back.")


def test_a_crossing_that_no_move_prevents_is_told_before_it_happens():
    loop = static(fitted=LAG)
    loop.setpoints = [70]
    refused = loop.restrain(70, choices=[(69, 71)])
    assert (refused.values, refused.wait) == (None, False)
    assert "predicted to pass its limit of 50 kPa" in refused.why_not


def test_it_protects_from_its_first_finite_sample():
    loop = static(fitted=LAG)
    assert loop.restrain(41, fresh={"y": math.nan}).wait
    warm, loop.tracking = loop.restrain(90), Tracking()
    assert (loop.restrain(41).values, loop.restrain(41).wait, loop.forecast(41)) == (None, True, ())
    loop.tracking, _ = loop.lookahead.tracker.observe(Tracking(), 0, {"y": 40}, [40])
    assert loop.restrain(90).values == pytest.approx(warm.values)


@pytest.mark.parametrize("fitted", [STATIC, LAG])
def test_an_approval_outlives_noise_but_not_a_real_rise(fitted):
    loop = static(fitted=fitted)
    (offered,) = loop.restrain(90).values
    assert loop.restrain(offered, fresh={"y": 40.25}) == Restrained((offered,))
    assert loop.restrain(offered, fresh={"y": 41.5}).values[0] == pytest.approx(offered - 1, abs=0.06)


def test_the_forecast_is_the_band_that_the_move_was_judged_by():
    loop = static(fitted=LAG)
    (forecast,) = loop.forecast(*loop.restrain(90).values)
    assert (forecast.name, forecast.low, forecast.high, forecast.step_s) == ("y", None, 50, 5)
    assert (forecast.expected[0], len(forecast.expected)) == (40, 30)
    assert max(forecast.upper) == pytest.approx(50, abs=1e-3)
    assert np.add(forecast.lower, forecast.upper) / 2 == pytest.approx(forecast.expected)


def test_several_outputs_share_the_cut():
    values, bit, _, _ = Loop(PAIR, {"y": (None, 50)}, {"y": 40}, [20, 20]).restrain(30, 28)
    assert values == pytest.approx((24.917, 22.917), abs=0.08)
    assert sum(values) == pytest.approx(40 + 9.4 / 1.2, abs=1e-3)
    assert bit == ("y.max",)


def test_several_outputs_steer_back_or_find_no_safe_move():
    loop = Loop(PAIR, {"y": (None, 50)}, {"y": 60}, [20, 20])
    assert loop.restrain(21, 21, choices=[(19, 21)]).values == (19, 19)
    assert loop.restrain(21, 21, choices=[(20, 21)]).values is None


@pytest.mark.parametrize("seed", range(25))
def test_with_several_outputs_the_answer_is_allowed_safe_and_about_the_nearest_of_all(seed):
    chance = np.random.default_rng(seed)

    def curved():
        return {"coefficients": [[chance.uniform(-0.5, 1), chance.uniform(0, 0.01)]]}

    fitted = model({name: output({"u": curved(), "v": curved()}, {name: [0.3]}, max_offset=99) for name in "ab"})
    loop = Loop(fitted, {"a": (30, 45), "b": (None, 45)}, {"a": 40, "b": 40}, [20, 20])
    allowed = [*range(14, 23), *range(26, 33)]
    wanted = chance.choice(allowed[8:], 2).tolist()
    values = loop.restrain(*wanted, choices=[(14, 22), (26, 32)], snap=whole).values

    def safe(point):
        return all(max(f.upper) <= f.high and min(f.lower) >= (f.low or 0) for f in loop.forecast(*point))

    by_distance = sorted(((u, v) for u in allowed for v in allowed), key=lambda point: math.dist(point, wanted))
    assert set(values) <= set(allowed)
    assert safe(values)
    assert math.dist(values, wanted) <= math.dist(next(filter(safe, by_distance)), wanted) + 1


def test_a_decision_repeats_exactly_from_what_the_journal_keeps():
    first, again = (Loop(PAIR, {"y": (None, 50)}, {"y": 40.1}, [20, 20]) for _ in range(2))
    again.restrain(99, 3)
    again.tracking = msgspec.msgpack.decode(msgspec.msgpack.encode(first.tracking), type=Tracking)
    assert again.restrain(30, 28) == first.restrain(30, 28)


def test_importing_the_filter_does_not_load_a_solver():
    code = "import sys, plantgate.core.constraints.lookahead; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
