"""The predictive filter and the mismatch monitor, as `decide` uses them."""

from plantgate.core.records import Acknowledge, Approve, Mode
from plantgate.demo.starter import EXAMPLES
from plantgate.service.site_file import load_model
from plantgate_sim.pump import steady_pressure_kpa
from support.desk import Desk

MODEL = load_model(EXAMPLES / "pump-model.toml")


def constrained(mode=Mode.AUTO, *, working=45.0, **setup):
    desk = Desk(model=MODEL, constraints={"model": "m.toml", "limits": {"pressure": {"max": 38}}}, **setup)
    desk.working, desk.pressure = working, steady_pressure_kpa(working)
    return desk.engage(mode)


def decisions(desk, moves, gain=1.0):
    made = []
    for move in moves:
        desk.pressure = steady_pressure_kpa(desk.working, gain)
        made.append(desk.scan(move=move, after_s=5 - 1e-3))
    return made


def test_a_move_that_would_pass_a_constraint_is_cut_short_and_names_it():
    desk = constrained()
    made = decisions(desk, [10] * 8)
    assert "pressure.max" in made[-1].limits
    assert 33 < steady_pressure_kpa(max(desk.setpoints)) < 38
    assert desk.trip is None


def test_a_safe_move_is_left_alone():
    assert [(d.values, d.limits) for d in decisions(constrained(), [0, 0, 0, 2])][-1] == ((47,), ())


def test_with_no_safe_move_the_loop_trips():
    desk = constrained(working=59.0)
    desk.feedback = {"windup_low": 1.0}
    decisions(desk, [0] * 5)
    assert (desk.trip, desk.setpoints) == ("no_safe_move", [])


def test_a_plant_that_no_longer_fits_the_model_trips_and_acknowledging_starts_the_watch_afresh():
    desk = constrained()
    decisions(desk, [0, 3, -3])
    decisions(desk, [4, -4] * 5, gain=0.4)
    assert desk.trip == "model_mismatch"
    desk.scan(Acknowledge("ada"))
    assert desk.state.motion.tracking is None


def test_an_approval_is_held_against_the_constraints_again():
    desk = constrained(Mode.ADVISORY, working=50.0, pressure={"recommendation_drift": 20})
    decisions(desk, [0, 0, 0, 10])
    offered = desk.state.recommendation
    desk.pressure += 3
    assert "pressure.max" in desk.scan(Approve("ada", offered.id)).refusals[0]

    desk = constrained(Mode.ADVISORY, working=50.0, pressure={"recommendation_drift": 20})
    decisions(desk, [0, 0, 0, 2])
    desk.pressure, desk.feedback = 43.0, {"windup_low": 1.0}
    assert "No move keeps" in desk.scan(Approve("ada", desk.state.recommendation.id)).refusals[0]
    assert desk.setpoints == []
