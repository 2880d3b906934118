"""One running loop: its state between scans, its inbox, and its part in each scan. Only its plant's task changes it."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import Struct, structs

from plantgate.config.rules import Breach
from plantgate.core.authority.commands import lowers
from plantgate.core.authority.recommendations import GONE
from plantgate.core.conditions import Condition, Finding
from plantgate.core.decide import Outcome, decide
from plantgate.core.experiments.trial import reading_gap_s
from plantgate.core.limits.moves import drift_warning
from plantgate.core.records import (
    WRITING_MODES,
    AnyCommand,
    Approve,
    Decision,
    Event,
    EventKind,
    Heartbeat,
    Mode,
    Phase,
    PolicyChanged,
    Proposal,
    Reject,
    Scan,
    Stop,
    Verdict,
    Written,
)
from plantgate.core.sensing.conditioning import Conditioned
from plantgate.core.sensing.watch import Watch
from plantgate.core.setup import Setup
from plantgate.core.state import Authority, Handshake, Record, State
from plantgate.runtime.borrowing import Bulletins
from plantgate.runtime.closing import Closing
from plantgate.runtime.early_warning import EarlyWarning
from plantgate.runtime.intake import Intake
from plantgate.runtime.permissives import PermissiveLog
from plantgate.runtime.policy_runner import Lineup, PolicyRunner, Role, make_setup
from plantgate.runtime.ports import Clock, Entry, Kept, Raw
from plantgate.runtime.remote_warning import RemoteWarning
from plantgate.runtime.restart import has_switchings, motion_so_far, with_switchings
from plantgate.runtime.views import LoopTally, LoopView, Moment, time_to_let_go_s
from plantgate.runtime.wiring import NOT_READ, LoopWiring, Sensed
from plantgate.text import one_line
from plantgate_policies.history import Sample
from plantgate_policies.policy import Answer, Policy

log = logging.getLogger("plantgate")

Reply = asyncio.Future[str]  # why not; empty text if it was done
_LOUD = (EventKind.TRIP, EventKind.FALLBACK, EventKind.WARNING, EventKind.SUBSTITUTE)
_NOT_YET: Any = None  # until the loop has decided
_AS_READ = Conditioned(())
_PLANT_WIDE = ("", Condition.LINK_DOWN, Condition.PLANT_STALE, Condition.PLANT_PAUSED)


class Change(NamedTuple):
    """A new setting for a loop. It takes effect between two scans, once it is in the journal."""

    event: Event
    keep: Callable[[Kept], Kept]
    reply: Reply
    policy: Policy | None = None  # with a POLICY or CHALLENGER event
    not_in_auto: str = ""  # why it must be refused if the loop is in auto by then


class Step(Struct, eq=False):
    """One loop's way through one scan."""

    loop: "Loop"
    sensed: Sensed
    faults: tuple[Finding, ...]
    conditioned: Conditioned = _AS_READ
    due: bool = False  # its policies are asked on this scan
    deferred: bool = False
    shared: Heartbeat | None = None
    sample: Sample | None = None
    answers: dict[Role, Answer | Finding] = {}
    asked: Sequence[tuple[AnyCommand, Reply | None]] = ()
    written: Written | None = None
    write_detail: str = ""
    scan: Scan = _NOT_YET
    outcome: Outcome = _NOT_YET
    challenger: Proposal | None = None
    entry: Entry | None = None


