"""Prove on the real plant that the DCS gives the loop without a bump, and takes it back in each of three ways.

The drill runs the real gateway in advisory and approves nothing. So its only setpoint writes are the journalled copies
of the working setpoint that any engage makes, and every condition that would trip the loop trips the drill. Beside
the gateway, the witness resumes the heartbeat after a shed, and puts back the mode that it found.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

from plantgate.commissioning.drill.instruments import SILENCED, Sight, SwitchedPlant, Witness
from plantgate.commissioning.drill.modes import KnownModes, standing
from plantgate.commissioning.drill.report import DrillReport, Result
from plantgate.config.handshake import HandshakeSpec
from plantgate.config.nodes import parse_node
from plantgate.config.site import LoopSpec, Site
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Mode, Phase
from plantgate.core.state import Handshake
from plantgate.opcua.redundancy import live_plant
from plantgate.runtime.gateway import Gateway, LoadedSite, RefusedError
from plantgate.runtime.journal_reading import DRILL
from plantgate.runtime.ports import LinkError
from plantgate.service.run import on_signals, opened, scanning
from plantgate.service.site_file import with_one_loop
from plantgate_common.problems import Problem, ProblemError

READY_WITHIN_S = 10
BUMP_SHARE = 0.02  # of an output's range: a DCS grants within a tolerance, and its own controller moves until then
EARLY_SHARE = 0.9  # of watchdog_s: a block that leaves remote sooner may have been taken by an operator
_REASON = "Drill."
_WATCHDOG = "Do not run this loop until the DCS's watchdog works, and handshake.watchdog_s states its time."
_RETURNS = "Nobody would have asked for that. Set the block to stay out of remote after a shed."
_LEFT_ALONE = "The drill leaves it so. Run it again once the operator agrees."


class _FailedError(Exception):
    """The step failed. The message says how, and what to do."""


def drill_site(loaded: LoadedSite, name: str | None) -> LoadedSite:
    """The site with only the loop to drill, and its plant."""
    loaded = with_one_loop(loaded, name)
    ((name, loop),) = loaded.site.loops.items()
    if not loop.handshake:
        cause = "is none, so nothing can take this loop back and there is nothing to drill"
        raise ProblemError(
            Problem(str(loaded.path), f"loops.{name}.handshake", cause, "Put a handshake in the DCS first.")
        )
    # With a faceplate, an operator could approve one of the drill's recommendations, and so move the setpoint.
    loops = {name: loop.model_copy(update={"faceplate": None})}
    return replace(loaded, site=loaded.site.model_copy(update={"loops": loops}))


def watchdog_sharers(site: Site, name: str) -> dict[str, LoopSpec]:
    """The other loops whose blocks feel this one's heartbeat."""

    def watchdog(loop: LoopSpec) -> object:
        node = loop.handshake and loop.handshake.heartbeat and loop.handshake.heartbeat.node
        return node and (loop.plant, parse_node(node, site.plants[loop.plant].namespace))

    own = watchdog(site.loops[name])
    return {other: loop for other, loop in site.loops.items() if own and other != name and watchdog(loop) == own}


async def run_drill(loaded: LoadedSite, report: DrillReport) -> None:
    """Fill in the report. Raises `ProblemError` only before the first write."""
    async with opened(loaded) as gateway:
        drill = _Drill(gateway, report)
        steps = asyncio.create_task(drill.run())
        with on_signals(steps.cancel):
            async with scanning(gateway):
                await asyncio.wait([steps])
                await drill.put_back()
        if not steps.cancelled():
            steps.result()


