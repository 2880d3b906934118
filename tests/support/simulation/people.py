"""Operators and engineers, who ask things of a simulated gateway as its API would."""

import itertools

from plantgate.core.experiments.step_test import plan_for
from plantgate.core.records import Mode
from plantgate.runtime.gateway import RefusedError, UnknownError
from plantgate_common.problems import ProblemError
from support.simulation.site import NARROW, WIDE

WHO = "ada"


class People:
    def __init__(self, run):
        self._run, self._chance, self._note, self._numbers = run, run.chance, run.timeline.note, itertools.count()
        self._refused_as_left = {}

    def meddle(self):
        """Any one thing, wise or not."""
        name = self._chance.choice(self._run.loops)
        deeds = [(self._set_mode, name, mode) for mode in (*Mode, Mode.AUTO, Mode.ADVISORY)]
        deeds += [(self._stop,), (self._acknowledge, name), (self._resume,), (self._reload,), (self._reload,)]
        deeds += [(self._step_test, name, alone) for alone in (False, True)]
        self._start(*self._chance.choice(deeds))

    def tend(self, *, to_auto=False):
        """What a good operator does: get each loop back in service, and answer its recommendation."""
        views = {name: loop.view.latest.state for name, loop in self._run.gateway.loops.items() if self._run.serving}
        if any(state.resume_mode for state in views.values()):
            self._start(self._resume)
        for name, state in views.items():
            if (block := self._run.dcs.blocks[name]).in_control and self._is_left_in_remote(name, state):
                block.take_over(0)
            if state.recommendation and not to_auto and self._chance.random() < 0.8:
                self._start(self._approve, name, state.recommendation)
            elif state.mode is not Mode.AUTO and not state.resume_mode and (to_auto or self._chance.random() < 0.4):
                self._start(*(self._acknowledge, name) if state.trip else (self._set_mode, name, Mode.AUTO))

    def _is_left_in_remote(self, name, state):
        """As the console says, or the refusal of a loop that is off."""
        return (state.hold and state.hold.condition == "left_in_remote") or self._refused_as_left.pop(name, False)

    def _start(self, deed, *arguments):
        if self._run.serving and self._run.process.alive:
            self._run.process.create_task(deed(self._run.gateway, *arguments))

    async def _ask(self, name, what, call, values=None):
        self._note("asked", name, number := next(self._numbers), what, values)
        try:
            await call
        except (RefusedError, UnknownError, ProblemError) as refusal:
            self._refused_as_left[name] = "still in remote" in str(refusal)
            self._note("answered", name, number, False)
        else:
            self._note("answered", name, number, True)

    async def _set_mode(self, gateway, name, mode):
        await self._ask(name, str(mode), gateway.set_mode(name, mode, WHO))

    async def _stop(self, gateway):
        await self._ask(None, "stop", gateway.stop_all(WHO))

    async def _acknowledge(self, gateway, name):
        await self._ask(name, "acknowledge", gateway.acknowledge(name, WHO))

    async def _approve(self, gateway, name, recommendation):
        await self._ask(name, "approve", gateway.approve(recommendation.id, WHO), recommendation.values)

    async def _step_test(self, gateway, name, alone):
        if loop := gateway.loops.get(name):
            plan = plan_for(loop.setup, (3,) * len(loop.setup.outputs), 30, alone)
            await self._ask(name, "step test", gateway.start_experiment(name, plan, WHO))

    async def _resume(self, gateway):
        modes = {name: mode for name, loop in gateway.loops.items() if (mode := loop.view.latest.state.resume_mode)}
        numbers = {name: next(self._numbers) for name in modes}
        for name, mode in modes.items():
            self._note("asked", name, numbers[name], f"resume {mode}", None)
        for name, refusal in (await gateway.resume(dict.fromkeys(modes), WHO)).items():
            self._note("answered", name, numbers[name], not refusal)

    async def _reload(self, gateway):
        run, choice = self._run, self._chance.choice
        edits = [
            *[{"limits": NARROW if run.edition.limits == WIDE else WIDE}] * 4,
            {"sensor": choice(("PV", "SparePV"))},
            {"loops": run.loops[: choice((1, 3, 3))]},
            {"endpoint": choice(("opc.tcp://plc:4840", "opc.tcp://other:4840"))},
        ]
        run.edition = run.edition._replace(**choice(edits))
        await self._ask(None, "reload", run.reload(WHO))
