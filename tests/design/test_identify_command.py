import itertools
import tomllib

import numpy as np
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
from support.models import model, output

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
    assert made.inputs == bundled_model.inputs
    assert step_responses(made, 50) == pytest.approx(step_responses(bundled_model, 50), abs=1e-4)
    bounds = {"outputs": {name: {"range", "noise", "gain_error", "max_offset"} for name in made.outputs}}
    assert made.model_dump(include=bounds) == bundled_model.model_dump(include=bounds)


def test_the_bundled_pump_model_is_what_its_command_makes_and_is_not_overwritten(folder):
    assert "speed is covered from 15 to 60 Hz" in run(PUMP)
    assert_same_model(load_model(folder / "model.toml"), load_model(EXAMPLES / "pump-model.toml"))
    assert "Held-out errors" in (folder / "model.html").read_text(encoding="utf-8")

    (folder / "model.toml").write_text("# tuned by the plant")
    with pytest.raises(ProblemError, match="already exists"):
        run(PUMP)
    assert (folder / "model.toml").read_text() == "# tuned by the plant"
    run(f"{PUMP} --force --unit pressure=mbar")
    assert load_model(folder / "model.toml").outputs["pressure"].unit == "mbar"


def test_the_tanks_example_is_what_the_commands_in_its_site_file_make(folder):
    for line in (EXAMPLES / "tanks/site.toml").read_text(encoding="utf-8").splitlines():
        if line.startswith("#   plantgate "):
            command, _, file = line.removeprefix("#   plantgate ").partition(" > ")
            printed = run(command)
            if file:
                (folder / file).write_text(printed)
    assert_same_model(load_model(folder / "model.toml"), load_model(EXAMPLES / "tanks/model.toml"))
    made, shipped = (load_policy(path / "policy").manifest for path in (folder, EXAMPLES / "tanks"))
    assert made.observations == shipped.observations
    assert np.array(made.gain) == pytest.approx(np.array(shipped.gain), abs=1e-4)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--outputs speed", "cannot be in both"),
        ("--inputs speed", "repeated"),
        ("--unit flow=l/s", "flow is not in the model"),
        ("--period-s nan", "above 0"),
    ],
)
def test_a_wrong_option_is_explained(extra, message):
    assert message in run(f"{PUMP} {extra}", code=2)


def test_any_name_and_unit_survive_the_model_file():
    odd = model({'PT "1".PV': output({"P101.SP": 1e-7}, {'PT "1".PV': [0.5]}, unit="°C\\\n")})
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
        ("simulated", "Give --outputs"),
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
