import itertools
import shutil
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.config.site import LoopSpec
from plantgate.demo.starter import EXAMPLES, write_starter
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.identify.fit import step_responses
from plantgate.design.identify.model_file import model_text
from plantgate.runtime.ports import Entry
from plantgate.service.site_file import load_model
from plantgate.storage.journal.writer import SqliteJournal
from plantgate_common.files import read_toml
from plantgate_common.problems import ProblemError
from plantgate_policies import bundled
from plantgate_policies.loading import load_policy
from plantgate_sim.pump import Pump, steady_pressure_kpa
from plantgate_sim.step_test import step_test
from plantgate_sim.tanks import Tanks
from support.machine import ROOT
from support.models import of_paths

PUMP = "identify steps.csv --inputs speed --outputs pressure --degree 2 --out model.toml"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "steps.csv").write_text("\n".join(step_test("pump")))
    return tmp_path


def run(command, code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def assert_same_model(made, bundled_model):
    """The bundled models are of format 1, which was fitted another way."""
    assert made.inputs == bundled_model.inputs
    expected = step_responses(bundled_model, 50)
    assert step_responses(made, 50) == pytest.approx(expected, abs=0.06 * expected.max())


def test_the_bundled_pump_model_agrees_with_what_its_command_makes_and_is_not_overwritten(folder):
    assert "speed is covered from 15 to 60 Hz" in run(PUMP)
    assert_same_model(load_model(folder / "model.toml"), load_model(EXAMPLES / "pump-model.toml"))
    assert "Response to a step of 22.5 Hz in speed" in (folder / "model.html").read_text(encoding="utf-8")

    (folder / "model.toml").write_text("# tuned by the plant")
    with pytest.raises(ProblemError, match="already exists"):
        run(PUMP)
    assert (folder / "model.toml").read_text() == "# tuned by the plant"
    run(f"{PUMP} --force --unit pressure=mbar")
    assert load_model(folder / "model.toml").outputs["pressure"].unit == "mbar"


@pytest.mark.long
def test_the_tanks_example_can_be_made_again_by_the_commands_in_its_site_file(folder):
    for line in (EXAMPLES / "tanks/site.toml").read_text(encoding="utf-8").splitlines():
        if line.startswith("#   plantgate "):
            command, _, file = line.removeprefix("#   plantgate ").partition(" > ")
            printed = run(command)
            if file:
                (folder / file).write_text(printed)
    assert_same_model(load_model(folder / "model.toml"), load_model(EXAMPLES / "tanks/model.toml"))
    spec = LoopSpec.model_validate(read_toml(EXAMPLES / "tanks/site.toml")["loops"]["tanks"])
    targets = {"level1_target": 15, "level2_target": 12}
    loop = ClosedLoop(spec, load_policy(folder / "policy"), Tanks(), targets, load_model(folder / "model.toml"))
    settled = [loop.step().true for _ in range(160)][100:]
    assert all(abs(true["level1"] - 15) < 0.2 and abs(true["level2"] - 12) < 0.2 for true in settled)


def identified(file, columns):
    shutil.copy(ROOT / f"tests/design/records/{file}.csv", ".")
    printed = run(f"identify {file}.csv {columns} --out {file}.toml")
    return load_model(Path(f"{file}.toml")), printed


HEATER, STEAM = "--inputs heater --outputs temp", "--inputs steam --outputs temp"
LEVEL = "--setpoints valve --loads inflow --measurements level"


@pytest.mark.parametrize(
    ("file", "columns", "gain", "lag_s", "dead_time_s"),
    [
        ("noisy", HEATER, 1, 200, 0),
        ("fast", HEATER, 1, 200, 0),
        ("three-steps", HEATER, 0.5, 138, 0),
        ("dead-time-30", STEAM, 0.8, 5, 30),
        ("dead-time-closed-loop", STEAM, 0.8, 5, 8),
        ("level", LEVEL, -0.02, None, 0),
        ("level-closed-loop", LEVEL, -0.02, None, 0),
        ("row-per-tag", HEATER, 1, 5, 0),
        ("no-time", f"{HEATER} --period-s 1", 1, 5, 0),
        ("no-header", "--inputs heater=2 --outputs temp=3 --time 1", 1, 5, 0),
    ],
)
@pytest.mark.long
def test_each_record_gives_its_truth(file, columns, gain, lag_s, dead_time_s):
    found, printed = identified(file, columns)
    (output,) = found.outputs.values()
    path, *loads = output.paths.values()
    assert (path.gain, path.dead_time_s, path.integrates) == (pytest.approx(gain, rel=0.02), dead_time_s, not lag_s)
    assert path.gain_bounds[0] < gain < path.gain_bounds[1]
    assert path.lags_s == pytest.approx([lag_s] if lag_s else [], rel=0.1)
    assert [load.gain for load in loads] == pytest.approx([0.02] * (file == "level-closed-loop"), rel=0.02)
    assert f"dead time {dead_time_s} s (" in printed
    assert ("The load inflow is left out" in printed) == (file == "level")


def test_the_zero_of_a_unit_changes_no_bound():
    kelvin, celsius = (
        identified(f"reactor-{x}", "--inputs Tc --outputs T")[0].outputs["T"] for x in ("kelvin", "celsius")
    )
    assert (kelvin.max_offset, kelvin.gain_error) == (celsius.max_offset, celsius.gain_error) == (12.3, 0.2)
    assert kelvin.paths["Tc"].gain_bounds == celsius.paths["Tc"].gain_bounds


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--outputs speed", "cannot be in both"),
        ("--loads pressure", "cannot be in both --loads and --measurements"),
        ("--inputs speed", "repeated"),
        ("--unit flow=l/s", "flow is not in the model"),
        ("--period-s nan", "above 0"),
    ],
)
def test_a_wrong_option_is_explained(extra, message):
    assert message in run(f"{PUMP} {extra}", code=2)


