"""Seeded scenarios for a site's loop on a twin, of any kind.

    source = ScenarioSource(bind(open_twin(plant), read_loop(site, name)))     # probes the twin
    batch = source.draw(64, seed=1)              # gains and dead times from all over the uncertainty
    plant = batch.start(source.binding.twin.batch(batch.copies))               # a twin, at rest
    for stage in batch.play(plant, interval_s):  # once for each decision
        readings = stage.held | plant.measure()
        plant.step(setpoints, interval_s)
        loss = source.objective.loss(source.objective.terms(stage.held | plant.true_values() | setpoints, moves))

`batch.pick(3)` is one of them, and `batch.pick(np.tile(np.arange(64), 10))` all of them ten times over. `source.model`
is the twin's linear model, `source.objective.steps` the usual step of each signal, and `source.quick()` the same
source on a twin that computes in batches.

A scenario steps the targets, then the loads, then the targets again, and then adds an upset that nothing measures.
Each step is tried on the twin first, and is kept only if the outputs can answer it inside the loop's limits.
"""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plantgate.config.derived import sources_of
from plantgate.config.objective import Objective
from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.sensing.conditioning import SignalConditioner
from plantgate.design.probe.curves import step_response
from plantgate.design.probe.steps import MAX_DECISIONS, probe, refusal
from plantgate.design.scenarios.scenario import Scenario, Stage
from plantgate.design.twins.binding import Binding
from plantgate.design.twins.identified import IdentifiedTwin
from plantgate_sim.twin import Twin, Values

Rows = NDArray[np.intp]

# A plant changes after its test, so the variants are at least this wide, however sure the model is.
GAINS, DEAD_TIMES = (0.75, 1.25), (0.8, 1.2)
_WIDEST = (0.5, 2.0)  # a weak path's bounds can be many times its gain, and would be applied to every path

_USUAL = 0.25  # of a range
_SPARE = 0.08  # of an output's range is kept free at each end, to steer with
_FEWEST_DECISIONS = 24  # of a stage
_TRIES, _DRAWS = 5, 24


