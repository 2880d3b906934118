"""Ports and outside programs."""

import shutil
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BEYOND_LOOPBACK = "127.1"  # to a site file. The system reads it as 127.0.0.1, so a test listens on no network


def free_port():
    """For a server that must be named before it starts, or restart in place. Otherwise bind port 0."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def require_program(*names):
    """The path of the first of these programs on PATH. Skips the test if there is none."""
    for name in names:
        if path := shutil.which(name):
            return path
    pytest.skip(f"needs {names[0]} on PATH")
