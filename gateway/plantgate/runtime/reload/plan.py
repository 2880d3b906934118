"""All that a reload will do, worked out from the files alone. It takes time and changes nothing: use a thread."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from plantgate.config.rules import Breach
from plantgate.config.site import LoopSpec
from plantgate.core.records import Event
from plantgate.runtime.gateway import Gateway, LoadedSite
from plantgate.runtime.loop import Loop
from plantgate.runtime.policy_folders import PolicyFolders
from plantgate.runtime.policy_runner import misfits
from plantgate.runtime.ports import Kept
from plantgate.runtime.reload import changes
from plantgate.runtime.reload.changes import ReloadEffect, SiteChange
from plantgate.runtime.wiring import Wiring
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.policy import Policy

_MAY_BE_CUT = "The site file has lost its last lines. If it was cut off by mistake, restore it, reload and resume."


class RunningPolicies(PolicyFolders):
    """An engineer's choices for one loop as they run now, whatever has happened to their files. It reads nothing."""

    def __init__(self, loaded: LoadedSite, loop: Loop) -> None:
        super().__init__(loaded.path)
        self._running = {loop.kept.challenger: loop.challenger, loop.kept.policy: loop.policy}

    def load(self, loop_name: str, loop: LoopSpec, name: str) -> Policy:
        policy = self._running[name]
        assert policy
        if breaches := list(misfits(loop_name, loop, policy)):
            raise ProblemError(*(Problem(self._site_file.name, *breach) for breach in breaches))
        return policy


@dataclass
class ReloadPlan:
    loaded: LoadedSite
    wirings: dict[str, Wiring]
    plants: dict[str, SiteChange] = field(default_factory=dict)
    loops: dict[str, SiteChange] = field(default_factory=dict)
    drafts: dict[str, Loop] = field(default_factory=dict)  # each changed or new loop, as a start would make it
    start_events: dict[str, list[Event]] = field(default_factory=dict)  # of each new loop
    unproven: dict[str, str] = field(default_factory=dict)  # what a loop's new policy lacks for auto
    breaches: list[Breach] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def keeps_link(self, plant: str) -> bool:
        return plant not in self.plants or self.plants[plant].effect is ReloadEffect.UPDATED

    def loops_with(self, *effects: ReloadEffect) -> list[str]:
        return [name for name, change in self.loops.items() if change.effect in effects]


def make_plan(gateway: Gateway, fresh: LoadedSite, departed: Mapping[str, Kept]) -> ReloadPlan:
    """`departed` is what each loop kept that an earlier reload removed."""
    old = gateway.loaded
    loaded = _like_the_running(gateway, fresh)
    site = loaded.site
    plan = ReloadPlan(loaded, {name: Wiring.of(site, name) for name in site.plants})
    plan.breaches += changes.needing_a_restart(old.site.service, site.service)
    for name in old.site.plants | site.plants:
        if change := changes.plant_change(name, old.site.plants.get(name), site.plants.get(name)):
            plan.plants[name] = change
    for name in old.site.loops | site.loops:
        before, spec = old.site.loops.get(name), site.loops.get(name)
        others = tuple(_beside_the_table(name, old, loaded)) if before and spec else ()
        reconnected = bool(before and not all(map(plan.keeps_link, (before.plant, *before.borrowed.values()))))
        if change := changes.loop_change(name, before, spec, others, reconnected=reconnected):
            # It must not go on in auto without limits or constraints that nobody meant to remove.
            in_doubt = fresh.may_be_cut and before and spec and changes.lost_safeguards(before, spec)
            plan.loops[name] = change._replace(effect=ReloadEffect.RESTARTED) if in_doubt else change
    if fresh.may_be_cut and (plan.loops or plan.plants):
        plan.notes.append(_MAY_BE_CUT)

    for name in plan.loops_with(ReloadEffect.ADDED):
        last, wiring = departed.get(name) or gateway.journal.kept(name), plan.wirings[site.loops[name].plant]
        plan.drafts[name], plan.start_events[name] = gateway.build(loaded, name, wiring, last, gateway.policy_folders)
    for name in plan.loops_with(ReloadEffect.UPDATED, ReloadEffect.RESTARTED):
        loop, spec = gateway.loops[name], site.loops[name]
        if loop.kept.policy and loop.kept.site_policy == spec.policy:  # an engineer's choice, which stands
            plan.breaches += misfits(name, spec, loop.policy)
        if not plan.breaches:
            folders = RunningPolicies(loaded, loop)
            plan.drafts[name], _ = gateway.build(loaded, name, plan.wirings[spec.plant], loop.kept, folders)
    plan.notes += [note for draft in plan.drafts.values() for note in _invalid_held_inputs(draft)]
    return plan


def _like_the_running(gateway: Gateway, fresh: LoadedSite) -> LoadedSite:
    """A policy that has not changed stays the same object, so its loops keep their histories and share its calls."""
    in_use = [runner.policy for loop in gateway.loops.values() for runner in list(loop.lineup.values())]
    known = {(policy.folder.name, policy.digest): policy for policy in (*gateway.loaded.policies.values(), *in_use)}
    policies, fallbacks = (
        {name: known.get((policy.folder.name, policy.digest), policy) for name, policy in by_loop.items()}
        for by_loop in (fresh.policies, fresh.fallbacks)
    )
    before = gateway.loaded.site.loops
    loops = {name: changes.in_running_order(before.get(name), spec) for name, spec in fresh.site.loops.items()}
    return replace(fresh, site=fresh.site.model_copy(update={"loops": loops}), policies=policies, fallbacks=fallbacks)


def _beside_the_table(name: str, old: LoadedSite, new: LoadedSite) -> Iterator[str]:
    for key, before, after in (("policy", old.policies, new.policies), ("fallback", old.fallbacks, new.fallbacks)):
        if name in before and name in after and before[name].digest != after[name].digest:
            yield f"the files of its {key}: {before[name].digest:.8} to {after[name].digest:.8}"
    if name in old.models and name in new.models and old.models[name] != new.models[name]:
        yield "the file of its model has changed"
    before_s, after_s = (each.site.plants[each.site.loops[name].plant].scan_s for each in (old, new))
    if before_s != after_s:
        yield f"its plant's scan_s: {before_s:g} to {after_s:g}"


def _invalid_held_inputs(loop: Loop) -> Iterator[str]:
    for name, value in loop.kept.inputs.items():
        spec = loop.setup.spec.inputs[name]
        if not spec.valid[0] <= value <= spec.valid[1]:
            yield f"Loop {loop.name} cannot run until {name} is set: {value:g} {spec.unit} is no longer valid."
