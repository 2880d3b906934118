"""The benchmarks take too long to run here, but must keep up with the code."""

import importlib
import sys
from itertools import takewhile
from unittest.mock import Mock

import pytest
import typer

from plantgate.cli.main import app
from plantgate.web.app import create_app
from plantgate.web.demo import Demo
from support.machine import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

FILES = sorted(file.relative_to(ROOT).with_suffix("") for file in (ROOT / "benchmarks").rglob("*.py"))


@pytest.fixture(autouse=True)
def as_when_run(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT), str(ROOT / "benchmarks"), *sys.path])


@pytest.mark.parametrize("module", [".".join(file.parts) for file in FILES if file.name != "peers"])
def test_it_imports(module):
    """All but the one that needs torch."""
    assert importlib.import_module(module).__name__ == module


def commands_of(command, words=()):
    below = getattr(command, "commands", {})
    if words and (not below or command.invoke_without_command):
        yield words
    for name, each in below.items():
        yield from commands_of(each, (*words, name))


def test_every_command_is_timed():
    from benchmarks.usage.commands import COMMANDS

    named = [tuple(takewhile(lambda word: word[0] != "-", command.line.split())) for command in COMMANDS]
    known = set(commands_of(typer.main.get_command(app)))
    timed = {words[:2] if words[:2] in known else words[:1] for words in named if words}
    assert timed == known


def test_every_route_is_timed(monkeypatch):
    from benchmarks.usage.routes import ROUTES

    served = set()

    def include(_, router, prefix="", **__):
        served.update(f"{method} {prefix}{route.path}" for route in router.routes for method in route.methods)

    monkeypatch.setattr("fastapi.FastAPI.include_router", include)
    create_app(Mock(), Demo(None, "", None))
    assert {route.line.partition("?")[0] for route in ROUTES} == served
