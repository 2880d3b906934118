"""Policies that misbehave, and policies swapped while the loop runs."""

import asyncio
import math
import threading
from itertools import pairwise

import pytest

from plantgate.core.conditions import Finding
from plantgate.core.records import EventKind, Mode, Verdict
from plantgate.runtime.gateway import RefusedError
from plantgate.runtime.inference import answer
from plantgate_policies.policy import Answer
from support.policies import copy_policy, edit_manifest
from support.rigs import gateway_on, running_rig, simulator
from support.sites import INTERVAL_S, pump_site, write_site
from support.waiting import eventually


def raising(questions):
    raise RuntimeError("no weights")


@pytest.mark.parametrize(
    ("ask", "condition"),
    [
        (raising, "policy_error"),
        (lambda questions: [], "policy_error"),
        (lambda questions: [Answer((), (math.nan,))], "policy_invalid"),
        (lambda questions: [Answer((), ("up",))], "policy_invalid"),
        (lambda questions: [None], "policy_invalid"),
        ("hang", "policy_timeout"),
    ],
)
async def test_a_bad_policy_holds_then_trips_and_stalls_nothing_else(tmp_path, ask, condition):
    def two_policies(site):
        copy_policy(tmp_path / "policies/other", interval_s=INTERVAL_S)
        site["loops"]["pump2"]["policy"] = "policies/other"
        site["plants"]["rig"]["policy_deadline_s"] = 0.5

    released = threading.Event()
    async with running_rig(tmp_path, two_policies, pumps=2) as rig:
        await asyncio.gather(rig.engage(Mode.ADVISORY), rig.engage(loop="pump2"))
        rig.gateway.loops["pump"].policy.ask = (lambda questions: released.wait(60)) if ask == "hang" else ask
        await eventually(lambda: rig.state().motion.decision_hold)
        await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
        assert (await rig.tripped()).condition == condition
        await eventually(lambda: abs(rig.view("pump2").latest.scan.inputs[0] - 30) < 0.1)
        assert rig.view("pump2").in_control
        assert rig.gateway.loops["pump"].tally.verdicts[Verdict.MOVE] == 0
    released.set()


def test_one_loops_data_fails_one_loop_of_those_that_share_a_policy():
    class Touchy:
        def ask(self, questions):
            return [Answer((), (1 / question,)) for question in questions]

    first, second, third = answer(Touchy(), [1, 0, 2])
    assert (first.actions, third.actions) == ((1,), (0.5,))
    assert second == Finding("policy_error", "ZeroDivisionError: division by zero")


@pytest.fixture
async def shelved(tmp_path):
    async with simulator() as sim:
        site_file = write_site(tmp_path, pump_site(sim.endpoint))
        copy_policy(tmp_path / "policies/greedy", interval_s=INTERVAL_S, selection="greedy")
        yield site_file, sim


async def test_a_challenger_is_shown_and_recorded_but_never_written(shelved):
    async with gateway_on(*shelved) as rig:
        assert rig.gateway.policy_folders.names(rig.view().latest.setup.spec) == ["greedy", "pump"]
        await rig.gateway.set_challenger("pump", "greedy", "eve")
        await rig.engage()
        await eventually(lambda: rig.gateway.loops["pump"].tally.verdicts[Verdict.MOVE] >= 3)
    moves = [d.facts for d in rig.decisions() if d.facts.verdict == Verdict.MOVE]
    assert any(record.challenger.actions != record.proposal.actions for record in moves)
    for record in moves:
        assert record.proposed[0] == record.readbacks[0] + record.proposal.actions[0]


async def test_a_policy_is_swapped_and_rolled_back_with_no_new_engagement_and_the_choice_is_kept(shelved):
    async with gateway_on(*shelved) as rig:
        await rig.engage(Mode.ADVISORY)
        offered = await eventually(lambda: rig.state().recommendation)
        writes, own = len(rig.setpoint_writes()), rig.view().latest.policy.digest
        await rig.gateway.set_challenger("pump", "greedy", "eve")
        await rig.gateway.activate("pump", "greedy", "eve")
        greedy = rig.view().latest.setup.policy_digest
        assert (greedy != own, rig.view().challenger, rig.view().in_control) == (True, None, True)
        assert (len(rig.setpoint_writes()), rig.sim.handshake.grants) == (writes, 1)
        with pytest.raises(RefusedError, match="no longer open"):
            await rig.gateway.approve(offered.id, "ada")
    async with gateway_on(*shelved) as rig:
        assert rig.view().latest.policy.digest == greedy
        await rig.gateway.roll_back("pump", "eve")
        assert rig.view().latest.policy.digest == own
    assert [(e.subject, e.who) for e in rig.events() if e.kind == EventKind.POLICY] == [(greedy, "eve"), (own, "eve")]