class Loop:
    view: LoopView

    def __init__(
        self, setup: Setup, wiring: LoopWiring, kept: Kept, policies: Mapping[Role, Policy | None], clock: Clock
    ) -> None:
        self.name, self.setup, self.wiring = setup.name, setup, wiring
        self.start_from(kept, clock)
        self.lineup = Lineup.of(setup, policies)
        self.setup.lookahead  # noqa: B018 (built now, with its solver, and not in a scan)
        self.inbox: list[tuple[AnyCommand, Reply | None]] = []
        self.policy_change = asyncio.Lock()  # loading takes time, and the last command must be the one that counts
        self.next_rival: Policy | None = None  # for the trial that has been asked for
        self.breaches: Sequence[Breach] = ()  # against the live server
        self.leaving = False  # a reload is ending it, so it may only be lowered
        self.scanned = True  # until that reload has taken it from its plant
        self.lingers_since: float | None = None  # handed back, but the DCS still follows, on a watchdog that is shared
        self.tally = LoopTally()
        self.watch = Watch(setup)
        self._intake = Intake(self.name, setup.spec, setup.scan_s)
        self._warning = EarlyWarning(self.policy, setup)
        self._written: tuple[Written | None, str] = (None, "")
        self._warned = (False, False)  # of cycling, and of a drift from the model
        self._permissives = PermissiveLog()
        self.remote_warning = RemoteWarning()
        self._decided: Moment | None = None
        self._recommended: Moment | None = None
        self._closed: Closing | None = None
        self._recorded_at = -math.inf

    def start_from(self, kept: Kept, clock: Clock) -> None:
        self.kept = kept
        mode = Mode.OFF if kept.off else Mode.SHADOW
        authority = Authority(mode, kept.revision, kept.trip, resume_mode=kept.resume_mode)
        handshake = Handshake()
        if kept.owes_hand_back and (spec := self.setup.spec.handshake):
            handshake = Handshake(Phase.RELEASING, steps=len(spec.engage), modes=())
        self.state = State(authority, handshake, motion_so_far(self.setup.spec, kept, clock))

    def show_unread(self, clock: Clock) -> None:
        """A first view, for a loop that joins a running gateway."""
        sensed = self.wiring.sense([NOT_READ] * (max(self.wiring.places.values()) + 1), self.kept.inputs)
        moment = Moment(clock.wall(), self.setup, self.policy, Scan(clock.now(), 0, *sensed), Decision(), self.state)
        self.view = LoopView(moment, (), None, None, self.kept, self.challenger, self.fallback)

    def retune(self, draft: "Loop", kept: Kept, who: str) -> None:
        """Take the settings of a loop with the same signals, and keep all that still holds under them."""
        old, new = self.setup, draft.setup
        if (old.policy_digest, old.fallback_digest) != (new.policy_digest, new.fallback_digest):
            self.inbox.insert(0, (PolicyChanged(who), None))
        if (old.policy_digest, old.targets) != (new.policy_digest, new.targets):
            self._warning = draft._warning
        if old.model != new.model:
            self.state = self.state.but(motion=self.state.motion.but(tracking=None))
        draft.lineup.carry_on_from(self.lineup, new)
        self.setup, self.kept, self.lineup, self.watch = new, kept, draft.lineup, self.watch.retuned(new)

    @property
    def policy(self) -> Policy:
        return self.lineup[Role.POLICY].policy

    @property
    def challenger(self) -> Policy | None:
        return runner.policy if (runner := self.lineup.get(Role.CHALLENGER)) else None

    @property
    def fallback(self) -> Policy | None:
        return runner.policy if (runner := self.lineup.get(Role.FALLBACK)) else None

    @property
    def lingers_until(self) -> float:
        """When a DCS that has not let go has had long enough."""
        return (self.lingers_since or 0) + time_to_let_go_s(self.setup)

    def inhibited(self, mode: Mode) -> bool:
        """A lowering counts from the moment it is queued: the scan may be waiting on the journal."""
        return bool(self.inbox) and lowers((command for command, _ in self.inbox), mode)

    @property
    def urgent(self) -> bool:
        """Whether it cannot wait for the next tick. Other loops sit out a scan that comes early: they count scans."""
        handshake = self.state.handshake
        owes_a_write = handshake.phase is Phase.RELEASING or bool(handshake.interruption or handshake.pulses)
        stopped = any(isinstance(command, Stop) for command, _ in self.inbox)
        return owes_a_write or stopped or self.inhibited(self.state.mode) or not hasattr(self, "view")

    def begin(
        self,
        readings: Sequence[Raw],
        bulletins: Bulletins,
        now: float,
        plant_fault: Finding | None,
        faults: tuple[Finding, ...],
    ) -> Step:
        if self._intake.spec is not self.setup.spec:
            self._intake = Intake(self.name, self.setup.spec, self.setup.scan_s, self._intake)
        if not self._intake.is_needed:
            return Step(self, self.wiring.sense(readings, self.kept.inputs), faults)
        sensed, conditioned = self._intake.take(self.wiring, readings, self.kept.inputs, bulletins, now, plant_fault)
        return Step(self, sensed, faults, conditioned)

    def keep_watch(self, step: Step, bulletins: Bulletins, now: float) -> None:
        repeats = set(self._intake.borrower.repeats(bulletins)) if self._intake.is_needed else ()
        self.watch.see(self.state, step.sensed.inputs, step.sensed.outputs, now, step.conditioned.substitutes, repeats)

    def take_commands(self, step: Step) -> None:
        """An approval waits out an overdue plant heartbeat, which is no fault of the operator's."""
        paused = any(fault.condition is Condition.PLANT_PAUSED for fault in step.faults)
        step.asked = [item for item in self.inbox if not (paused and isinstance(item[0], Approve))]
        self.inbox = [item for item in self.inbox if paused and isinstance(item[0], Approve)]

    def decide(self, step: Step, now: float, at: float, nonce: int) -> None:
        """Changes nothing but `step`, so that it can be done again if the journal fails."""
        commands = tuple([command for command, _ in step.asked]) if step.asked else ()
        proposals = self.lineup.proposals(step.answers) if step.answers else {}
        if challenger := proposals.get(Role.CHALLENGER):
            step.challenger = self.lineup[Role.CHALLENGER].restated(challenger, self.setup, step.sample or {})
        proposal, spare = proposals.get(Role.POLICY), proposals.get(Role.FALLBACK)
        timing = (bool(self.watch.cycling), step.deferred)
        step.scan = Scan(now, nonce, *step.sensed, proposal, *self._written, step.faults, commands, spare, *timing)
        if (conditioned := step.conditioned).seen:
            step.scan = structs.replace(step.scan, seen=conditioned.seen, substitutes=conditioned.substitutes)
        if rival := proposals.get(Role.RIVAL):
            step.scan = structs.replace(step.scan, rival=rival)
        if step.shared:
            step.scan = structs.replace(step.scan, shared=step.shared)
        try:
            step.outcome = decide(self.setup, self.state, step.scan)
        except Exception as error:
            if any(fault.condition is Condition.INTERNAL_ERROR for fault in step.faults):
                raise
            log.exception("loop %s: decide failed", self.name)
            step.faults = (Finding(Condition.INTERNAL_ERROR, repr(error)), *step.faults)
            self.decide(step, now, at, nonce)
            return
        state, decision, _ = step.outcome
        step.entry = None
        switched = state.motion.switchings and not has_switchings(self.kept, state.motion, at - now)
        to_keep = state.revision != self.state.revision or commands or self._owes(state) != self.kept.owes_hand_back
        if (
            decision.verdict is not Verdict.NONE
            or decision.events
            or to_keep
            or switched
            or self._readings_due(step, now)
        ):
            kept = self._kept_after(state, at) if to_keep else None
            if switched:
                kept = with_switchings(kept or self.kept, state.motion, at - now)
            record = Record(self.state, step.scan, decision, step.challenger)
            step.entry = Entry(self.setup, at, record, decision.events, kept)

    def finish(self, step: Step, at: float) -> Entry | None:
        """Adopt the scan's outcome, publish it, and only then answer those who asked. Returns any news to journal."""
        news = list(step.conditioned.events)
        state, decision, findings = step.outcome
        moment = Moment(at, self.setup, self.policy, step.scan, decision, state, step.challenger, step.written)
        if self.lineup.advance(step.outcome, step.sample, step.answers, step.scan.now) and step.sample:
            if event := self._warning.observe(self._decided, moment, step.sample):
                news.append(event)
            self._decided = moment
        if step.asked or Role.RIVAL in self.lineup:
            self._follow_trial(decision)
        cycling, drift = self.watch.cycling, drift_warning(self.setup, state.motion.tracking)
        if (warned := (bool(cycling), bool(drift))) != self._warned:
            changed = [text for text, was in zip((cycling, drift), self._warned, strict=True) if bool(text) != was]
            news += [Event(EventKind.WARNING, "raised" if text else "cleared", text) for text in changed]
            self._warned = warned
        if (findings or self._permissives.unmet_at) and (event := self._permissives.observe(step.scan, findings)):
            news.append(event)
        self.announce(news)
        if step.entry:
            self._count(step)
            self._recorded_at = step.scan.now
            self.kept = step.entry.kept or self.kept
        if decision.verdict is Verdict.RECOMMEND or not state.recommendation:
            self._recommended = moment if state.recommendation else None
        if standing := self.state.recommendation:
            self._closed = Closing.of(standing, at, decision, step.written, step.write_detail) or self._closed
        self.state, self._written = state, (step.written, step.write_detail)
        self.view = LoopView(
            moment,
            findings,
            self._decided,
            self._recommended,
            self.kept,
            self.challenger,
            self.fallback,
            self._warning.text,
            cycling,
            self._closed,
        )
        remote = self.remote_warning
        suspect = state.handshake.phase is not Phase.ENGAGED and step.scan.in_control != remote.out_of_remote
        if (suspect or remote.raised) and (event := remote.observe(self.view)):
            self.announce([event])
            news.append(event)
        if step.asked:
            _answer(step, self._closed)
        return Entry(self.setup, at, None, news) if news else None

    def adopt(self, change: Change) -> None:
        self.kept = change.keep(self.kept)
        if change.event.kind is EventKind.CHALLENGER:
            self.lineup.pop(Role.CHALLENGER, None)
            self.lineup |= Lineup.of(self.setup, {Role.CHALLENGER: change.policy})
        elif policy := change.policy:
            setup = self.setup
            made = make_setup(self.name, setup.spec, setup.scan_s, policy, setup.model, self.fallback)
            self.setup = made.with_data_types(setup.data_types, setup.heartbeat_type)
            promoted = self.challenger and self.challenger.digest == policy.digest  # its history is already full
            self.lineup[Role.POLICY] = (
                self.lineup.pop(Role.CHALLENGER) if promoted else PolicyRunner(policy, self.setup)
            )
            self.lineup[Role.POLICY].history.reset_memory()
            self._warning = EarlyWarning(policy, self.setup)
            self.watch = self.watch if self.setup.targets == setup.targets else Watch(self.setup)
            self.inbox.insert(0, (PolicyChanged(change.event.who), None))
        log_event(self.name, change.event)

    def announce(self, events: Sequence[Event]) -> None:
        """To the log and the metrics."""
        for event in events:
            log_event(self.name, event)
            self.tally.events[event.kind] += 1
            if event.kind in (EventKind.TRIP, EventKind.HOLD):
                (self.tally.trips if event.kind is EventKind.TRIP else self.tally.holds)[event.subject] += 1

    def _follow_trial(self, decision: Decision) -> None:
        digest, rival = decision.turn and decision.turn.plan.digest, self.next_rival
        if not digest:
            self.lineup.pop(Role.RIVAL, None)
        elif rival and rival.digest == digest and any(e.kind is EventKind.EXPERIMENT for e in decision.events):
            self.lineup.seat_rival(rival, self.setup)

    def _readings_due(self, step: Step, now: float) -> bool:
        """While a condition lasts nothing is decided, and those are the readings that people will ask for."""
        gap_s = reading_gap_s(self.setup) if step.outcome.decision.turn else self.setup.spec.interval_s
        if now - self._recorded_at < gap_s - self.setup.jitter_s or self.state.mode is Mode.OFF:
            return False
        return all(fault.condition is not Condition.JOURNAL_FAILED for fault in step.faults)

    def _kept_after(self, state: State, at: float) -> Kept:
        tripped_at = None if not state.trip else self.kept.tripped_at if self.state.trip else at
        return replace(
            self.kept,
            off=state.mode is Mode.OFF,
            revision=state.revision,
            trip=state.trip,
            tripped_at=tripped_at,
            resume_mode=mode if (mode := state.authority.lasting_mode) in WRITING_MODES else state.resume_mode,
            owes_hand_back=self._owes(state),
        )

    def _owes(self, state: State) -> bool:
        unwatched = not self.setup.watchdog and self.setup.spec.handshake is not None
        return unwatched and state.phase not in (Phase.IDLE, Phase.RELEASED)

    def _count(self, step: Step) -> None:
        decision, tally = step.outcome.decision, self.tally
        tally.verdicts[decision.verdict] += 1
        if decision.limits:
            tally.limits.update(decision.limits)
            tally.limited += 1
        if step.written and decision.writes and decision.writes.setpoints:
            tally.writes[step.written] += 1
        self.announce(decision.events)
        for event in decision.events:
            if event.kind in (EventKind.APPROVE, EventKind.REJECT) and self.state.recommendation:
                tally.answer_s.add(step.scan.now - self.state.recommendation.raised_at)


def _answer(step: Step, closed: Closing | None) -> None:
    for (command, reply), why_not in zip(step.asked, step.outcome.decision.refusals, strict=True):
        refusal = why_not
        if isinstance(command, Approve | Reject) and closed and closed.recommendation.id == command.id:
            if refusal == GONE:
                refusal = f"That recommendation is no longer open. {closed.message}"
            elif not refusal and closed.written not in (None, Written.OK):
                refusal = closed.result
        answer_with(reply, refusal)


def answer_with(reply: Reply | None, refusal: str) -> None:
    if reply and not reply.done():
        reply.set_result(refusal)


def log_event(loop: str, event: Event) -> None:
    level = logging.WARNING if event.kind in _LOUD else logging.INFO
    if event.kind in (EventKind.HOLD, EventKind.RESUME) and event.subject in _PLANT_WIDE:
        level = logging.DEBUG  # the plant's own line says it once for all its loops
    line = " ".join(filter(None, (event.kind, event.subject, event.who and f"by {event.who}")))
    log.log(level, "loop %s: %s", loop, one_line(f"{line}: {event.text}" if event.text else line))
