"""Each command as a process, from its start to its end."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

PASSWORD = "correct horse battery"
_LISTENING = r"opc\.tcp://127\.0\.0\.1:(\d+)"


class Command(NamedTuple):
    line: str  # {e} is empty for the small input and "0" for the large one. inputs.py makes the files.
    sized: bool = True
    until: str = ""  # a server is stopped once it has said this
    exits: tuple[int, ...] = (0,)


_TABLE = (
    "--interval-s 5 --observation 'error input=pressure minus=target unit=kPa grid=-20:20:0.2'"
    " --observation 'pressure input=pressure unit=kPa grid=1:10{e}:1'"
    " --action 'speed unit=Hz type=delta values=-10:10:1'"
)
# An entry may use what one above it has made.
COMMANDS = [
    Command("--help", sized=False),
    Command("init new", sized=False),
    Command("schema", sized=False),
    Command("demo --port 0", sized=False, until="is in shadow"),
    Command("check fleet --offline"),
    Command("token add fleet ada --role viewer"),
    Command("token list fleet"),
    Command("token revoke fleet ada"),
    Command("user add fleet ada --role viewer"),
    Command("user list fleet"),
    Command("user passwd fleet ada"),
    Command("user remove fleet ada"),
    Command("untie fleet"),
    Command("cert make fleet/site.toml"),
    Command("cert trust-ca authority.pem fleet/site.toml"),
    Command("cert show opc.tcp://127.0.0.1:{secure}"),
    Command("cert trust opc.tcp://127.0.0.1:{secure} --fingerprint {fingerprint}"),
    Command("cert distrust opc.tcp://127.0.0.1:{secure}"),
    Command("sim --port 0 --pumps 10{e}", until=_LISTENING),
    Command("sim steps column", sized=False),
    Command("check served"),
    Command("browse served/site.toml"),
    Command("run served", until="serving"),
    Command("drill served pump --yes"),
    Command("sim fault bad-sensor --off --port {port}"),
    Command("sim permit --port {port}"),
    Command("sim remote --port {port}"),
    Command("sim gain 1 --port {port}"),
    Command("sim set inflow 60 --port {level}", sized=False),
    Command("replay fleet"),
    Command("replay fleet --loop pump --policy fleet/policies/greedy"),
    Command("report fleet --since 30d"),
    Command("benefit fleet --loop pump"),
    Command("export fleet --loop pump --out pump.csv"),
    Command("export fleet --out all.csv"),
    Command("export fleet --out all.parquet"),
    Command("export fleet --events --out events.csv"),
    Command("backup fleet backup"),
    Command("identify fleet --loop pump --out pump.toml"),
    Command("identify history.csv --setpoints steam,reflux --loads feed --measurements top,bottom --out column.toml"),
    Command("policy lqr column.toml --out lqr"),
    Command(f"policy import table.txt --out table {_TABLE}"),
    Command("policy inspect table"),
    Command("policy act fleet/policies/pump observations.csv"),
    Command("policy refine fleet pump --out refined", exits=(0, 1)),
    Command("policy train --recipe pump --steps 20000{e} --out recipe"),
    Command("policy tune --site level --plant level --out pi"),
    Command("policy train --site level --plant level --out learned", exits=(0, 1)),
    Command("policy evaluate fleet/policies/pump --seeds 2{e}"),
    Command("policy evaluate pi --site level --plant level", exits=(0, 1)),
]


@contextmanager
def started(line, folder):
    with tempfile.NamedTemporaryFile() as log:
        command = [sys.executable, "-m", "plantgate", *shlex.split(line)]
        environment = os.environ | {"PYTHONUNBUFFERED": "1"} if "--port 0" in line else None
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=folder, env=environment)
        child.stdin.write(f"{PASSWORD}\n".encode())
        child.stdin.close()
        try:
            yield child, Path(log.name)
        finally:
            child.terminate()
            child.wait()


def said(child, log, pattern):
    deadline = time.monotonic() + 300
    while not (match := re.search(pattern, log.read_text(errors="replace"))):
        if child.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"{shlex.join(child.args[3:])} never said {pattern}: {log.read_text(errors='replace')[-2000:]}")
        time.sleep(0.05)
    return match


def measure(command, folder):
    """Seconds of CPU, with those of its children, and the peak memory in MB."""
    with started(command.line, folder) as (child, log):
        if command.until:
            said(child, log, command.until)
            child.send_signal(signal.SIGTERM)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in command.exits or b"Traceback" in log.read_bytes():
            sys.exit(f"{command.line} failed: {log.read_text(errors='replace')[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


class Blanks(dict):
    """What an entry has in braces. A simulator starts when an entry first needs it."""

    def __init__(self, folder, scale, stack):
        super().__init__(e=str(scale)[1:])
        self._folder, self._stack = folder, stack

    def __missing__(self, key):
        if key == "fingerprint":
            with started("cert show opc.tcp://127.0.0.1:{secure}".format_map(self), self._folder) as shown:
                shown[0].wait()
                return re.findall(r"SHA-256\W+([0-9A-Fa-f: ]{64,})", shown[1].read_text())[-1].replace(" ", "")
        options = {"port": "--pumps 10{e}", "secure": "--pumps 10{e} --secure keys", "level": "--plant level"}[key]
        server = self._stack.enter_context(started(f"sim --port 0 {options}".format_map(self), self._folder))
        return self.setdefault(key, said(*server, _LISTENING)[1])


def time_commands(inputs, scale, words):
    figures = {}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = shutil.copytree(inputs, Path(scratch, "inputs"))
        blanks, served = Blanks(folder, scale, stack), folder / "served/site.toml"
        for command in COMMANDS:
            if any(word in command.line for word in words) and (command.sized or scale == 1):
                if "served" in command.line:
                    served.write_text(served.read_text().replace("PORT", blanks["port"]))
                cpu_s, peak_mb = measure(command._replace(line=command.line.format_map(blanks)), folder)
                figures[command.line] = f"{cpu_s:6.2f} {peak_mb:4.0f} MB"
    return figures
