"""A release with other logic verifies, reads and carries on from this one's journal."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest

from support.journals import World, eventful_run, records, timed_site
from support.machine import ROOT

LATER_RELEASE = """
import asyncio, sys
from pathlib import Path
from support.journals import World, bench_on, command

async def restart():
    async with bench_on(site, World(1.9e9)) as bench:
        print(bench.state.trip.message)

site = Path(sys.argv[1])
asyncio.run(restart())
for words in (["report", "--since", "2001-01-01", "--out", site.with_name("report.html")], ["export"]):
    assert command(*words, site).exit_code == 0
done = command("replay", site, "--policy", site.parent / "policies/greedy")
print(done.stdout)
sys.exit(done.exit_code)
"""


@pytest.mark.parametrize(
    ("old", "new", "trip"),
    [
        ("_DRIFT_SHARE = ", "_DRIFT_SHARE = 1e-9 * ", "A value is not Good: "),
        ("recommendation_ttl_s", "answer_within_s", "A value is not Good: "),
        ('"bad_status"', '"not_good"', "An earlier release of plantgate tripped the loop: A value is not Good: "),
    ],
    ids=["a constant", "a site key", "a latched condition"],
)
def test_a_change_to_the_logic_is_no_difference_and_no_crash(tmp_path, old, new, trip):
    site = timed_site(tmp_path)
    decided = sum(not each.facts.readings_only for each in records(asyncio.run(eventful_run(site, World(1.8e9)))))
    later = shutil.copytree(ROOT / "gateway/plantgate", tmp_path / "later/plantgate")
    changed = [file for file in (*later.rglob("*.py"), site) if old in file.read_text(encoding="utf-8")]
    assert any(file.is_relative_to(later) for file in changed)
    for file in changed:
        file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")

    path = os.pathsep.join([str(later.parent), str(ROOT / "tests"), *sys.path])
    command = [sys.executable, "-c", LATER_RELEASE, site]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith(f"{trip}pressure reads BadSensorFailure.")
    assert f"with {decided} decisions that other logic made" in done.stdout
    assert "would have acted differently" in done.stdout
