"""Networks and policies with a history, on the simulated pump over OPC UA."""

import asyncio
from itertools import dropwhile

import numpy as np
import pytest

from plantgate.core.conditions import Condition
from plantgate.core.records import Mode, Verdict
from plantgate_policies.loading import load_policy
from plantgate_policies.saving import save_policy
from support.policies import ERROR, SAMPLES, SPEED, copy_policy, document
from support.rigs import running_rig
from support.sites import INTERVAL_S
from support.waiting import eventually

TARGETS_KPA = {"pump": 5, "pump2": 20, "pump3": 38}
ANSWERED = (Verdict.SHADOW, Verdict.MOVE, Verdict.STAY)


def answered(rig, loop="pump"):
    return [stored.facts for stored in rig.decisions(loop) if stored.facts.verdict in ANSWERED]


async def decided(rig, count, loop="pump"):
    """Wait for this many more decisions at which the policy had an action."""
    tally = rig.gateway.loops[loop].tally.verdicts
    until = sum(tally[verdict] for verdict in ANSWERED) + count
    await eventually(lambda: sum(tally[verdict] for verdict in ANSWERED) >= until, f"{count} decisions of {loop}")


async def test_the_ppo_sample_holds_the_pump_within_a_fifth_of_a_kpa(tmp_path):
    def targets(site):
        for name, target in TARGETS_KPA.items():
            site["loops"][name]["inputs"]["target"]["initial"] = target

    async def settle(rig, name):
        await rig.engage(loop=name)
        await eventually(lambda: abs(rig.view(name).latest.scan.inputs[0] - TARGETS_KPA[name]) < 0.2)
        await decided(rig, 3, name)
        assert rig.view(name).in_control

    copy_policy(tmp_path / "policies/pump", SAMPLES / "ppo", interval_s=INTERVAL_S)
    async with running_rig(tmp_path, targets, pumps=len(TARGETS_KPA)) as rig:
        await asyncio.gather(*(settle(rig, name) for name in TARGETS_KPA))
    for name, target in TARGETS_KPA.items():
        pressures = [record.inputs[0] for record in answered(rig, name)]
        assert abs(pressures[0] - target) > 1
        assert pressures[-3:] == pytest.approx([target] * 3, abs=0.2)


async def test_a_recurrent_policy_carries_its_state_and_starts_afresh_on_engaging(tmp_path):
    policy = load_policy(copy_policy(tmp_path / "policies/pump", SAMPLES / "lstm", interval_s=INTERVAL_S))
    async with running_rig(tmp_path) as rig:
        await decided(rig, 2)
        await rig.engage()
        await decided(rig, 2)
    records = answered(rig)
    engaged = list(dropwhile(lambda record: record.verdict == Verdict.SHADOW, records))

    def from_fresh(run):
        return [answer.actions[0] for answer in policy.act(np.array([r.proposal.observations for r in run]))]

    proposed = [record.proposal.actions[0] for record in engaged]
    assert proposed == pytest.approx(from_fresh(engaged))
    assert proposed[0] != pytest.approx(from_fresh(records)[-len(engaged)])
    assert proposed[1] != pytest.approx(from_fresh(engaged[1:])[0])


async def test_a_policy_with_a_history_holds_until_it_is_full(tmp_path):
    stacked = [ERROR, ERROR | {"name": "error_before", "lag": 2}]
    async with running_rig(tmp_path) as rig:
        keys = document("linear", stacked, [SPEED], gain=[[0.2, 0.1]], interval_s=INTERVAL_S)
        save_policy(tmp_path / "policies/stacked", keys)
        await rig.engage()
        await rig.gateway.activate("pump", "stacked", "eve")
        await decided(rig, 1)
        digest = rig.view().latest.policy.digest
    records = [stored.facts for stored in rig.decisions() if stored.setup.policy_digest == digest]
    first, second, third, *_ = (r for r in records if r.proposal and r.verdict != Verdict.NONE)
    for record in (first, second):
        assert record.mode == Mode.AUTO
        assert record.proposal.hold.condition == Condition.HISTORY_SHORT
        assert record.verdict == Verdict.HOLD
    assert first.readbacks[0] == third.readbacks[0]
    assert third.verdict == Verdict.MOVE
    assert third.proposal.observations == (third.inputs[0] - 30, first.inputs[0] - 30)
