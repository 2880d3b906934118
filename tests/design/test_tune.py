from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.core.constraints.dynamics import Dynamics
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.margins import Controller, Spectrum
from plantgate.design.tune import tune
from plantgate_common.problems import ProblemError
from plantgate_policies.loading import load_policy
from plantgate_policies.saving import build_policy
from support.heated_tank import SITE, write_site
from support.models import STATIC
from support.other_plants import source_of


@pytest.mark.parametrize(("ki", "peak"), [(1, 2), (1.5, 4), (2.1, np.inf), (-0.1, np.inf)])
def test_the_peak_of_an_integral_controller_on_a_static_plant(ki, peak):
    controller = Controller(np.array([[[1.0]], [[-1.0]]]), np.array([[[ki]]]))
    assert Spectrum(Dynamics(STATIC)).peak(controller) == pytest.approx(peak, rel=1e-3)


@pytest.mark.parametrize("name", ["late", "integrating", "crossed", "bent"])
def test_the_pi_settles_with_no_offset_at_the_highest_gain_and_longest_dead_time(name):
    source = source_of(name)
    spec, policy = source.binding.loop.spec, build_policy(tune(source).document)
    scenario = replace(source.draw(1, seed=5, gain=1.25, dead_time=1.2).pick(0), noise=False)
    plant = scenario.start(source.binding.twin)
    loop = ClosedLoop(spec, policy, plant, scenario.rest.held, shadow_decisions=2)
    for stage in replace(scenario, stages=(*scenario.stages, scenario.stages[-1])).play(plant, spec.interval_s):
        loop.held = dict(stage.held)
        beat = loop.step()
    for controlled, target in stage.targets.items():
        assert beat.true[controlled] == pytest.approx(target, abs=0.01 * source.objective.steps[controlled])


def test_pairings_follow_the_relative_gains_and_their_signs():
    pairings = tune(source_of("crossed")).pairings
    assert [(each.input, each.output, np.sign(each.ki)) for each in pairings] == [("y", "v", -1), ("z", "u", 1)]


def test_the_command_writes_a_pi_that_always_answers(tmp_path):
    words = ["policy", "tune", f"--site={write_site(tmp_path, SITE)}", "--plant=support.heated_tank:Unnamed"]
    said = CliRunner().invoke(app, [*words, f"--out={tmp_path / 'tuned'}"], catch_exceptions=False).stdout
    policy = load_policy(tmp_path / "tuned")
    assert "valve holds temperature" in said
    assert len(policy.known_observations)
    assert policy.act(np.array([[1e6, 0.0]]))[0].actions[0] < 0


def test_a_loop_that_does_not_say_what_it_is_for_is_refused(tmp_path):
    site = write_site(tmp_path, SITE.replace(', target = "wanted"', ""))
    words = ["policy", "tune", f"--site={site}", "--plant=support.heated_tank:Named", f"--out={tmp_path / 'tuned'}"]
    with pytest.raises(ProblemError, match="does not say what it is for"):
        CliRunner().invoke(app, words, catch_exceptions=False)
