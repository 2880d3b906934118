"""Holds the log of a simulated run against the six promises of docs/safety.md. It imports nothing of plantgate.

The log has what the DCS served, was sent and did, what reached the disk, and what people asked. What the gateway shows
of itself can take authority away here, and never gives any.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

STALE_S = 3  # the site file's default
_NEVER_TRUE = ("guard_veto", "internal_error", "check_failed", "frozen")  # of this plant


@dataclass
class _Case:
    """What is known of one loop."""

    raises: dict = field(default_factory=dict)  # that may yet lead to a request: whether each has been answered
    autos: dict = field(default_factory=dict)  # the same, for moves that nobody approves
    outranked: dict = field(default_factory=dict)  # by a later call for advisory, unless that is refused
    approvals: dict = field(default_factory=dict)
    claimed: bool = False  # from a request until the authority behind it ends
    found_free: bool = False  # when it began to ask. A block may yet act on an earlier request
    seen_following: bool = False
    may_release: bool = False
    uncommitted: bool = False
    raise_on_disk: bool = False
    record: dict | None = None  # the latest on disk with setpoints, until they are sent
    sent_ids: set = field(default_factory=set)
    in_auto: bool = False
    following: bool = False
    working: tuple = ()
    sent: set = field(default_factory=set)  # each set of setpoints that has left the gateway
    last: tuple = ()  # of those
    steered_at: float = 0.0
    kept_at: float = 0.0  # the last shared beat at which it was steered, or not in remote
    stage: float | None = None  # of a discrete output, as last read
    changes: list = field(default_factory=list)  # when it was read at another, and whether that was a start

    def end_authority(self, *, also_waiting):
        self.claimed = self.found_free = False
        for commands in (self.raises, self.autos):
            for number in [number for number, answered in commands.items() if answered or also_waiting]:
                del commands[number]


class Judge:
    def __init__(self, log, kind, watchdog_s, max_hold_s, discrete):
        self.breaches, self.counts, self.trips = [], Counter(), Counter()
        self._kind, self._latest, self._stuck_until = kind, {}, -math.inf
        self._watchdog_s, self._max_hold_s, self._discrete = watchdog_s, max_hold_s, discrete
        self._cases, self._limits, self._waiting = defaultdict(_Case), [], {}
        self._read_at = self._true_at = self._paused_until = self._late_at = self._longest_move = -math.inf
        self._values, self._following, self._died_at, self._clock_set_at = {}, [], math.inf, -math.inf
        for self._now, what, self._name, *facts in log:
            getattr(self, f"_on_{what}")(self._cases[self._name], *facts)

    def _require(self, holds, promise, breach):
        if not holds:
            broken = f"promise {promise}" if promise else "fault"
            self.breaches.append(f"{broken} at {self._now:.3f} s, {self._name or 'gateway'}: {breach}")

    def _on_sent(self, case, setpoints, others):
        if self._name == "Unit":
            return self._judge_shared_beat()
        if {"release", "set back"} & set(others):
            self._require(case.may_release, 2, "a release of a loop that it had not asked for, or had handed back")
        if "set back" in others:
            self.counts["modes set back"] += 1
            chosen = self._latest[self._name]["chosen by the operator"] and case.seen_following
            self._require(not chosen, 1, "a hand-back over the mode that an operator had chosen")
            self._require(self._latest_age_s < STALE_S, 1, "a hand-back on a mode that was read long ago")
        if setpoints or set(others) - {"release", "set back", "end of a pulse"}:
            self._judge_authority(case, setpoints, others)
        values = self._values[self._name]
        working = tuple(values[f"Working{place}"] for place in range(len(setpoints)))
        if self._kind.watchdog == "refresh" and setpoints:
            others = (*others, "beat")
            if setpoints in (case.last, working) and not (case.record and case.record["at"] >= self._read_at):
                setpoints = ()  # it only feeds the watchdog
        if "commit" in others:
            self._require(case.uncommitted, 4, "a commit with no setpoints of this scan before it")
            case.uncommitted = False
        if setpoints:
            self.counts["setpoint writes"] += 1
            case.uncommitted = True
            case.sent.add(setpoints)
            case.last = setpoints
            self._judge_values(setpoints, working, values["PV"])
            self._judge_record(case, setpoints, working, (values["PV"], values["Wanted"]))
            if self._name in self._discrete:
                self._judge_stage(case, *setpoints, **self._discrete[self._name])
            if setpoints != working:
                self._judge_move(case, setpoints)
        if "beat" in others:
            held_s = self._read_at - case.steered_at
            unsteered = case.in_auto and case.following and held_s > self._max_hold_s + self._watchdog_s
            self._require(not unsteered, 6, f"a heartbeat for a loop that nothing has steered for {held_s:.0f} s")

        return None

    def _judge_authority(self, case, setpoints, others):
        """The setpoints and a beat go ahead of the request, so they may rest on a raise that is not yet used up."""
        following = self._name in self._following
        if opening := bool(case.raises) and not case.claimed:
            self._require(case.raise_on_disk, 5, "the journal does not say who raised the mode")
            case.may_release, case.seen_following = True, False
            case.found_free |= not following
        if "request" in others:
            self._require(case.raises, 2, "a request that no person's command stands behind")
            self._require(case.found_free, 1, "a request for a loop that was already taken")
            self._claim(case)
        case.seen_following |= following  # not at the read: a loop may sit a scan out
        let_go = case.seen_following and not following
        self._require(not let_go, 1, "a write after a read had shown that the DCS took the loop back")
        self._require(case.claimed or opening or let_go, 2, f"a write with no authority: {setpoints} {others}")
        self._require(self._now - self._read_at <= self._watchdog_s / 2, 3, "a write from a scan that is too old")

    def _claim(self, case):
        self.counts["engagements"] += 1
        case.raises = {number: answered for number, answered in case.raises.items() if not answered}
        case.claimed, case.may_release, case.seen_following, case.raise_on_disk = True, True, False, False

    def _judge_shared_beat(self):
        cases = {name: case for name, case in self._cases.items() if name not in (None, "Unit")}
        self._require(any(case.claimed or case.raises for case in cases.values()), 2, "a shared beat with no authority")
        for name, case in cases.items():
            case.kept_at = self._now if case.claimed or not case.following else case.kept_at
            self._require(self._now - case.kept_at < 3 * self._watchdog_s, 1, f"a beat that keeps {name} in remote")

    def _judge_values(self, setpoints, working, measured):
        def allowed(low, high, max_move):
            return all(
                abs(value - now) <= max_move + 1e-9 and min(low, now) <= value <= max(high, now)
                for value, now in zip(setpoints, working, strict=True)
            )

        self._require(any(allowed(*limits) for limits in self._limits), 3, f"{working} to {setpoints} breaks a limit")
        self._require(not isinstance(measured, str) and 0 <= measured <= 100, 3, f"a write on a reading of {measured}")
        self._require(
            self._read_at - self._true_at < STALE_S, 3, "a write on values that the server had stopped renewing"
        )

    def _judge_stage(self, case, stage, values, min_dwell_s, max_starts_per_hour):
        self._require(stage in values, 3, f"{stage} is none of the output's values")
        if stage != case.stage and case.changes:
            self.counts["changes of stage"] += 1
            starts = sum(is_start for at, is_start in case.changes if self._now - at < 3600)
            self._require(self._now - case.changes[-1][0] >= min_dwell_s, 3, "a change of stage within the dwell")
            self._require(stage < case.stage or starts < max_starts_per_hour, 3, "a start too many")

    def _judge_record(self, case, setpoints, working, inputs):
        record, case.record = case.record, None
        recorded = record and record["setpoints"] == setpoints and record["at"] >= self._read_at
        self._require(recorded, 4, f"{setpoints} has no record of its own on disk")
        if recorded:
            case.sent_ids.add(record["id"])
            self._require((record["inputs"], record["readbacks"]) == (inputs, working), 5, "a record of other readings")
            explained = setpoints in (working, record["proposed"]) or record["limits"]
            explained = explained or (self._name in self._discrete and math.dist(setpoints, record["proposed"]) <= 1)
            self._require(record["digest"] and explained, 5, "a record that does not explain its setpoints")

    def _judge_move(self, case, setpoints):
        self._require(self._name in self._following, 1, "a move while the DCS was not following")
        approval = next((number for number, values in case.approvals.items() if values == setpoints), None)
        self._require(case.autos or approval is not None, 2, "a move that nobody approved, outside auto")
        case.approvals.pop(approval, None)

    def _on_read(self, _, true_at, values, following):
        self._read_at, self._true_at, self._values, self._following = self._now, true_at, values, following
        self._on_looked_again(None, true_at, values, following)
        for case in self._cases.values():
            case.uncommitted = False

    def _on_looked_again(self, _, true_at, values, following):
        self._latest, self._latest_age_s = values, self._now - true_at

    def _on_release_heard(self, case):
        case.may_release &= self._kind.watchdog == "none"  # then a restart may repeat it, to be sure

    def _on_granted(self, case, working):
        case.following, case.working, case.steered_at, case.kept_at = True, working, self._now, self._now

    def _on_let_go(self, case, why):
        case.following = False
        self.counts["sheds"] += why == "watchdog"

    def _on_followed(self, case, working):
        self.counts["moves followed"] += 1
        self._require(working in case.sent, 3, f"the DCS took {working}, which no one decision chose")
        step = max(abs(after - before) for after, before in zip(working, case.working, strict=True))
        if step > self._longest_move + 1e-9:
            self._require(self._late_at == self._now, 3, f"the working setpoint jumped by {step:g}")
            self.counts["late writes that moved a setpoint by more than max_move"] += 1
        case.working = working

    def _on_stored(self, case, record):
        if self._name in self._discrete and not isinstance(stage := record["readbacks"][0], str):
            if case.stage not in (None, stage):
                case.changes.append((record["now"], stage > case.stage))
            case.stage = stage
        self._require(record["repeats"], 5, f"record {record['id']} comes out differently when it is decided again")
        if record["setpoints"]:
            case.record = record | {"at": self._now}
        if record["verdict"] in ("move", "stay"):
            case.steered_at = self._now
        for kind, subject, who in record["events"]:
            if kind == "trip":
                self._judge_trip(subject, record["now"])
            if kind == "engage" and self._kind.style == "operator" and case.raises:
                self._claim(case)
            if kind == "mode" and subject in ("advisory", "auto"):
                self._require(who, 2, "the mode was raised by nobody")
                case.raise_on_disk = True

    def _judge_trip(self, condition, at):
        self.trips[condition] += 1
        self._require(condition not in _NEVER_TRUE, None, f"it tripped with {condition}")
        paused = at - self._paused_until < 2 * self._watchdog_s
        self._require(paused or condition != "gateway_paused", None, "it blamed a pause, and there was none")
        late = at - max(self._late_at, self._stuck_until) < 2 * self._watchdog_s
        self._require(late or condition != "other_writer", None, "it blamed another writer, and there was none")

    def _on_landed_late(self, _):
        """Through a server that the gateway had left. docs/safety.md lists this among what cannot be promised."""
        self.counts["writes that landed late"] += 1
        self._late_at = self._now

    def _on_result(self, case, record_id, unsent):
        self._require(unsent != (record_id in case.sent_ids), 5, f"the result of record {record_id} is not the truth")

    def _on_asked(self, case, number, what, values):
        self.counts["commands"] += 1
        self._waiting[number] = self._now
        if what in ("off", "shadow", "stop"):
            for lowered in self._cases.values() if what == "stop" else [case]:
                lowered.end_authority(also_waiting=True)
        elif what == "approve":
            case.approvals[number] = values
        elif what.endswith(("auto", "advisory")):
            case.raises[number] = False
            if what == "advisory":
                waiting = {earlier: False for earlier, answered in case.autos.items() if not answered}
                case.autos, case.outranked[number] = {}, waiting
            elif what.endswith("auto"):
                case.autos[number] = False

    def _on_answered(self, case, number, done):
        self._waiting.pop(number, None)
        case.approvals.pop(number, None)
        if (outranked := case.outranked.pop(number, None)) and not done:  # refused, so it lowered nothing
            case.autos |= outranked
        for commands, stands in ((case.raises, done and not case.claimed), (case.autos, done)):
            if commands.pop(number, None) is not None and stands:
                commands[number] = True

    def _on_shown(self, case, mode, trip):
        if mode in ("off", "shadow"):
            case.end_authority(also_waiting=False)
        case.in_auto, case.steered_at = mode == "auto", self._now

    def _on_site_read(self, _, limits):
        self._limits.append(limits)
        self._longest_move = max(self._longest_move, limits[2])

    def _on_site_in_force(self, _, limits):
        self._limits = [limits]

    def _forget_changes_if_untimed(self):
        """Only the wall clock outlives a gateway, so one that is set while it is away misdates the changes of stage."""
        for case in self._cases.values() if abs(self._died_at - self._clock_set_at) < 30 else ():
            case.changes.clear()

    def _on_died(self, _):
        self._died_at = self._now
        self._forget_changes_if_untimed()
        self._waiting.clear()
        for case in self._cases.values():
            case.end_authority(also_waiting=True)
            case.may_release &= self._kind.watchdog == "none"

    def _on_error(self, _, text):
        self._require(False, None, text)

    def _on_stuck(self, _):
        """A block has stayed in remote after a release, and so looks like one that somebody else has taken."""
        self._stuck_until = self._now + self._watchdog_s

    def _on_fault(self, _, name, for_s):
        if name == "clock_jump":
            self._clock_set_at = self._now
            self._forget_changes_if_untimed()
        if name == "frozen_server":  # it goes on showing a block in remote after its release
            self._stuck_until = max(self._stuck_until, self._now + for_s)
        if name == "pause":
            self._paused_until = max(self._paused_until, self._now + for_s)

    def _on_ended(self, _):
        self._require(all(self._now - at < 60 for at in self._waiting.values()), None, "a command was never answered")
