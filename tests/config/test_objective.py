import numpy as np
import pytest

from plantgate.config.objective import Objective
from plantgate.config.rules import loop_breaches
from plantgate.config.site import LoopSpec


def loop(**more):
    inputs = {
        "heat": {"node": "s=T", "unit": "degC", "valid": [0, 100], "target": "wanted", "trip_above": 90},
        "wanted": {"initial": 50, "unit": "degC", "valid": [0, 100]},
    }
    valve = {"node": "s=V", "readback": "s=W", "unit": "%", "range": [0, 50], "max_move": 5}
    return LoopSpec(
        plant="p", policy="x", interval_s=1, handshake=None, inputs=inputs, outputs={"valve": valve}, **more
    )


def test_left_out_it_follows_the_target_with_a_small_cost_on_moves():
    objective = Objective.of(loop())
    terms = objective.terms({"heat": np.array([50.0, 40.0]), "wanted": 50.0}, {"valve": np.array([-5.0, 0.0])})
    assert objective.loss(terms) == pytest.approx([0.1, 1.0])


def test_a_cost_counts_beside_the_target_and_the_tightest_limit():
    limits = {"model": "m.toml", "limits": {"heat": {"min": 0, "max": 80}}}
    objective = Objective.of(loop(objective={"cost_per_hour": "2 * valve"}, constraints=limits))
    terms = objective.terms({"heat": 85.0, "wanted": 75.0, "valve": 4.0}, {"valve": 0.0})
    assert objective.limits == {"heat": (0, 80)}
    assert terms == ({"heat": 10}, {"valve": 0}, {"heat": 5}, 8)
    assert objective.loss(terms) == pytest.approx(1 + 5 + 2)


def test_a_cost_over_an_unknown_name_is_a_problem_of_the_site():
    (breach,) = loop_breaches("a", loop(objective={"cost_per_hour": "2 * valv"}), None)
    assert (breach.key, breach.remedy) == ("loops.a.objective.cost_per_hour", "Did you mean valve?")
