"""What a loop takes over from the gateway's last run. Whatever a start has to change is an event."""

import logging
from dataclasses import replace
from typing import NamedTuple

from plantgate.config.site import LoopSpec
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Event, EventKind
from plantgate.core.state import Motion, Switching
from plantgate.runtime.policy_folders import PolicyFolders
from plantgate.runtime.ports import Clock, Kept
from plantgate_common.problems import ProblemError
from plantgate_common.units import same_unit
from plantgate_policies.policy import Policy

log = logging.getLogger("plantgate")


class Restored(NamedTuple):
    kept: Kept
    policy: Policy
    challenger: Policy | None
    events: list[Event]


def restore(name: str, spec: LoopSpec, last: Kept, site_policy: Policy, folders: PolicyFolders, at: float) -> Restored:
    """An engineer's choice of policy stands until the site file names another."""
    kept, events = _held_inputs(spec, last)
    if kept.site_policy != spec.policy:
        kept = replace(kept, policy=None, previous_policy=None, challenger=None)
    if kept.policy == folders.own_name(spec):
        kept = replace(kept, policy=None)

    chosen = _recall(name, spec, folders, kept.policy, kept.policy_digest)
    if kept.policy and not chosen and not kept.trip:
        # Nobody asked for the site file's policy, so somebody must acknowledge it before it gets the loop.
        detail = f"{kept.policy} no longer loads as it was activated, and {spec.policy} stands in its place"
        trip = Finding(Condition.POLICY_ERROR, detail)
        kept = replace(kept, trip=trip, tripped_at=at)
        events.append(Event(EventKind.TRIP, trip.condition, trip.message))
    policy = chosen or site_policy
    if last.policy_digest not in (None, policy.digest):
        events.append(Event(EventKind.POLICY, policy.digest, policy.folder.name))

    if challenger := _recall(name, spec, folders, kept.challenger, None):
        events.append(Event(EventKind.CHALLENGER, challenger.digest, kept.challenger or ""))
    elif last.challenger:
        events.append(Event(EventKind.CHALLENGER))
    kept = replace(
        kept,
        revision=kept.revision + 1,
        site_policy=spec.policy,
        policy=kept.policy if chosen else None,
        policy_digest=policy.digest,
        challenger=kept.challenger if challenger else None,
    )
    return Restored(kept, policy, challenger, events)


def motion_so_far(spec: LoopSpec, kept: Kept, clock: Clock) -> Motion:
    """The last run's moves and changes of stage, in monotonic time. A clock that went back does not age them."""
    places = {name: place for place, (name, output) in enumerate(spec.outputs.items()) if output.max_travel_per_min}
    now, wall = clock.now(), clock.wall()

    def monotonic(at: float) -> float:
        return now - max(0, wall - at)

    travel = tuple((places[name], monotonic(at), far) for name, at, far in kept.moves if name in places)
    switchings = {
        name: Switching(stage, None if changed_at is None else monotonic(changed_at), tuple(map(monotonic, starts)))
        for name, (stage, changed_at, starts) in kept.switchings.items()
        if name in spec.discrete
    }
    return Motion(travel=travel, switchings=switchings, guard_switchings=switchings)


def has_switchings(kept: Kept, motion: Motion, offset_s: float) -> bool:
    """False after a change of stage, and once the clock has been set, which would age the changes at the next start."""
    for name, each in motion.switchings.items():
        stage, changed_at, _ = kept.switchings.get(name) or (None, None, ())
        if stage != each.stage or (
            each.changed_at is not None and abs(each.changed_at + offset_s - (changed_at or 0)) > 1
        ):
            return False
    return True


def with_switchings(kept: Kept, motion: Motion, offset_s: float) -> Kept:
    """`offset_s` turns monotonic time into Unix time."""
    switchings = {
        name: (
            each.stage,
            None if each.changed_at is None else each.changed_at + offset_s,
            tuple(at + offset_s for at in each.starts),
        )
        for name, each in motion.switchings.items()
    }
    return replace(kept, switchings=switchings)


def _held_inputs(spec: LoopSpec, last: Kept) -> tuple[Kept, list[Event]]:
    """A kept value outside a narrowed `valid` stays, and holds the loop: `initial` in its place would be a surprise."""
    values, events = {}, []
    for name, given in spec.inputs.items():
        if given.initial is None:
            continue
        values[name] = last.inputs.get(name, given.initial)
        if not same_unit(unit := last.units.get(name, given.unit), given.unit):
            text = f"{given.initial:.15g} {given.unit}, as the unit has changed. It was {values[name]:.15g} {unit}."
            events.append(Event(EventKind.INPUT, name, text))
            values[name] = given.initial
    return replace(last, inputs=values, units={name: spec.inputs[name].unit for name in values}), events


def _recall(name: str, spec: LoopSpec, folders: PolicyFolders, folder: str | None, digest: str | None) -> Policy | None:
    if folder is None:
        return None
    try:
        policy = folders.load(name, spec, folder)
    except ProblemError as error:
        log.error("loop %s: policy %s no longer loads. %s", name, folder, error)
        return None
    if digest not in (None, policy.digest):
        log.error("loop %s: the files of policy %s have changed since it was activated", name, folder)
        return None
    return policy
