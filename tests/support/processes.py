"""The real `plantgate` command, as a process."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from support.waiting import wait_until

COMMAND = [sys.executable, "-m", "plantgate"]


def plantgate(*arguments, timeout=120, **options):
    """Run one command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)


class Process:
    def __init__(self, popen, log):
        self.popen, self._log = popen, log

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def says(self, pattern):
        """Wait for the pattern in its output, and return the match."""

        def found():
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, f"it ended without saying {pattern}:\n{self.output}"
            return match

        return wait_until(found, pattern, within_s=60)

    def end(self, signal_number):
        """Send the signal, and return the exit code."""
        self.popen.send_signal(signal_number)
        return self.popen.wait(30)


@contextmanager
def started(log, *arguments, env=None, **options):
    """A command left running, with its output in the file `log`. It is killed on the way out."""
    log = Path(log)
    with log.open("wb") as output:
        popen = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"} | (env or {}),
            **options,
        )
    try:
        yield Process(popen, log)
    finally:
        popen.kill()
        popen.wait()


def add_token(site_file, name="ada", role="engineer"):
    done = plantgate("token", "add", site_file, name, "--role", role)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@contextmanager
def gateway_process(site_file, token, *, ready=True, **options):
    """`plantgate run`, and an HTTP client for it that carries the token."""
    with started(Path(site_file).with_suffix(".log"), "run", site_file, **options) as process:
        address = process.says(r"at (https?://[^\s\"]+)")[1]
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=address, headers=headers, timeout=30, trust_env=False) as api:
            if ready:
                wait_until(lambda: api.get("/readyz").status_code == 200, "the gateway to be ready")
            yield process, api