class ScenarioSource:
    def __init__(self, binding: Binding) -> None:
        binding = binding.with_free_targets()
        spec, twin = binding.loop.spec, binding.twin
        if not (spec.targets or spec.objective):
            remedy = 'Give each controlled input a target = "...", or the loop an objective.'
            raise refusal(binding, "does not say what it is for", remedy)
        self.binding, self.model = binding, probe(binding)
        self.gains, self.dead_times = _widened(GAINS, twin.gain_bounds), _widened(DEAD_TIMES, twin.dead_time_bounds)
        self.limits = {
            name: (*output.range, min(output.max_move, output.max_travel_per_min or math.inf))
            for name, output in spec.outputs.items()
        }
        """Each output's range and largest move."""
        outputs = self.model.outputs.values()
        self._tracked = [binding.measured.index(name) for name in spec.targets]
        self._ramps = np.array([output.integrates for output in outputs])
        self._count = len(spec.outputs)
        self._ranges = np.array([source.range for source in self.model.sources.values()])
        self.delay, self.stage_decisions, self._settling = self._timing()
        """In decisions: how long a move takes to show, and how long a stage lasts."""
        self._ramp_s = self.stage_decisions * spec.interval_s / 2
        self.steady_gains = np.array(
            [
                [
                    path.gain * (self._ramp_s * path.integrates if output.integrates else 1) if path else 0.0
                    for path in map(output.paths.get, self.model.sources)
                ]
                for output in outputs
            ]
        )
        """By measurement, and by output and then load. An integrator's is what it does in half a stage."""
        self._held_rows = sorted({*self._tracked, *np.flatnonzero(self._ramps).tolist()})
        spans = np.ptp(self._ranges[: self._count], axis=1)
        scaled = self.steady_gains[self._held_rows, : self._count] * spans
        sizes = np.maximum(np.abs(scaled).max(axis=1), 1e-300)
        self._inverse = spans[:, None] * np.linalg.pinv(scaled / sizes[:, None], rcond=1e-3) / sizes
        rest = Dynamics(self.model).rest()
        resting = [output.resting_near(at) for output, at in zip(spec.outputs.values(), rest.inputs, strict=True)]
        self._rest = np.concatenate([resting, rest.loads])
        self.objective = self._objective()
        self._bounds = self._room()

    def quick(self) -> Self:
        """Itself, if its twin computes in batches. Otherwise the same source on the twin's linear model."""
        if self.binding.twin.vectorised:
            return self
        other = copy.copy(self)
        other.binding = replace(self.binding, twin=IdentifiedTwin(self.model))
        return other

    @property
    def uncertainty(self) -> str:
        late = " and dead times of {:.2g} to {:.2g}".format(*self.dead_times) * bool(self.model.longest_dead_time_s)
        return f"gains of {self.gains[0]:.3g} to {self.gains[1]:.3g}{late} times the twin's"

    def corners(self) -> list[tuple[float, float]]:
        """Gain and dead time: the nominal plant, and then the extremes."""
        late = self.dead_times if self.model.longest_dead_time_s else (1.0,)
        return [(1.0, 1.0), *((gain, dead_time) for gain in self.gains for dead_time in late)]

    def draw(
        self,
        count: int,
        seed: int,
        *,
        gain: ArrayLike | None = None,
        dead_time: ArrayLike | None = None,
        anywhere: bool = True,
    ) -> Scenario:
        """A batch. `gain` and `dead_time` may be given for all or for each, in place of random ones.

        With `anywhere` false, each starts where the loop does.
        """
        chance, binding = np.random.default_rng(seed), self.binding
        gains = np.full(count, chance.uniform(*self.gains, count) if gain is None else gain, float)
        dead_times = np.full(count, chance.uniform(*self.dead_times, count) if dead_time is None else dead_time, float)
        walk = _Walk(self, gains, chance)
        kinds = ["target"] * bool(self._tracked) + ["load"] * bool(self.model.loads or walk.prices)
        anywhere = anywhere and not (self._ramps.any() or binding.loop.spec.discrete)
        rest = walk.step("start") if anywhere else walk.stage("start")
        stages = tuple(walk.step(kind) for kind in (*kinds, *kinds[:1], "upset"))
        setpoints = dict(zip(binding.loop.spec.outputs, walk.start.T, strict=False))
        stage_s = self.stage_decisions * self.model.period_s
        hidden_s = 0.0 if binding.twin.dead_time_s else self.model.longest_dead_time_s
        return Scenario(setpoints, rest, stages, stage_s, gains, dead_times, seed, hidden_dead_time_s=hidden_s)

    def losses(self, scenarios: Scenario, candidates: int, control: Callable[[Values], Values]) -> Array:
        """For searches: each candidate's mean loss in a batch, inside the outputs' limits but without the gateway.

        `control` takes the loop's inputs and setpoints and gives moves, as arrays that hold the whole batch for one
        candidate after another. Its first call is at rest, and those moves are not made.
        """
        batch = scenarios.pick(np.tile(np.arange(len(scenarios.gain)), candidates))
        plant, interval_s = batch.start(self.binding.twin.batch(len(batch.gain))), self.model.period_s
        see, clock = SignalConditioner(self.binding.loop.spec, interval_s).see_batch, itertools.count(0, interval_s)
        control(see({**batch.rest.held, **plant.measure(), **plant.setpoints}, next(clock)))
        total = np.zeros(len(batch.gain))
        for stage in batch.play(plant, interval_s):
            before = dict(plant.setpoints)
            for name, move in control(see({**stage.held, **plant.measure(), **before}, next(clock))).items():
                low, high, largest = self.limits[name]
                plant.setpoints[name] = (before[name] + move.clip(-largest, largest)).clip(low, high)
            plant.advance(interval_s)
            moves = {name: plant.setpoints[name] - before[name] for name in self.limits}
            values = self.binding.completed({**stage.held, **plant.true_values(), **plant.setpoints})
            total += self.objective.loss(self.objective.terms(values, moves))
        means = total.reshape(candidates, -1).mean(axis=1) / (len(batch.stages) * self.stage_decisions)
        return np.where(np.isnan(means), np.inf, means)

    def _timing(self) -> tuple[int, int, int]:
        """From the paths that matter: a weak one may be slow without making the loop slow."""
        delay, stage, settling, period_s = 0, _FEWEST_DECISIONS, 1, self.model.period_s
        for name, output in self.model.outputs.items():
            sizes = {key: abs(path.gain) * np.ptp(self.model.sources[key].range) for key, path in output.paths.items()}
            for key, path in output.paths.items():
                response = step_response(path, period_s, MAX_DECISIONS) / path.gain
                if path.integrates:
                    late = rise = done = max(0, math.ceil(MAX_DECISIONS - response[-1] / period_s - 0.01))
                    rise = 10 * late + _FEWEST_DECISIONS
                else:
                    late, rise = int(np.argmax(response > 0.05)) - 1, int(np.argmax(response > 0.63))
                    done = int(np.flatnonzero(np.abs(response - 1) > 0.01).max(initial=0))
                settling = max(settling, done + 1)
                aimed_at = name in self.binding.loop.spec.targets or not self._tracked
                if aimed_at and sizes[key] > 0.1 * max(sizes.values()):
                    delay, stage = max(delay, late), max(stage, 2 * rise + 5 * late)
        return delay, stage, settling

    def _objective(self) -> Objective:
        """A usual step of a target is one that takes a quarter of an output's range, or of the target's own."""
        spec, measured = self.binding.loop.spec, self.binding.measured
        plain = Objective.of(spec)
        spans = np.ptp(self._ranges, axis=1)
        steps = dict(plain.steps) | dict(zip(self.model.sources, (_USUAL * spans).tolist(), strict=True))
        needed = np.zeros(self._count)
        for row in self._tracked:
            name, moves = measured[row], np.abs(self._inverse[:, self._held_rows.index(row)])
            room = min(np.ptp(spec.inputs[key].valid) for key in (name, spec.targets[name]))
            reach = np.abs(self.steady_gains[row, : self._count]) @ spans[: self._count]
            steps[name] = _USUAL * float(min(room, reach, 1 / (moves / spans[: self._count]).max()))
            steps[spec.targets[name]], needed = steps[name], np.maximum(needed, moves * steps[name])
        if not self._ramps.any() and len(self._tracked) >= self._count:
            steps |= {name: max(float(move), steps[name] / 10) for name, move in zip(spec.outputs, needed, strict=True)}
        effects = self.steady_gains[:, : self._count] * [steps[name] for name in spec.outputs]
        for name, effect in zip(measured, np.abs(effects).max(axis=1), strict=True):
            if name not in spec.targets and effect:
                steps[name] = float(effect)
        if not plain.cost:
            return replace(plain, steps=steps)
        at = {**self.binding.held, **dict(zip(self.model.sources, self._rest, strict=True))}
        at |= {name: output.at_rest for name, output in self.model.outputs.items()}
        at = self.binding.completed(at)
        if not math.isfinite(cost := plain.cost(at)):
            raise refusal(self.binding, "cost_per_hour has no value where the twin rests", "Correct the formula.")
        moved = [
            at | {name: at[name] + side * change for name, change in zip((*measured, output), changes, strict=True)}
            for output, effect in zip(spec.outputs, effects.T, strict=True)
            for changes in [(*effect, steps[output])]
            for side in (1, -1)
        ]
        cost_step = np.nan_to_num([abs(plain.cost(values) - cost) for values in moved], posinf=0).max()
        return replace(plain, steps=steps, cost_step=float(cost_step) or abs(cost) or 1.0)

    def _room(self) -> Array:
        """Where each measurement may rest: clear of its limits, with room for noise and some overshoot."""
        spec, rows = self.binding.loop.spec, []
        for name, output in self.model.outputs.items():
            ends = np.array([spec.inputs[name].valid, self.objective.limits.get(name, (-math.inf, math.inf))])
            low, high = ends[:, 0].max(), ends[:, 1].min()
            margin = min(0.3 * self.objective.steps[name] + 4 * output.noise[0], (high - low) / 4)
            wanted = spec.inputs[spec.targets[name]].valid if name in spec.targets else (low, high)
            rows.append((max(low + margin, wanted[0]), min(high - margin, wanted[1])))
        return np.array(rows)


