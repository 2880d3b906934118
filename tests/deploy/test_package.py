"""The wheel, the locks, and what the command needs of its machine."""

import ast
import os
import signal
import subprocess
import sys
import tomllib

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from plantgate import __version__
from support.machine import ROOT
from support.processes import plantgate, started
from support.waiting import wait_until
from support.wheel import unpack_wheel

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PACKAGES = [ROOT / folder for folder in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
HEAVY = {"asyncua", "cryptography", "duckdb", "fastapi", "numpy", "onnxruntime", "scipy", "uvicorn"}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return unpack_wheel(tmp_path_factory.mktemp("wheel"))


def test_the_wheel_holds_every_file_of_its_packages(unpacked):
    """The build leaves out whatever .gitignore names."""
    held = {path.relative_to(unpacked).as_posix() for path in unpacked.rglob("*")}
    files = [(package, path) for package in PACKAGES for path in package.rglob("*") if path.is_file()]
    wanted = {path.relative_to(package.parent).as_posix() for package, path in files if path.suffix != ".pyc"}
    assert wanted - held == set()
    assert held >= {
        "plantgate_policies/bundled/pump/q.txt",
        "plantgate/demo/examples/pump/site.toml",
        "plantgate/web/console/index.html",
        "plantgate/charts/vendor/uplot-1.6.32/LICENSE",
    }


def test_init_and_demo_run_from_the_wheel_outside_the_checkout(unpacked, tmp_path):
    env = os.environ | {"PYTHONPATH": str(unpacked)}
    where = [sys.executable, "-c", "import plantgate; print(plantgate.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, env=env, text=True).startswith(str(unpacked))
    assert plantgate("init", "site", cwd=tmp_path, env=env).returncode == 0
    assert (tmp_path / "site/policies/pump/q.txt").is_file()

    with started(tmp_path / "demo.log", "demo", "--port", 0, cwd=tmp_path, env=env) as demo:
        address = demo.says(r"http://127\.0\.0\.1:\d+")[0]
        with httpx.Client(base_url=address, timeout=30, trust_env=False, follow_redirects=True) as client:
            wait_until(lambda: client.get("/readyz").is_success, "the demo to be ready")
            assert "<title>" in client.get("/").text
        assert demo.end(signal.SIGTERM) == 0


def test_help_imports_nothing_heavy():
    done = plantgate("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--install-completion" in done.stdout
    assert "typer" in imported
    assert imported & HEAVY == set()


def test_version():
    assert plantgate("--version").stdout == f"plantgate {__version__}\n"


def pins(lock):
    lines = (ROOT / "requirements" / f"{lock}.txt").read_text(encoding="utf-8").splitlines()
    return {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in map(Requirement, lines)}


@pytest.mark.parametrize(("lock", "extras"), [("runtime", []), ("image", ["onnx"]), ("dev", ["onnx", "gym"])])
def test_each_lock_meets_pyproject_with_the_versions_that_are_tested(lock, extras):
    project, pinned = PROJECT["project"], pins(lock)
    wanted = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    for need in map(Requirement, wanted):
        version = pinned.get(canonicalize_name(need.name))
        assert version, f"{need} is not pinned: run `make lock`"
        assert version in need.specifier, f"{need} is pinned at {version}: run `make lock`"
    assert pinned.items() <= pins("dev").items()


def test_no_call_that_windows_event_loop_lacks():
    """`make lint` finds POSIX-only modules and names, by type-checking for Windows. These pass that, and then raise."""
    lacking = {"add_signal_handler", "add_reader", "add_writer", "create_unix_server", "create_unix_connection"}
    calls = [
        f"{path}:{node.lineno}"
        for package in PACKAGES
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr in lacking
    ]
    assert calls == []
