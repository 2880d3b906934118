"""Stops, approvals and journal failures at the worst moment."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.limits import moves
from plantgate.core.records import Decision, EventKind, Mode, Verdict, Written
from plantgate.runtime.gateway import RefusedError
from plantgate.runtime.ports import JournalError
from plantgate.service import evidence
from support.journals import World, bench_on, timed_site
from support.rigs import gateway_on, running_rig
from support.sites import pump_site, write_site
from support.waiting import eventually


def pause_commit_of(rig, verdict):
    """Hold the scan inside its journal commit, the first time that it carries this verdict."""
    journal, reached, go_on = rig.gateway.journal, asyncio.Event(), asyncio.Event()
    commit = journal.commit

    async def slow_commit(entries, within_s):
        await commit(entries, within_s)
        if not reached.is_set() and any(entry.record and entry.record.decision.verdict is verdict for entry in entries):
            reached.set()
            await go_on.wait()

    journal.commit = slow_commit
    return reached, go_on


async def recommendation(rig):
    await rig.engage(Mode.ADVISORY)
    return await eventually(lambda: rig.state().recommendation)


@pytest.mark.parametrize("lower_to", [None, Mode.SHADOW, Mode.ADVISORY])
async def test_a_stop_during_a_journal_commit_lets_no_setpoint_out(tmp_path, lower_to):
    async with running_rig(tmp_path) as rig:
        reached, go_on = pause_commit_of(rig, Verdict.MOVE)
        await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
        await reached.wait()
        before = len(rig.setpoint_writes())
        stop = rig.gateway.set_mode("pump", lower_to, "bo") if lower_to else rig.gateway.stop_all("bo")
        stopping = asyncio.create_task(stop)
        await eventually(lambda: rig.gateway.loops["pump"].inbox)
        go_on.set()
        await stopping
        await rig.scans(8)
        assert (rig.state().mode, rig.state().trip) == (lower_to or Mode.SHADOW, None)
    assert len(rig.setpoint_writes()) == before
    assert [d.written for d in rig.decisions() if d.facts.verdict == Verdict.MOVE] == [Written.WITHHELD]


async def test_an_approval_overtaken_by_a_stop_says_that_nothing_was_written(tmp_path):
    async with running_rig(tmp_path) as rig:
        offered = await recommendation(rig)
        reached, go_on = pause_commit_of(rig, Verdict.APPROVED)
        approving = asyncio.create_task(rig.gateway.approve(offered.id, "ada"))
        await reached.wait()
        stopping = asyncio.create_task(rig.gateway.stop_all("bo"))
        await eventually(lambda: rig.gateway.loops["pump"].inbox)
        go_on.set()
        with pytest.raises(RefusedError, match="Nothing was written: the mode was lowered first"):
            await approving
        await stopping
    assert offered.values[0] not in [write.value for write in rig.setpoint_writes()]


async def test_a_scan_older_than_half_the_watchdog_writes_nothing(tmp_path):
    async with running_rig(tmp_path, lambda site: site["loops"]["pump"]["handshake"].update(watchdog_s=2)) as rig:
        reached, go_on = pause_commit_of(rig, Verdict.MOVE)
        await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
        await reached.wait()
        beat = rig.sim.read("DCS.Heartbeat")
        await eventually(lambda: rig.sim.read("DCS.Heartbeat") - beat > 55, "the DCS to scan for over a second")
        count, scans = rig.sim.write_count, []
        rig.gateway.listen(lambda views: scans.append(rig.sim.write_count))
        go_on.set()
        await rig.scans(3)
        assert scans[0] == count
        assert rig.gateway.scanners["rig"].tally.missed_scans >= 15
    assert next(d.written for d in rig.decisions() if d.facts.verdict == Verdict.MOVE) == Written.LATE


async def test_of_fifty_concurrent_approvals_one_writes(tmp_path):
    async with running_rig(tmp_path) as rig:
        offered = await recommendation(rig)
        before = len(rig.setpoint_writes())
        approvals = [rig.gateway.approve(offered.id, f"op{number}") for number in range(50)]
        results = await asyncio.gather(*approvals, return_exceptions=True)
        assert [type(result) for result in results] == [type(None)] + [RefusedError] * 49
        await rig.scans(5)
    assert [write.value for write in rig.setpoint_writes()[before:]] == list(offered.values)
    assert [event.who for event in rig.events() if event.kind == EventKind.APPROVE] == ["op0"]


async def test_an_approval_that_the_dcs_refuses_says_so(tmp_path):
    async with running_rig(tmp_path) as rig:
        offered = await recommendation(rig)
        rig.sim.set_fault("write-refused")
        with pytest.raises(RefusedError, match=r"refused the write: .*P101.RemoteSP \(BadUserAccessDenied\)"):
            await rig.gateway.approve(offered.id, "ada")


async def test_an_unwritable_journal_means_no_setpoint_and_a_hand_back(tmp_path):
    async with running_rig(tmp_path, pumps=2) as rig:
        await rig.engage(Mode.ADVISORY)
        before = len(rig.setpoint_writes())
        with closing(sqlite3.connect(rig.gateway.journal.path, isolation_level=None)) as intruder:
            await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
            intruder.execute("BEGIN IMMEDIATE")
            assert (await rig.tripped()).condition == "journal_failed"
            await eventually(lambda: not rig.sim.handshake.in_control)
            assert (len(rig.setpoint_writes()), rig.sim.handshake.shed_alarm) == (before, False)

            for refused in (
                rig.gateway.set_mode("pump2", Mode.AUTO, "ada"),
                rig.gateway.acknowledge("pump", "ada"),
                rig.gateway.set_input("pump", "target", 10, "ada"),
            ):
                with pytest.raises(RefusedError, match="journal cannot be written"):
                    await refused
            await rig.gateway.set_mode("pump2", Mode.OFF, "bo")
            await rig.gateway.stop_all("bo")
        await eventually(lambda: not rig.view().findings, "the journal to recover")
        assert (rig.state().mode, rig.view().latest.scan.inputs[1]) == (Mode.SHADOW, 30)
    told = {(event.kind, event.subject, event.who) for event in rig.events()}
    assert {("trip", "journal_failed", ""), ("mode", "off", "bo"), ("stop", "", "bo")} <= told


async def test_a_raise_whose_commit_fails_is_refused_and_writes_nothing(tmp_path):
    async with running_rig(tmp_path) as rig:
        await rig.gateway.set_mode("pump", Mode.OFF, "ada")
        with closing(sqlite3.connect(rig.gateway.journal.path, isolation_level=None)) as intruder:
            intruder.execute("BEGIN IMMEDIATE")
            with pytest.raises(RefusedError, match="journal"):
                await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
    assert rig.sim.write_count == 0
    assert "auto" not in [event.subject for event in rig.events()]


async def test_a_fault_in_decide_trips_that_loop_alone(tmp_path, monkeypatch):
    from plantgate.core.limits import moves

    async with running_rig(tmp_path, pumps=2) as rig:
        await asyncio.gather(rig.engage(), rig.engage(loop="pump2"))
        limited = moves.limited
        monkeypatch.setattr(
            moves, "limited", lambda setup, *rest: 1 / 0 if setup.name == "pump" else limited(setup, *rest)
        )
        assert (await rig.tripped()).condition == "internal_error"
        await eventually(lambda: not rig.sim.handshake.in_control)
        assert rig.view("pump2").in_control


async def test_a_fault_in_the_client_ends_the_link_and_not_the_gateway(tmp_path):
    async with running_rig(tmp_path) as rig:
        await rig.engage()
        plant = rig.gateway.scanners["rig"].link.plant
        plant.read = lambda: 1 / 0
        assert "ZeroDivisionError" in (await rig.tripped()).message
        del plant.read
        await eventually(lambda: not rig.gateway.unready and not rig.sim.handshake.in_control)


@pytest.mark.parametrize("together", [True, False])
async def test_of_two_gateways_on_one_loop_at_most_one_ends_up_in_control(tmp_path, together):
    async with running_rig(tmp_path / "first") as first:
        site_file = write_site(tmp_path / "second", pump_site(first.sim.endpoint))
        async with gateway_on(site_file, first.sim) as second:
            if not together:
                await first.engage()
                await second.scans(2)
            asked = [rig.gateway.set_mode("pump", Mode.AUTO, "ada") for rig in (first, second)]
            refusals = await asyncio.gather(*asked, return_exceptions=True)
            await eventually(lambda: Mode.SHADOW in (first.state().mode, second.state().mode))
            await asyncio.gather(first.scans(10), second.scans(10))
            moved = [rig.gateway.loops["pump"].tally.verdicts[Verdict.MOVE] > 0 for rig in (first, second)]
            assert first.view().in_control + second.view().in_control <= 1
            assert sum(moved) <= 1
            if not together:
                assert first.view().in_control
                assert "Something else is writing" in str(refusals[1])


async def test_lowering_one_loop_gives_the_others_no_extra_scan(tmp_path):
    async with running_rig(tmp_path, pumps=2) as rig:
        await rig.engage()
        scanner, seen = rig.gateway.scanners["rig"], []
        rig.gateway.listen(
            lambda views: seen.append(
                (sum(scanner.tally.start_delay_s.counts), views[0].latest.state.handshake.heartbeat.beats)
            )
        )
        for mode in [Mode.OFF, Mode.SHADOW] * 5:
            await rig.gateway.set_mode("pump2", mode, "bo")
    ticks = [tick for tick, _ in seen]
    assert len(ticks) > len(set(ticks))
    assert len({tick - beats for tick, beats in seen}) == 1


async def test_a_scan_too_old_to_move_still_hands_back(tmp_path):
    async with running_rig(tmp_path, lambda site: site["loops"]["pump"]["handshake"].update(watchdog_s=60)) as rig:
        await rig.engage()
        scanner, late_s = rig.gateway.scanners["rig"], []
        read, now = scanner.link.plant.read, scanner._clock.now
        scanner._clock.now = lambda: now() + sum(late_s)
        scanner.link.plant.read = lambda: late_s.append(31) or read()
        await rig.gateway.stop_all("bo")
        del scanner.link.plant.read
        assert (len(late_s), rig.sim.handshake.request) == (1, False)


async def test_a_scan_task_that_fails_hands_its_loops_back_answers_its_callers_and_ends_the_gateway(tmp_path):
    def one_lab_rig(site):
        site["loops"]["pump2"]["handshake"] = "none"
        site["loops"]["pump2"]["outputs"]["speed"]["deadband"] = 9.9
        site["loops"]["pump2"]["inputs"]["target"]["initial"] = 17

    async def fail_in_control(rig):
        await asyncio.gather(rig.engage(), rig.engage(loop="pump2"))
        rig.gateway.loops["pump"].finish = lambda step, at: 1 / 0
        with pytest.raises(RefusedError, match="shutting down"):
            await rig.gateway.acknowledge("pump", "ada")
        await eventually(lambda: not rig.sim.handshake.in_control)

    with pytest.raises(ZeroDivisionError):
        async with running_rig(tmp_path, one_lab_rig, pumps=2) as rig:
            await fail_in_control(rig)
    assert (rig.sim.handshake.shed_alarm, rig.sim.writes[-1].tag) == (False, "P101.Request")


async def test_an_auto_that_waits_for_its_evidence_yields_to_a_later_shadow(tmp_path):
    async with running_rig(tmp_path, lambda site: site["loops"]["pump"].update(require_for_auto={})) as rig:
        with evidence._ONE_AT_A_TIME:
            raising = asyncio.create_task(rig.gateway.set_mode("pump", Mode.AUTO, "ada"))
            await rig.scans(1)
            await rig.gateway.set_mode("pump", Mode.SHADOW, "bob")
        with pytest.raises(RefusedError, match="has changed since"):
            await raising
        assert rig.state().mode is Mode.SHADOW
    assert rig.sim.writes == []


async def test_a_trip_that_has_handed_the_loop_back_stands_if_its_commit_then_fails(tmp_path):
    async def refuse(entries, within_s):
        raise JournalError("disk I/O error")

    def no_safe_move(*_):
        return Decision(Verdict.HOLD, hold=Finding(Condition.NO_SAFE_MOVE))

    async with bench_on(timed_site(tmp_path), World(0, noise=False)) as bench:
        await bench.ask(bench.gateway.set_mode("pump", Mode.AUTO, "ada"))
        await bench.run(10)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(moves, "limited", no_safe_move)
            patch.setattr(bench.gateway.journal, "commit", refuse)
            while bench.world.unit.handshake.request:
                await bench.run(1)
        assert (bench.state.mode, bench.state.trip) == (Mode.SHADOW, Finding(Condition.NO_SAFE_MOVE))
