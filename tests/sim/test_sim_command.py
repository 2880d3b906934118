import subprocess
import sys

import pytest
from typer.testing import CliRunner

from plantgate.cli.sim import commands
from plantgate_common.problems import ProblemError
from support.machine import free_port


def sim(*arguments):
    result = CliRunner().invoke(commands, ["sim", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_simulator_serves_takes_switches_and_ends_cleanly(tmp_path):
    password = tmp_path / "password.txt"
    password.write_bytes(b"\xef\xbb\xbfsecret\r\n")
    secure = ["--secure", tmp_path / "pki"]
    command = [sys.executable, "-m", "plantgate", "sim", "--port", "0", "--pumps", "2", *secure]
    command += ["--user", "apc", "--password-file", password]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            _, _, port = process.stdout.readline().strip().partition("opc.tcp://127.0.0.1:")
            place = ["--port", port, *secure]
            sim("fault", "Bad-Sensor", "--unit", "p102", *place)
            sim("permit", "--off", *place)
            sim("gain", 0.5, *place)
            with pytest.raises(ProblemError, match="Check the name of the unit"):
                sim("fault", "bad-sensor", "--unit", "P103", *place)
        finally:
            process.terminate()
            _, log = process.communicate(timeout=30)
    assert process.returncode == 0
    for line in ("Sim.P102.Fault.bad-sensor = True: Good", "Sim.Permit = False: Good", "Sim.Gain = 0.5: Good"):
        assert line in log
    assert "Traceback" not in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gain", 0], "the gain cannot be 0. Give a number from 0.01 to 10."),
        (["--user", "apc"], "Add --secure FOLDER"),
        (["--secure", "pki", "--user", "apc"], "Set PLANTGATE_SIM_PASSWORD"),
        (["--port", 0, "fault", "bad-sensor"], "--port has no effect before `fault`"),
    ],
)
def test_wrong_flags_get_a_remedy(arguments, message, monkeypatch):
    monkeypatch.delenv("PLANTGATE_SIM_PASSWORD", raising=False)
    with pytest.raises(ProblemError, match=message):
        sim(*arguments, "--port", free_port())


def test_a_switch_with_no_simulator_says_so():
    with pytest.raises(ProblemError, match="no simulator answers"):
        sim("permit", "--port", free_port())
