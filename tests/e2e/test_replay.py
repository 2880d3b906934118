"""A real gateway's journal, through faults, approvals, a kill and a policy swap."""

import asyncio
import signal

from plantgate.core.records import Verdict
from plantgate.storage.accounts.store import AccountStore
from support.journals import records, sql
from support.policies import copy_policy
from support.processes import gateway_process, plantgate
from support.rigs import simulator
from support.sites import INTERVAL_S, pump_site, write_site
from support.waiting import wait_until

LOOP = "/api/v1/loops/pump"


def operate(site_file, sim):
    state = site_file.parent / "state"
    token = AccountStore(state).add_token("ada", "engineer")

    def send(method, path, **body):
        reply = api.request(method, LOOP + path, json=body or None)
        assert reply.is_success, reply.text

    def moves_after(target):
        before = len(records(state))
        send("PUT", "/inputs/target", value=target)
        wait_until(lambda: sum(d.facts.verdict == Verdict.MOVE for d in records(state)[before:]) >= 2, "moves")

    def approve():
        offered = api.get(LOOP).json()["recommendation"]
        return offered and api.post(f"/api/v1/recommendations/{offered['id']}/approve").is_success

    def auto():
        wait_until(lambda: api.put(f"{LOOP}/mode", json={"mode": "auto"}).is_success, "auto to be allowed")

    with gateway_process(site_file, token) as (process, api):
        send("PUT", "/mode", mode="advisory")
        wait_until(approve, "an approval")
        for fault in ("nan-sensor", "write-refused"):
            auto()
            moves_after(12)
            sim.set_fault(fault)
            send("PUT", "/inputs/target", value=35)
            wait_until(lambda: api.get(LOOP).json()["trip"], "a trip")
            sim.clear_fault(fault)
            send("POST", "/acknowledge")
        auto()
        send("PUT", "/policy", policy="greedy")
        moves_after(36)
        process.end(signal.SIGKILL)

    with gateway_process(site_file, token) as (process, api):
        auto()
        moves_after(10)
        return plantgate("replay", site_file)


async def test_it_replays_beside_the_live_gateway_and_one_altered_record_is_found(tmp_path):
    async with simulator(noise=True, watchdog_s=3) as sim:
        copy_policy(tmp_path / "policies/greedy", interval_s=INTERVAL_S, selection="greedy")
        site_file = write_site(tmp_path, pump_site(sim.endpoint))
        done = await asyncio.to_thread(operate, site_file, sim)
    stored = records(tmp_path / "state")
    assert done.returncode == 0, done.stdout + done.stderr
    count, words = done.stdout.splitlines()[-1].split(maxsplit=1)
    assert (20 < int(count) <= len(stored), words) == (True, "decisions replayed, no difference")
    assert {record.setup.policy for record in stored} == {"pump", "greedy"}

    approved = next(record.id for record in stored if record.facts.verdict == Verdict.APPROVED)
    sql(tmp_path / "state", "UPDATE decisions SET at = at + 1 WHERE id = ?", approved)
    done = plantgate("replay", site_file)
    assert done.returncode == 1
    assert f"First difference. Decision {approved}," in done.stdout
    assert done.stdout.splitlines()[-1].endswith(" decisions replayed, 1 difference")
