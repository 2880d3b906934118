import math
from itertools import islice

import numpy as np
import pytest

from plantgate.demo.starter import EXAMPLES
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate_common.problems import ProblemError
from plantgate_policies.loading import load_policy
from support.heated_tank import MODEL, SITE, build_fmu, write_site

ENVS = "support.heated_tank:"


def bound(folder, plant, site=SITE):
    return bind(open_twin(str(plant)), read_loop(write_site(folder, site)))


def model_file(folder, text=MODEL):
    (folder / "model.toml").write_text(text)
    return folder / "model.toml"


@pytest.fixture(scope="module", params=["model", "Unnamed", "Named", "fmu2", "fmu3"])
def plant(request, tmp_path_factory):
    kind, folder = request.param, tmp_path_factory.mktemp("twin")
    return model_file(folder) if kind == "model" else build_fmu(folder, int(kind[3])) if "fmu" in kind else ENVS + kind


def test_each_kind_starts_at_rest_and_takes_a_gain_and_a_delay(tmp_path, plant):
    twin = bound(tmp_path, plant).start(gain=1.25, delay_s=5, noise=False)
    for step in range(15):
        expected = 50 + 10 * (1 - math.exp(-step * 5 / 20))
        assert twin.step({"valve": 60}) == pytest.approx({"temperature": expected, "flow": 10}, abs=1e-3)


def test_each_kind_runs_as_a_batch_of_independent_copies(tmp_path, plant):
    binding = bound(tmp_path, plant)
    batch = binding.twin.batch(3)
    batch.reset(gain=np.array([0.5, 1, 2]), noise=False)
    assert batch.step({"valve": np.array([60, 40, 55])}, 300)["temperature"] == pytest.approx([54, 42, 58], abs=1e-3)
    assert binding.twin.true_values()["temperature"] == pytest.approx(50, abs=1e-3)


def test_a_pi_controls_each_kind_through_the_gateways_limits(tmp_path, plant):
    binding = bound(tmp_path, plant)
    twin = binding.start()
    loop = ClosedLoop(binding.loop.spec, load_policy(tmp_path / "pi"), twin, {"wanted": 60}, shadow_decisions=3)
    if binding.loads:
        twin.set_loads({"flow": 14})
    list(islice(loop, 60))
    assert twin.true_values()["temperature"] == pytest.approx(60, abs=0.3)
    assert twin.setpoints["valve"] == pytest.approx(67.5 if binding.loads else 62.5, abs=1)


def test_short_and_uneven_steps_add_up_and_the_gain_can_change_on_the_way(tmp_path, plant):
    twin = bound(tmp_path, plant).start(noise=False)
    twin.gain = 0.5
    for dt_s in [0.02, 0.13, 0.35] * 40:
        twin.step({"valve": 60}, dt_s)
    assert twin.true_values()["temperature"] == pytest.approx(50 + 4 * (1 - math.exp(-1)), abs=1e-3)


def test_a_models_dead_time_and_its_bounds_carry_over(tmp_path):
    late = MODEL.replace("gain = 0.8,", "gain = 0.8, dead_time_s = 20, dead_time_bounds_s = [15, 30],")
    binding = bound(tmp_path, model_file(tmp_path, late))
    assert (binding.twin.gain_bounds, binding.twin.dead_time_bounds) == ((0.8, 1.2), (0.75, 1.5))
    twin = binding.start(dead_time=1.5, noise=False)
    assert twin.step({"valve": 60}, 30)["temperature"] == pytest.approx(50)
    assert twin.step({}, 20)["temperature"] == pytest.approx(50 + 8 * (1 - math.exp(-1)))


def test_an_integrating_model_starts_at_its_target(tmp_path):
    model = MODEL.replace("lags_s = [20]", "integrates = true")
    twin = bound(tmp_path, model_file(tmp_path, model), SITE.replace("[30, 90]", "[70, 90]")).start(noise=False)
    assert twin.step({}, 100)["temperature"] == pytest.approx(70)
    assert twin.step({"valve": 51}, 10)["temperature"] == pytest.approx(78)


def test_a_model_of_format_1_follows_the_plant_that_it_came_from():
    twin, true = open_twin(str(EXAMPLES / "pump-model.toml")), open_twin("pump")
    for speed in (30, 55, 20):
        twin.step({"speed": speed}, 10), true.step({"speed": speed}, 10)
        assert twin.true_values() == pytest.approx(true.true_values(), abs=0.3)


def test_what_is_assumed_of_an_environment_with_no_names_is_said(tmp_path):
    notes = " ".join(bound(tmp_path, ENVS + "Unnamed").notes)
    assert all(words in notes for words in ("[temperature, flow]", "[valve]", "5 s"))


def test_a_noisy_environment_comes_to_rest_and_repeats_with_its_seed(tmp_path):
    binding = bound(tmp_path, ENVS + "Noisy")
    first, again, other = (binding.start(seed=seed).measure()["temperature"] for seed in (1, 1, 2))
    assert first == again != other
    assert first == pytest.approx(50, abs=1)


def test_an_environment_that_never_rests_starts_from_its_own_first_state(tmp_path):
    twin = bound(tmp_path, ENVS + "Integrating").start()
    assert (twin.integrating, twin.true_values()["temperature"]) == ({"temperature"}, 20)


@pytest.mark.parametrize(
    ("name", "site", "said"),
    [
        (ENVS + "Scaled", SITE, "goes beyond the -1 to 1"),
        (ENVS + "Broken", SITE, "step failed with ZeroDivisionError"),
        (ENVS + "Absent", SITE, "has no class or function 'Absent'"),
        ("builtins:dict", SITE, "gives a dict"),
        ("no_such_module:make", SITE, "the import failed"),
        (ENVS + "Named", SITE.replace("interval_s = 5", "interval_s = 7"), "only in steps of 5 s"),
        (ENVS + "Named", SITE.replace("degC", "K"), "is 'K', but the twin's temperature is in 'degC'"),
        (ENVS + "Named", SITE.replace("valve =", "steam ="), "The twin has: .*valve"),
        (
            ENVS + "Unnamed",
            SITE.replace("flow =", "a = { node = 's=A', unit = '', valid = [0, 1] }\nflow ="),
            "no names",
        ),
    ],
    ids=range(9),
)
def test_an_unfit_environment_is_refused_with_the_cause(tmp_path, name, site, said):
    with pytest.raises(ProblemError, match=said):
        bound(tmp_path, name, site)


def test_a_damaged_or_failing_fmu_is_named(tmp_path):
    twin = bound(tmp_path, build_fmu(tmp_path)).start()
    twin.set_loads({"flow": 200})
    with pytest.raises(ProblemError, match=r"tank\.fmu: failed \d+ s after its start"):
        twin.advance(5)
    (tmp_path / "tank.fmu").write_text("not a zip")
    with pytest.raises(ProblemError, match="cannot be read as an FMU"):
        open_twin(str(tmp_path / "tank.fmu"))
