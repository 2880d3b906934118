"""A loop in auto on a plant that may have changed since its model was made, to run step tests on."""

import numpy as np

from plantgate.config.site import ConstraintsSpec
from plantgate.core.experiments import step_test, sufficiency
from plantgate.core.records import EventKind, StartExperiment
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.identify.recording import Recording, Timing
from plantgate.design.twins.identified import IdentifiedTwin
from plantgate_policies.saving import build_policy
from support.other_plants import PLANTS
from support.policies import document


def pi(name, kp, ki):
    """For u, from the error of y."""
    error = {"name": "error", "input": "y_target", "minus": "y", "unit": "K"}
    actions = [{"output": "u", "unit": "%", "type": "delta"}]
    return build_policy(document("pid", [error], actions, kp=kp, ki=ki, interval_s=PLANTS[name][1].interval_s), {})


class SteppedLoop:
    """One of `PLANTS`, at rest on target. With `room`, each measurement is constrained to that far above its rest."""

    def __init__(self, name, policy, *, gain=1.0, dead_time=1.0, room=None, seed=0, **inputs):
        self.model, spec = PLANTS[name]
        self.twin = IdentifiedTwin(self.model)
        self.twin.reset(gain=gain, dead_time=dead_time, seed=seed)
        self.rest = {name: self.twin.true_values()[name] for name in self.model.outputs}
        changes = {"inputs": {key: item.model_copy(update=inputs.get(key)) for key, item in spec.inputs.items()}}
        if room:
            limits = {name: {"max": rest + room} for name, rest in self.rest.items()}
            changes["constraints"] = ConstraintsSpec(model="model.toml", limits=limits)
        held, model = {target: self.rest[name] for name, target in spec.targets.items()}, self.model if room else None
        spec = spec.model_copy(update=changes)
        self.loop = ClosedLoop(spec, policy, self.twin, held, model, shadow_decisions=3)
        self.beats, self.cycled = [], False
        self.run(3)

    def run(self, decisions, *commands):
        for count in range(decisions):
            self.beats.append(self.loop.scan(*(() if count else commands)))
            self.cycled |= bool(self.loop.watch.cycling)
            self.loop.wait(self.loop.setup.spec.interval_s)

    def test(self, amplitude, decisions, alone=None):
        """To its end, which it returns. `beats` then holds the test alone."""
        setup, self.beats = self.loop.setup, []
        self.plan = step_test.plan_for(
            setup, (amplitude,) * len(setup.outputs), decisions * setup.spec.interval_s, alone
        )
        self.run(1, StartExperiment("ada", self.plan))
        assert self.beats[0].decision.refusals == ("",), self.beats[0].decision.refusals
        while self.loop.state.experiment:
            self.run(1)
        return next(event for event in self.beats[-1].decision.events if event.kind is EventKind.EXPERIMENT_END)

    @property
    def highest(self):
        """The furthest that any true value has been above its rest."""
        return max(beat.true[name] - rest for beat in self.beats for name, rest in self.rest.items())

    @property
    def columns(self):
        scans = [beat.record.scan for beat in self.beats]
        rows = [(*scan.inputs, *(output.readback for output in scan.outputs)) for scan in scans]
        return dict(zip(self.loop.setup.names, np.transpose(rows), strict=True))

    def sufficiency(self):
        model = self.model
        return sufficiency.judge(self.columns, list(model.inputs), list(model.loads), list(model.outputs))

    def recording(self):
        model, columns, times_s = self.model, self.columns, np.array([beat.time_s for beat in self.beats])
        inputs, outputs = tuple(model.inputs), (*model.outputs, *model.loads)
        tables = [np.column_stack([columns[name] for name in names]) for names in (inputs, outputs)]
        units = dict.fromkeys(inputs + outputs, "")
        return Recording("test", inputs, outputs, times_s, *tables, Timing.BEFORE, units, loads=tuple(model.loads))
