"""A wrong key gets the key that was meant, or no hint."""

import pytest
from pydantic import ValidationError

from plantgate.config.site import LoopSpec
from plantgate_common.problems import validation_problems
from plantgate_policies.manifest import Manifest


def hint(model, table, place):
    with pytest.raises(ValidationError) as caught:
        model.model_validate(table)
    (remedy,) = [problem.remedy for problem in validation_problems("", caught.value, model) if problem.key == place]
    return remedy.removeprefix("Did you mean ").rstrip("?") if remedy.endswith("?") else None


@pytest.mark.parametrize(
    ("place", "meant"),
    [
        ("integral", None),
        ("integral_s", None),
        ("max_move", None),  # a key of another table
        ("scan", None),
        ("interval", "interval_s"),
        ("interval_ms", "interval_s"),
        ("intervals", "interval_s"),
        ("polciy", "policy"),
        ("inputs.unit.units", "unit"),
        ("inputs.unit.trip", None),
        ("inputs.unit.policyy", None),
        ("inputs.unit.on_bad.keep_last", "keep_last_s"),
        ("outputs.speed.maxMove", "max_move"),
        ("outputs.speed.move_max", "max_move"),
        ("outputs.speed.dead_band", "deadband"),
        ("outputs.speed.low_limit", "low_limit_node"),
        ("outputs.speed.limit_node", None),
        ("outputs.speed.min_move", "min_recommended_move"),
        ("handshake.watchdog", "watchdog_s"),
    ],
)
def test_in_the_site_file(place, meant):
    table = 1
    for key in reversed(place.split(".")):
        table = {key: table}
    assert hint(LoopSpec, table, place) == meant


@pytest.mark.parametrize(("key", "meant"), [("integral", None), ("kinds", None), ("id", None), ("minsu", "minus")])
def test_in_a_policys_observation(key, meant):
    assert hint(Manifest, {"observations": [{key: 1}]}, f"observations.0.{key}") == meant


@pytest.mark.parametrize(("key", "meant"), [("integral", None), ("Kp", "kp"), ("kx", None), ("gains", "gain")])
def test_at_the_top_of_a_policy(key, meant):
    assert hint(Manifest, {key: 1}, key) == meant