class _Drill:
    _known: KnownModes

    def __init__(self, gateway: Gateway, report: DrillReport) -> None:
        loaded = gateway.loaded
        (self._loop,) = gateway.loops.values()
        self._scanner = gateway.scanners[self._loop.setup.spec.plant]
        self._gateway, self._report, self._who = gateway, report, DRILL.format(report.who)
        spec, link = self._scanner.spec, self._scanner.link
        plant = partial(live_plant, self._scanner.name, spec, loaded.path, loaded.state_dir)
        link.plant = self._switch = SwitchedPlant(plant())
        self._switch.on.clear()  # until the witness is in, so that a wrong password is sent only once
        loops = {**loaded.site.loops, **report.sharers}
        self._witness = Witness(plant(), spec, self._loop.name, loops, self._loop.kept.inputs)
        self._spec = cast("HandshakeSpec", self._loop.setup.spec.handshake)
        self._operator_may_have_acted = False
        self._mode_before = self._loop.state.mode
        self._watchdog_s = self._loop.setup.watchdog_s
        self._slack_s = max(1.0, self._watchdog_s / 5)  # for the DCS's own scan, and its OPC UA server's

    async def run(self) -> None:
        await self._prepare()
        steps: dict[str, Callable[[], Awaitable[str]]] = {
            # The first stay outlasts the watchdog, to show that the heartbeat is what keeps the loop.
            "Engage": partial(self._engage, self._watchdog_s + self._slack_s),
            "Hand back": self._hand_back,
            "Engage again": self._engage,
            "Stop the heartbeat": self._fall_silent,
            "Engage once more": self._engage,
            "Drop the connection": partial(self._fall_silent, drop=True),
        }
        if not self._spec.heartbeat:
            steps = {"Engage": self._engage, "Hand back": self._hand_back, "Stop the heartbeat": _no_watchdog}
        self._report.plan(steps)
        for name, step in steps.items():
            try:
                self._report.note(name, Result.PASS, await step())
            except (_FailedError, RefusedError, LinkError) as error:
                self._report.note(name, Result.FAIL, str(error))
                return  # a DCS that has failed once is not asked for the loop again
            except asyncio.CancelledError:
                self._report.note(name, Result.INTERRUPTED, "")
                raise

    async def put_back(self) -> None:
        """However the drill ended: hand back, and leave the loop's mode as it was found."""
        try:
            if self._report.steps:
                await self._recover()
                await self._gateway.set_mode(self._loop.name, self._mode_before, self._who, _REASON)
                await self._witness.connect()  # afresh: a fault may have ended its session too
                free = await self._witness.until(_is_free, self._watchdog_s + self._slack_s)
                self._report.handed_back = free is not None
                if free:
                    await self._put_back_modes()
        except (_FailedError, RefusedError, LinkError):
            self._report.handed_back = False
        finally:
            self._report.trip = self._loop.state.trip.message if self._loop.state.trip else ""
            await self._witness.close()

    async def _put_back_modes(self) -> None:
        """`release` names one mode, and the block may have been found in another."""
        loop, witness = self._loop, self._witness
        sight = await witness.until(lambda _: not loop.state.handshake.pulses, self._watchdog_s) or witness.sights[-1]
        taken = loop.state.trip and loop.state.trip.condition is not Condition.ENGAGE_TIMEOUT
        if not (taken or self._operator_may_have_acted or self._known.strangers(sight.scan)):
            with suppress(LinkError):  # the report then says what is left
                for tag, before in self._known.to_put_back(sight.scan).items():
                    await witness.put(tag, before)
                await witness.until(lambda sight: not self._known.to_put_back(sight.scan), self._slack_s)
        self._report.not_as_found = self._known.not_as_found(witness.sights[-1].scan)

    async def _prepare(self) -> None:
        try:
            if trip := self._loop.state.trip:
                raise _FailedError(f"It has tripped. {trip.message} Have an operator acknowledge that first.")
            await self._witness.connect()
            self._switch.on.set()
            await self._await_ready()
            if not _is_free(sight := await self._witness.look()):
                raise _FailedError("The DCS does not show in_control off. Stop whatever else has this loop.")
            _fail_if_stirred(sight)
            self._known = KnownModes(self._spec, sight.scan)
        except (_FailedError, LinkError) as error:
            key = f"loops.{self._loop.name}"
            raise ProblemError(Problem(str(self._gateway.loaded.path), key, "cannot be drilled", str(error))) from None

    async def _engage(self, stay_s: float = 0) -> str:
        await self._recover()
        self._fail_if_tripped()
        await self._await_ready()
        loop, witness = self._loop, self._witness
        _fail_if_stirred(sight := await witness.look())
        if self._spec.engage and (strangers := self._known.strangers(sight.scan)):
            raise _FailedError(f"Somebody has changed the mode: {strangers}. {_LEFT_ALONE}")
        first = len(witness.sights) - 1
        asked = asyncio.create_task(self._gateway.set_mode(loop.name, Mode.ADVISORY, self._who, _REASON))

        def has_ended(sight: Sight) -> bool:
            return asked.done() and (sight.in_control or loop.state.mode is not Mode.ADVISORY)

        try:
            if not self._spec.engage:
                await witness.until(
                    lambda sight: has_ended(sight) or loop.state.handshake.following.expected, READY_WITHIN_S
                )
                if not has_ended(witness.sights[-1]):
                    self._ask("switch the block to its remote setpoint")
            await witness.until(
                has_ended, loop.setup.engage_timeout_s * max(1, len(self._spec.engage)) + self._watchdog_s
            )
        finally:
            await asked  # also on Ctrl-C, so that the hand-back comes after it
        self._fail_if_tripped()
        granted = next((at for at in range(first, len(witness.sights)) if witness.sights[at].in_control), None)
        if granted is None:
            raise _FailedError("The DCS did not grant control. Switch the operator's permit on.")
        took_s = witness.sights[granted].at - loop.state.handshake.requested_at

        stay_s = max(stay_s, loop.setup.readback_wait_s + loop.setup.scan_s)
        lost = await witness.until(lambda sight: _is_free(sight) or loop.state.trip or sight.stirred, stay_s)
        _fail_if_stirred(witness.sights[-1])
        bumps = self._judge_bumps(witness.sights[granted - 1], [s for s in witness.sights[granted:] if s.in_control])
        self._fail_if_tripped()
        if lost:
            self._operator_may_have_acted = True
            raise _FailedError("The DCS took the loop back while the heartbeat moved. See why in the DCS.")
        return f"Granted in {took_s:.2f} s, and kept for {stay_s:.1f} s. {bumps}"

    def _judge_bumps(self, before: Sight, after: list[Sight]) -> str:
        bumps, too_large = [], False
        for place, output in enumerate(self._loop.setup.outputs):
            start, *later = (sight.scan.outputs[place].readback for sight in (before, *after))
            if isinstance(start, str):
                raise _FailedError(f"The read-back of {output.name} was {start} at the grant. Check its tag.")
            bump = max((abs(value - start) for value in later if not isinstance(value, str)), default=0)
            limit = max(output.tolerance, BUMP_SHARE * (output.spec.range[1] - output.spec.range[0]))
            too_large |= not bump <= limit
            bumps.append(f"{output.name} {output.with_unit(f'{bump:.3g}')} (limit {limit:.3g})")
        if too_large:
            raise _FailedError(f"Bump: {', '.join(bumps)}. The DCS must grant only when its two setpoints agree.")
        return f"Bump: {', '.join(bumps)}."

    async def _hand_back(self) -> str:
        limit_s = self._watchdog_s - self._loop.setup.scan_s  # any later, and the watchdog may have done it
        if not self._spec.release:
            limit_s = self._watchdog_s + self._slack_s if self._spec.heartbeat else self._loop.setup.engage_timeout_s
        started = time.monotonic()
        await self._gateway.set_mode(self._loop.name, Mode.SHADOW, self._who, _REASON)
        if not (self._spec.release or self._spec.heartbeat):
            self._ask("take the block out of remote")
        free = await self._witness.until(_is_free, started + limit_s - time.monotonic())
        if not free or free.at - started > limit_s:
            remedy = "It must let go at the writes of a hand-back." if self._spec.release else _WATCHDOG
            raise _FailedError(f"The DCS still followed after {limit_s:.2f} s. {remedy}")
        await self._let_settle()
        how = " Only its watchdog gives it back, since release is empty." * (
            not self._spec.release and self._loop.setup.spec.has_watchdog
        )
        return f"The DCS had the loop back in {free.at - started:.2f} s (limit {limit_s:.2f}).{how}"

    async def _fall_silent(self, *, drop: bool = False) -> str:
        await self._switch.switch_off()
        last = self._loop.state.handshake
        if drop:
            await self._switch.plant.drop()
        limit_s = self._watchdog_s + self._slack_s
        wait_s = limit_s + self._watchdog_s
        shed = await self._witness.until(_is_free, wait_s)
        if not shed:
            raise _FailedError(f"No shed in {wait_s:.1f} s: a dead gateway would keep this loop. {_WATCHDOG}")
        took_s = shed.at - self._switch.last_write_at
        measured = f"Shed {took_s:.2f} s after the last heartbeat"
        if took_s < EARLY_SHARE * self._watchdog_s:
            self._operator_may_have_acted = True
            if strangers := self._known.strangers(shed.scan):
                raise _FailedError(f"{measured}, but {strangers}, which may be an operator's doing. {_LEFT_ALONE}")
        # The gateway writes on scans up to half of watchdog_s old, so a much shorter timer is wrong too.
        if took_s > limit_s or (not drop and took_s < self._watchdog_s / 2):
            raise _FailedError(f"{measured}, but handshake.watchdog_s is {self._watchdog_s:g}. {_WATCHDOG}")
        await self._expect_no_request(measured)
        if drop:
            return f"{measured} (limit {limit_s:.2f})."
        if await self._returns(last):
            raise _FailedError(f"{measured}, but it returned to remote when the heartbeat came back. {_RETURNS}")
        return f"{measured} (limit {limit_s:.2f}), and stayed out when it came back."

    async def _expect_no_request(self, measured: str) -> None:
        """Where modes are all that `engage` writes, they show a return without the risk of causing one."""
        spec, witness = self._spec, self._witness
        await witness.until(lambda sight: not standing(spec, sight.scan), self._slack_s)
        self._known.learn_modes(seen := witness.sights[-1].scan)
        if (left := standing(spec, seen)) and len(left) == len(spec.engage):
            await witness.release(self._loop.setup)
            stays = "request stayed on" if spec.request else f"{left[0].node} still asks for remote"
            raise _FailedError(f"{measured}, but {stays}: the block can return to remote by itself. {_RETURNS}")
        await self._let_settle()

    async def _returns(self, last: Handshake) -> bool:
        """Whether the block goes back to remote at a heartbeat alone. If it does, it is handed back at once."""
        setup, witness = self._loop.setup, self._witness
        try:
            return await witness.beat(setup, last, self._watchdog_s)
        finally:  # also on Ctrl-C
            if witness.sights[-1].in_control or standing(self._spec, witness.sights[-1].scan):
                await witness.release(setup)

    async def _let_settle(self) -> None:
        """A block may take several of its own scans to reach the state in which it then stays."""
        await asyncio.sleep(self._slack_s / 4)
        self._known.learn_tests((await self._witness.look()).scan)

    def _ask(self, what: str) -> None:
        hint = " In a rehearsal, `plantgate sim remote` switches it." * self._scanner.spec.rehearsal
        self._report.show(f"Ask the operator to {what} now, within {self._loop.setup.engage_timeout_s:g} s.{hint}")

    async def _recover(self) -> None:
        """Give the gateway its link again, and acknowledge the trip if the drill caused it."""
        loop = self._loop
        if not self._switch.on.is_set():
            await self._await(lambda: "" if loop.state.trip else "The gateway did not notice its link go.")
            self._switch.on.set()
            await self._await(lambda: self._scanner.link.failure)
        if _is_ours(loop.state.trip):
            await self._gateway.acknowledge(loop.name, self._who)

    async def _await_ready(self) -> None:
        def obstacle() -> str:
            for finding in self._loop.view.findings:
                return f"{finding.message} {finding.remedy}"
            return self._scanner.unready or ("" if self._loop.state.phase is Phase.IDLE else "The DCS has not let go.")

        await self._await(obstacle)

    async def _await(self, obstacle: Callable[[], str]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(READY_WITHIN_S + self._scanner.spec.stale_s):
                while obstacle():  # noqa: ASYNC110 - the scanner has no event for these
                    await asyncio.sleep(self._scanner.spec.scan_s / 4)
        if cause := obstacle():
            raise _FailedError(cause)

    def _fail_if_tripped(self) -> None:
        if trip := self._loop.state.trip:
            raise _FailedError(f"{trip.message} {trip.remedy}")


async def _no_watchdog() -> str:
    raise _FailedError(
        'handshake.heartbeat is "none", so a dead gateway would keep this loop. It is not safe without a watchdog.'
    )


def _is_free(sight: Sight) -> bool:
    return sight.in_control is False


def _fail_if_stirred(sight: Sight) -> None:
    if sight.stirred:
        raise _FailedError(
            f"Its watchdog also serves {', '.join(sight.stirred)}, which the DCS does not show out of remote. "
            "The drill's heartbeat would keep that alive. Have the operator take it out of remote."
        )


def _is_ours(trip: Finding | None) -> bool:
    return trip is not None and SILENCED in trip.detail
