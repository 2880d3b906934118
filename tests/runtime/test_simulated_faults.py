"""The runtime under simulated faults. benchmarks/simulated_faults.py runs 100,000, and replays a seed that fails."""

import ast
import inspect

import pytest

from plantgate.core import decide, guard
from plantgate.core.authority import grant, modes
from plantgate.core.conditions import Condition
from plantgate.core.limits import moves
from plantgate.core.records import Mode, Resume
from plantgate.runtime.link import Link
from plantgate.runtime.loop import Loop
from plantgate.runtime.scanner import Scanner
from plantgate.runtime.writer import Writer
from support.handshakes import KINDS, SHARED, THREE_TAGS, Kind
from support.simulation import faults, judge
from support.simulation.run import Findings, Run, simulate

SEEDS = dict(enumerate(KINDS + SHARED[::5]))  # each handshake with each watchdog, and each watchdog shared


def test_no_promise_is_broken_and_short_faults_that_come_alone_trip_nothing():
    total = Findings()
    for seed, kind in SEEDS.items():
        total.add(simulate(seed, kind)[0])
    assert total.broken == []
    # One that swallows a request and then the new connection too costs two timeouts. Too few run here to give a share.
    assert [line for line in total.needless if "black_hole for 2." not in line] == []
    assert total.faults.keys() == {fault.__name__ for fault in faults.EVERY}
    assert total.counts["faults with a loop engaged"] > total.faults.total() / 2
    seen = ("moves followed", "sheds", "engagements", "changes of stage", "modes set back")
    assert min(total.counts[name] for name in seen) > len(SEEDS)


def test_a_hand_back_after_a_missed_scan_does_not_keep_the_other_loops_waiting():
    run = Run(0, THREE_TAGS, ("bare", "constrained"))
    run.recover()
    run.wait(run.gateway.loops["bare"].view.latest.scan.now + 1.1 - run.timeline.now)
    first_line = len(run.timeline.log)
    run.process.create_task(run.gateway.set_mode("bare", Mode.OFF, "ada"))
    faults.pause(run, 1.6)  # through one tick, and to 0.3 s before the next
    run.wait(1.8)
    run.process.bury()
    sent = [(loop, what[1]) for _, kind, loop, *what in run.timeline.log[first_line:] if kind == "sent"]
    assert sent == [("bare", ("release",)), ("constrained", ("beat",))]


def test_a_run_replays_from_its_seed():
    assert repr(simulate(7)) == repr(simulate(7)) != repr(simulate(8))


def test_the_judge_shares_no_code_with_the_gateway():
    imports = [
        node for node in ast.walk(ast.parse(inspect.getsource(judge))) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert not any(word in ast.unparse(node) for node in imports for word in ("plantgate", "support"))


def seeds_for(bug):
    """Few runs show the rarest bugs, so the search begins where one was last found."""
    first = {"forget_the_starts_at_a_restart": 60, "beat_for_a_block_that_has_not_let_go": 11}.get(bug.__name__, 0)
    return range(first, first + 150)


def resume_after_a_shed(patch):
    finish = Loop.finish

    def and_resume(loop, step, at):
        news = finish(loop, step, at)
        if loop.state.trip and loop.state.trip.condition is Condition.CONTROL_LOST:
            loop.inbox.append((Resume("ada", loop.state.revision), None))
        return news

    patch.setattr(Loop, "finish", and_resume)


def resend_a_write_that_got_no_answer(patch):
    write = Link.write

    async def with_the_last(link, values):
        if lost := vars(link).pop("lost", None):
            await write(link, lost)
        if (statuses := await write(link, values)) is None:
            link.lost = values
        return statuses

    patch.setattr(Link, "write", with_the_last)


def write_before_the_journal_has_it(patch):
    async def without_waiting(scanner, entries):
        scanner._journal.append(entries)

    patch.setattr(Scanner, "_commit", without_waiting)


def write_from_an_old_scan(patch):
    check = Writer._last_check
    patch.setattr(Writer, "_last_check", lambda writer, step, now: check(writer, step, step.scan.now))


def write_after_a_lowering(patch):
    patch.setattr(Loop, "inhibited", lambda loop, mode: False)


def ignore_a_stop(patch):
    patch.delitem(modes.TRANSITIONS[Mode.AUTO], modes.STOP)


def move_too_far(patch):
    patch.setattr(moves, "limit", lambda output, at, wanted: (min(max(wanted, 30), 70), ("range",)))
    patch.setattr(guard, "veto", lambda *_: "")


def hide_the_limits_that_bit(patch):
    limit = moves.limit
    patch.setattr(moves, "limit", lambda *arguments: (limit(*arguments)[0], ()))


def forget_the_starts_at_a_restart(patch):
    patch.setattr("plantgate.runtime.loop.has_switchings", lambda *_: True)


def hold_for_ever(patch):
    patch.setattr(decide, "_unsteered", lambda *_: None)
    patch.setattr(decide, "is_due", lambda *_: False)


@pytest.mark.parametrize(
    ("seed_the_bug", "promise", "breach"),
    [
        (resume_after_a_shed, 2, "a request that no person's command stands behind"),
        (resend_a_write_that_got_no_answer, 4, "has no record of its own"),
        (resend_a_write_that_got_no_answer, 1, "after a read had shown that the DCS took the loop back"),
        (write_before_the_journal_has_it, 4, "has no record of its own"),
        (write_from_an_old_scan, 3, "a scan that is too old"),
        (write_after_a_lowering, 2, "a write with no authority"),
        (ignore_a_stop, 2, "a write with no authority"),
        (move_too_far, 3, "breaks a limit"),
        (hide_the_limits_that_bit, 5, "does not explain"),
        (forget_the_starts_at_a_restart, 3, "a start too many"),
        (hold_for_ever, 6, "nothing has steered"),
    ],
)
@pytest.mark.long
def test_the_judge_catches_a_bug_that_is_seeded_on_purpose(seed_the_bug, promise, breach, monkeypatch):
    seed_the_bug(monkeypatch)
    lines = (line for seed in seeds_for(seed_the_bug) for line in simulate(seed)[0].broken)
    assert any(f"promise {promise} " in line and breach in line for line in lines)


def release_blindly(patch):
    patch.setattr(grant, "still_ours", lambda spec, *_: (len(spec.engage),))
    patch.setattr("plantgate.runtime.writer._rests_on_readings", lambda _: False)


def trust_a_frozen_server(patch):
    patch.setattr(grant, "as_now_known", lambda spec, scan: scan)


def beat_for_a_block_that_has_not_let_go(patch):
    patch.setattr("plantgate.runtime.shared_watchdog._lingers", lambda _: False)


@pytest.mark.parametrize(
    ("seed_the_bug", "kind", "breach"),
    [
        (release_blindly, Kind("mode word"), "over the mode that an operator had chosen"),
        (trust_a_frozen_server, Kind("text"), "on a mode that was read long ago"),
        (beat_for_a_block_that_has_not_let_go, Kind(shared=True), "a beat that keeps"),
    ],
)
@pytest.mark.long
def test_the_judge_catches_a_wrong_hand_back(seed_the_bug, kind, breach, monkeypatch):
    seed_the_bug(monkeypatch)
    assert any(breach in line for seed in seeds_for(seed_the_bug) for line in simulate(seed, kind)[0].broken)
