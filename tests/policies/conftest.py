import pytest
from typer.testing import CliRunner

from plantgate.cli.main import policy_app


@pytest.fixture
def policy_command(tmp_path, monkeypatch):
    """Runs `plantgate policy ...` in this process, in an empty folder. A refusal is raised as ProblemError."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = CliRunner().invoke(policy_app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run