def test_any_name_and_unit_survive_the_model_file():
    odd = of_paths({"P101.SP": {"gain": 1e-7}, 'FT "1".PV': {"gain": 2}}, loads=['FT "1".PV'], unit="°C\\\n")
    assert type(odd).model_validate(tomllib.loads(model_text(odd))) == odd


async def test_a_model_comes_from_the_journal_of_a_loop_in_auto(folder):
    site = write_starter(folder / "site")
    spec = LoopSpec.model_validate(read_toml(site)["loops"]["pump"])
    loop, entries = ClosedLoop(spec, load_policy(bundled.PUMP), Pump(), {"target": 30}), []
    for target in itertools.islice(itertools.cycle([8, 30, 15, 38, 22]), 50):
        loop.held["target"] = target
        entries += [Entry(loop.setup, 1e9 + beat.time_s, beat.record) for beat in itertools.islice(loop, 8)]
    (folder / "site/state").mkdir()
    journal = SqliteJournal(folder / "site/state")
    await journal.commit(entries, within_s=60)
    journal.close()

    command = "identify site/site.toml --out model.toml --loop"
    for wrong, message in [
        ("pump", "its loops: simulated"),
        ("simulated", "Give --measurements"),
        ("simulated --outputs flow", "flow does not fit"),
        ("simulated --outputs pressure --hours 0.05", "37 rows cannot identify"),
    ]:
        with pytest.raises(ProblemError, match=message):
            run(f"{command} {wrong}")
    run(f"{command} simulated --outputs pressure")
    found = load_model(folder / "model.toml")
    low, high = found.inputs["speed"].range
    assert (found.period_s, found.outputs["pressure"].unit) == (5, "kPa")
    assert step_responses(found, 3).ravel() == pytest.approx(steady_pressure_kpa(high) - steady_pressure_kpa(low), 0.02)
