"""Holds a plan against the live servers and the journal, as `check` and an activation would. It writes nothing."""

import asyncio
from collections.abc import Callable, Sequence

from plantgate.config.rules import Breach
from plantgate.core.records import Mode
from plantgate.runtime import checks
from plantgate.runtime.gateway import Gateway, LoadedSite
from plantgate.runtime.ports import LinkError, NodeFacts, Plant
from plantgate.runtime.reload.changes import ReloadEffect
from plantgate.runtime.reload.plan import ReloadPlan

PlantMaker = Callable[[LoadedSite, str], Plant]
_UNCHECKED = "Plant {} could not be reached, so its tags will be checked when it connects: {}"


async def vet(gateway: Gateway, plan: ReloadPlan, make_plant: PlantMaker) -> None:
    """Adds what it finds to the plan."""
    touched = [name for name in plan.wirings if touches(gateway, plan, name)]
    await asyncio.gather(*(_vet_plant(gateway, plan, name, make_plant) for name in touched))
    for name in plan.loops_with(ReloadEffect.UPDATED):
        loop, draft = gateway.loops[name], plan.drafts[name]
        if draft.policy.digest == loop.policy.digest:
            continue
        lacking = await gateway.evidence(draft, draft.policy)
        if not draft.fallback:
            lacking = lacking or loop.lineup.too_soon_for_auto(draft.setup, gateway.clock.now(), draft.policy)
        if lacking:
            plan.unproven[name] = lacking
            if loop.state.mode is Mode.AUTO:
                plan.breaches.append(Breach(f"loops.{name}.policy", "cannot be swapped in auto", lacking))


def touches(gateway: Gateway, plan: ReloadPlan, plant: str) -> bool:
    """Whether anything changes in what the plant scans, or in how."""
    sites = (gateway.loaded.site, plan.loaded.site)
    specs = (site.loops[name] for site in sites for name in plan.loops if name in site.loops)
    return plant in plan.plants or any(plant in (spec.plant, *spec.borrowed.values()) for spec in specs)


async def _vet_plant(gateway: Gateway, plan: ReloadPlan, name: str, make_plant: PlantMaker) -> None:
    running, wiring = gateway.scanners.get(name), plan.wirings[name]
    if running and plan.keeps_link(name):
        if staged := await running.link.stage(wiring):
            plan.breaches += _new_breaches(gateway, plan, name, staged.facts)
        else:
            plan.notes.append(_UNCHECKED.format(name, running.link.failure))
        return
    plant = make_plant(plan.loaded, name)
    try:
        facts = await plant.connect(wiring.nodes, wiring.polled)
        plan.breaches += checks.heartbeat_breaches(name, plan.loaded.site.plants[name], facts)
        plan.breaches += _new_breaches(gateway, plan, name, facts)
    except LinkError as error:
        if running and not running.link.failure:  # a link that works is never given up for one that does not
            plan.breaches.append(Breach(f"plants.{name}", error.cause, error.remedy))
        else:
            plan.notes.append(_UNCHECKED.format(name, error))
    finally:
        await plant.close()


def _new_breaches(gateway: Gateway, plan: ReloadPlan, plant: str, facts: Sequence[NodeFacts]) -> list[Breach]:
    """A tag that was at fault already does not stand in the way of other changes."""
    spec, wiring = plan.loaded.site.plants[plant], plan.wirings[plant]
    arriving = plan.loops_with(ReloadEffect.ADDED, ReloadEffect.RESTARTED)
    lent = {key: loan for key, loan in wiring.lent.items() if key[0] in arriving}
    found = [
        breach
        for (loop, _), (tag, place) in lent.items()
        for breach in checks.tag_breaches(f"loops.{loop}.{tag.key}", tag, facts[place], spec)
    ]
    for name in (name for name in plan.drafts if name in wiring.loops):
        known = gateway.loops[name].breaches if name in gateway.loops else ()
        breaches = checks.node_breaches(name, plan.loaded.site.loops[name], spec, wiring.loops[name], facts)
        found += [breach for breach in breaches if breach not in known]
    return found