async def test_a_candidate_that_fails_its_checks_changes_nothing(shelved, tmp_path):
    copy_policy(tmp_path / "policies/slow", interval_s=60)
    (copy_policy(tmp_path / "policies/torn", interval_s=INTERVAL_S) / "policy.toml").write_text("kind = ")
    async with gateway_on(*shelved) as rig:
        kept = rig.view().kept
        for folder, why in (("slow", "made for 60 s"), ("torn", "not valid TOML"), ("../policies/greedy", "no policy")):
            for change in (rig.gateway.activate, rig.gateway.set_challenger):
                with pytest.raises(RefusedError, match=why):
                    await change("pump", folder, "eve")
        with pytest.raises(RefusedError, match="no other policy"):
            await rig.gateway.roll_back("pump", "eve")
        await rig.gateway.set_challenger("pump", "greedy", "eve")
        edit_manifest(tmp_path / "policies/greedy", "^selection = .*", 'selection = "interpolated"')
        with pytest.raises(RefusedError, match="changed after"):
            await rig.gateway.activate("pump", "greedy", "eve")
        assert (rig.view().kept.policy, rig.view().latest.setup.policy) == (kept.policy, "pump")


async def test_an_activated_policy_that_changed_on_disk_is_not_run_and_the_loop_starts_tripped(shelved, tmp_path):
    async with gateway_on(*shelved) as rig:
        await rig.gateway.activate("pump", "greedy", "eve")
    edit_manifest(tmp_path / "policies/greedy", "^selection = .*", 'selection = "interpolated"')
    async with gateway_on(*shelved) as rig:
        assert rig.view().latest.setup.policy == "pump"
        assert "greedy no longer loads" in rig.state().trip.message
        assert rig.gateway.loops["pump"].tally.trips == {"policy_error": 1}
    by_the_start = [(e.kind, e.subject) for e in rig.events() if e.kind in ("trip", "policy") and not e.who]
    assert by_the_start == [("trip", "policy_error"), ("policy", rig.view().latest.policy.digest)]


async def test_of_two_policies_asked_for_at_once_the_later_stands_though_it_loads_sooner(shelved, monkeypatch):
    async with gateway_on(*shelved) as rig:
        load, slow = rig.gateway.policy_folders.load, threading.Event()
        monkeypatch.setattr(
            rig.gateway.policy_folders, "load", lambda *args: (args[2] == "pump" or slow.wait()) and load(*args)
        )
        both = asyncio.gather(*(rig.gateway.activate("pump", folder, "eve") for folder in ("greedy", "pump")))
        await rig.scans(5)
        slow.set()
        await both
        assert rig.view().latest.setup.policy == "pump"


async def test_naming_another_policy_in_the_site_file_overrides_the_kept_choice(shelved, tmp_path):
    site_file, sim = shelved
    async with gateway_on(site_file, sim) as rig:
        await rig.gateway.activate("pump", "greedy", "eve")
    copy_policy(tmp_path / "policies/third", interval_s=INTERVAL_S)
    site_file.write_text(site_file.read_text().replace("policies/pump", "policies/third"))
    async with gateway_on(site_file, sim) as rig:
        assert (rig.view().latest.setup.policy, rig.state().trip) == ("third", None)


async def test_rolling_back_refuses_a_folder_that_is_no_longer_what_ran(shelved, tmp_path):
    async with gateway_on(*shelved) as rig:
        await rig.gateway.activate("pump", "greedy", "eve")
        edit_manifest(tmp_path / "policies/pump", "^format = 1", "format = 1  # edited")
        with pytest.raises(RefusedError, match="changed since it last ran"):
            await rig.gateway.roll_back("pump", "eve")
        assert rig.view().latest.setup.policy == "greedy"


async def test_history_goes_on_while_the_dcs_is_slow_to_grant(tmp_path):
    async with simulator() as sim:
        site_file = write_site(tmp_path, pump_site(sim.endpoint, interval_s=0.5))
        edit_manifest(tmp_path / "policies/pump", '^name = "pressure"', 'name = "pressure"\nlag = 1')
        edit_manifest(tmp_path / "policies/pump", "^known_answers = .*", "")
        async with gateway_on(site_file, sim) as rig:
            await eventually(lambda: rig.view().decided and rig.view().decided.decision.verdict is Verdict.SHADOW)
            sim.set_permit(False)
            await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
            await rig.scans(30)
            history, sampled = rig.gateway.loops["pump"].lineup["policy"].history, set()
            rig.gateway.listen(lambda views: sampled.add(history._sampled_at))
            await rig.scans(1)
            sim.set_permit(True)
            await eventually(lambda: rig.view().decided.state.mode is Mode.AUTO)
            assert rig.view().decided.decision.verdict is Verdict.MOVE
            assert min(later - earlier for earlier, later in pairwise(sorted(sampled))) > 0.49


async def test_a_challenger_that_gives_setpoints_is_read_beside_a_policy_that_gives_moves(shelved, tmp_path):
    edit_manifest(tmp_path / "policies/greedy", "^values = .*", "values = { start = 30, stop = 50, step = 1 }")
    edit_manifest(tmp_path / "policies/greedy", '^type = "delta"', 'type = "absolute"')
    async with gateway_on(*shelved) as rig:
        await rig.gateway.set_challenger("pump", "greedy", "eve")
        proposal = await eventually(lambda: rig.view().decided and rig.view().decided.challenger)
        assert (rig.view().decided.scan.outputs[0].readback, proposal.actions) == (40, (10,))