class _Walk:
    """A batch of plants on their way through a scenario, each at the rest that good control would bring it to."""

    def __init__(self, source: ScenarioSource, gains: Array, chance: np.random.Generator) -> None:
        self._source, self._gains, self._chance = source, gains, chance
        binding, count = source.binding, len(gains)
        self._twin = binding.twin if binding.twin.vectorised else binding.start()
        self.start = np.tile(source._rest, (count, 1))
        self._sources, self._upsets = self.start.copy(), np.zeros((count, source._count))
        self._values = self._settled(np.arange(count), self.start, None)
        self._held = {name: np.full(count, value) for name, value in binding.held.items()}
        cost = source.objective.cost
        priced = dict.fromkeys([*cost.names, *sorted(sources_of(binding.loop.spec, cost.names))] if cost else ())
        self.prices = [
            name for name in priced if name in binding.held and name not in binding.loop.spec.targets.values()
        ]

    def step(self, kind: str) -> Stage:
        source, count = self._source, self._source._count
        pending = np.arange(len(self._gains))
        for attempt in range(_TRIES):
            if not len(pending):
                break
            sources, upsets, values = self._propose(kind, pending, 0.6**attempt)
            if kind == "start":
                reached = self._settled(pending, sources, None)
            else:
                reached = self._settled(pending, self.start[pending], sources + self._padded(upsets))
            # What the twin really did becomes the target. A target that stays needs the outputs to make up the rest.
            free = ~source._ramps & (kind in ("start", "target") or ~np.isin(range(len(reached.T)), source._tracked))
            miss = np.where(source._ramps, 0.0, values) - reached
            values = np.where(free, reached, values)
            if kind != "start":
                sources[:, :count] += self._moves(np.where(free, 0.0, miss), pending)
            kept = self._fits(pending, sources, values, _SPARE / 2)
            self._sources[pending[kept]], self._values[pending[kept]] = sources[kept], values[kept]
            self._upsets[pending[kept]], pending = upsets[kept], pending[~kept]
        if kind == "start":
            self.start = self._sources.copy()
        return self.stage(kind)

    def _propose(self, kind: str, rows: Rows, scale: float) -> tuple[Array, Array, Array]:
        """Random steps, drawn again and smaller until the linear model says that they fit."""
        source, count, chance = self._source, self._source._count, self._chance
        steps, spans = source.objective.steps, np.ptp(source._ranges, axis=1)
        best = self._sources[rows], self._upsets[rows], self._values[rows]
        found = np.zeros(len(rows), bool)

        def sizes(usual: ArrayLike) -> Array:
            shape = len(rows), np.size(usual)
            # A start may be anywhere, and a step is large enough to be seen.
            size = chance.uniform(0, 1.8, shape) if kind == "start" else chance.uniform(0.4, 1.2, shape)
            return np.asarray(size * chance.choice([-1, 1], shape) * usual * scale)

        for _ in range(_DRAWS):
            changes, upsets = np.zeros_like(best[0]), self._upsets[rows]
            wanted = np.zeros_like(best[2])
            if kind in ("start", "target"):
                wanted[:, source._tracked] = sizes([steps[name] for name in source.objective.targets])
            if kind in ("start", "load"):
                changes[:, count:] = sizes(spans[count:] * (_USUAL if kind == "start" else 0.4))
            if kind == "upset":
                upsets = sizes([0.3 * steps[name] for name in source.limits])
            effect = self._effect(changes + self._padded(upsets - self._upsets[rows]), rows)
            moves = self._padded(self._moves(np.where(source._ramps, 0.0, wanted) - effect, rows))
            values = self._values[rows] + np.where(source._ramps, wanted, effect + self._effect(moves, rows))
            if kind in ("load", "upset"):
                values[:, source._tracked] = self._values[rows][:, source._tracked]
            drawn = self._sources[rows] + changes + moves, upsets, values
            new = ~found & self._fits(rows, drawn[0], values, _SPARE)
            for kept, fresh in zip(best, drawn, strict=True):
                kept[new] = fresh[new]
            if (found := found | new).all():
                break
            scale *= 0.92
        return best

    def _effect(self, changes: Array, rows: Rows) -> Array:
        scaled = changes.copy()
        scaled[:, : self._source._count] *= self._gains[rows, None]
        return np.asarray(scaled @ self._source.steady_gains.T)

    def _moves(self, changes: Array, rows: Rows) -> Array:
        return np.asarray(changes[:, self._source._held_rows] @ self._source._inverse.T / self._gains[rows, None])

    def _padded(self, of_outputs: Array) -> Array:
        return np.pad(of_outputs, ((0, 0), (0, len(self._source.model.loads))))

    def _fits(self, rows: Rows, sources: Array, values: Array, spare: float) -> NDArray[np.bool_]:
        """Inside every range. What is outside already may only come closer."""
        source = self._source
        margins = np.ptp(source._ranges, axis=1) * spare * (np.arange(len(source._ranges)) < source._count)
        low, high = np.vstack([source._ranges + np.outer(margins, [1, -1]), source._bounds]).T
        before, after = np.hstack([self._sources[rows], self._values[rows]]), np.hstack([sources, values])
        slack = 1e-6 * np.abs(high - low)
        fits = (after >= np.minimum(low, before) - slack) & (after <= np.maximum(high, before) + slack)
        return np.asarray(fits.all(axis=1))

    def _settled(self, rows: Rows, start: Array, then: Array | None) -> Array:
        """Where the twin itself comes to rest. After a step, an integrator gives its rise in half a stage."""
        if self._twin.vectorised:
            return self._run(self._twin.batch(len(rows)), self._gains[rows], start.T, None if then is None else then.T)
        ends = [None] * len(rows) if then is None else then
        return np.array([self._run(self._twin, *each) for each in zip(self._gains[rows], start, ends, strict=True)])

    def _run(self, twin: Twin, gain: Array, start: Array, then: Array | None) -> Array:
        source, binding = self._source, self._source.binding

        def split(values: Array) -> tuple[Values, Values]:
            loads = dict(zip(source.model.sources, values, strict=True))
            return {name: loads.pop(name) for name in source.limits}, loads

        def read() -> Array:
            values = twin.true_values()
            return np.array([values[name] for name in binding.measured]).T

        setpoints, loads = split(start)
        targets = {name: binding.held[key] for name, key in source.objective.targets.items() if key in binding.held}
        twin.reset(setpoints, loads=loads, targets=targets, gain=gain, noise=False)
        if then is None:
            return read()
        setpoints, loads = split(then)
        twin.set_setpoints(setpoints)
        twin.set_loads(loads)
        twin.advance(source._settling * source.model.period_s)
        values = read()
        if source._ramps.any():
            twin.advance(round(source.stage_decisions / 2) * source.model.period_s)
        return np.where(source._ramps, read() - values, values)

    def stage(self, kind: str) -> Stage:
        source, spec = self._source, self._source.binding.loop.spec
        targets = {
            name: self._values[:, row].clip(*spec.inputs[spec.targets[name]].valid)
            for name, row in zip(spec.targets, source._tracked, strict=True)
        }
        self._held |= {spec.targets[name]: value for name, value in targets.items()}
        for name in self.prices if kind in ("start", "load") else ():
            usual = source.binding.held[name] * self._chance.uniform(0.7, 1.3, len(self._gains))
            self._held[name] = usual.clip(*spec.inputs[name].valid)
        loads = dict(zip(source.model.loads, self._sources.T[source._count :].copy(), strict=True))
        upsets = dict(zip(spec.outputs, self._upsets.T.copy(), strict=True))
        return Stage(kind, dict(self._held), targets, loads, upsets)


def _widened(least: tuple[float, float], stated: tuple[float, float]) -> tuple[float, float]:
    return max(_WIDEST[0], min(least[0], stated[0])), min(_WIDEST[1], max(least[1], stated[1]))
