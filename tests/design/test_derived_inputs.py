"""Formulas and filters on a twin."""

import numpy as np
import pytest

from plantgate.config.site import InputSpec
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.train.table import train_table
from plantgate.design.tune import tune
from plantgate.design.twins.binding import SiteLoop, bind
from plantgate.design.twins.identified import IdentifiedTwin
from plantgate_policies.saving import build_policy
from support.other_plants import lag, plant

KEYS = {"unit": "K", "valid": (-500, 500)}


def source_with(filter_s=None, **more):
    """A late plant, whose controlled input is a formula."""
    paths = {"y": {"u": lag(1, 20, late_s=15), "d": lag(0.5, 30)}}
    model, spec = plant(paths, interval_s=5, targets=[], inputs={"y": {"filter_s": filter_s}}, **more)
    inputs = {
        "duty": InputSpec(formula="2 * y - 0.1 * d", target="wanted", **KEYS),
        "wanted": InputSpec(node="s=SP", **KEYS),
        "price": InputSpec(initial=3, **KEYS),
        "bill": InputSpec(formula="price * u / 10", **KEYS),
    }
    spec = spec.model_copy(update={"inputs": spec.inputs | inputs})
    return ScenarioSource(bind(IdentifiedTwin(model), SiteLoop("site.toml", "loop", spec, None)))


def test_a_pi_is_tuned_for_a_filtered_formula_and_brings_it_to_its_target():
    source = source_with(filter_s=40, objective={"cost_per_hour": "bill"})
    tuning, binding = tune(source), source.binding
    assert abs(tuning.pairings[0].ki) < abs(tune(source_with()).pairings[0].ki)
    loop = ClosedLoop(binding.loop.spec, build_policy(tuning.document), binding.start(), binding.held)
    loop.held["wanted"] += 20
    scans = [loop.step().record.scan for _ in range(200)]
    true = loop.true_values()
    assert (loop.state.trip, true["duty"]) == (None, pytest.approx(true["wanted"], abs=0.5))
    assert true["bill"] == pytest.approx(0.3 * true["u"])
    assert scans[10].seen[0] < scans[10].inputs[0] - 1


def test_a_batch_sees_what_a_closed_loop_does():
    source, batched = source_with(filter_s=40), []
    scenarios = source.draw(1, seed=0)
    scenarios = type(scenarios)(**vars(scenarios) | {"noise": False})

    def control(values):
        batched.append(values["duty"][0])
        return {"u": np.zeros(1)}

    source.losses(scenarios, 1, control)
    seen, moved = {"name": "duty", "input": "duty", "unit": "K"}, {"output": "u", "unit": "%", "type": "delta"}
    still = {"format": 1, "kind": "linear", "interval_s": 5, "gain": [[0]], "observations": [seen], "actions": [moved]}
    scenario, binding = scenarios.pick(0), source.binding
    staged = scenario.start(binding.twin)
    loop = ClosedLoop(binding.loop.spec, build_policy(still), staged, scenario.rest.held, shadow_decisions=1)
    alone = [loop.step().record.scan.proposal.observations[0] for _ in scenario.play(staged, 5)]
    assert np.ptp(alone) > 1
    assert alone == pytest.approx(batched[1:])


def test_a_target_that_is_a_formula_follows_it_in_a_loop_and_is_stepped_in_scenarios():
    ratio = {"y_target": {"node": None, "formula": "0.5 * d + 10"}}
    model, spec = plant({"y": {"u": lag(1, 20), "d": lag(0.5, 30)}}, interval_s=5, inputs=ratio)
    binding = bind(IdentifiedTwin(model), SiteLoop("site.toml", "loop", spec, None))
    assert binding.completed({"d": 40})["y_target"] == 30
    source = ScenarioSource(binding)
    stage = source.draw(1, seed=0).pick(0).stages[0]
    assert source.binding.completed({**stage.held, "d": 40})["y_target"] == stage.targets["y"]
    assert "y_target is stepped like any other" in source.binding.notes[-1]


def test_a_model_of_a_formulas_results_stands_in_for_the_formula():
    model, spec = plant({"y": {"u": lag(1, 20)}}, interval_s=5, inputs={"y": {"node": None, "formula": "2 * price"}})
    spec = spec.model_copy(update={"inputs": spec.inputs | {"price": InputSpec(initial=3, **KEYS)}})
    binding = bind(IdentifiedTwin(model), SiteLoop("site.toml", "loop", spec, None))
    assert (binding.measured, binding.formulas) == (("y",), {})
    assert "the formula is not tried" in binding.notes[-1]


def test_a_q_table_is_trained_on_what_the_filter_lets_through():
    plain, filtered = (train_table(source_with(filter_s), 0, lambda _: None, 0.002)[1] for filter_s in (None, 40))
    assert plain != filtered
