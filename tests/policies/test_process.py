"""What only a whole `plantgate` process shows."""

import os
import subprocess
import sys

import pytest

from plantgate_policies.bundled import PUMP
from support.policies import SAMPLES


def plantgate(*arguments, **variables):
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH", "SYSTEMROOT")}
    command = [sys.executable, "-m", "plantgate", *map(str, arguments)]
    return subprocess.run(command, env=kept | variables, capture_output=True, check=False)


@pytest.mark.parametrize("variables", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
def test_running_a_network_leaves_no_device_id_in_the_home_folder(tmp_path, variables):
    home = dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA"], str(tmp_path))
    result = plantgate("policy", "act", SAMPLES / "ppo", SAMPLES / "ppo/expected.csv", **home, **variables)
    assert len(result.stdout.splitlines()) == 201
    assert list(tmp_path.iterdir()) == []


def test_redirected_output_is_utf8_whatever_the_code_page(tmp_path):
    report = plantgate("policy", "inspect", PUMP, "--out", tmp_path / "Δ.html", PYTHONIOENCODING="cp1252")
    assert report.returncode == 0, report.stderr
    assert "Δ.html" in report.stdout.decode()
    refusal = plantgate("policy", "inspect", tmp_path / "Δ", PYTHONIOENCODING="cp1252")
    assert "Δ: is not a policy folder" in refusal.stderr.decode()
