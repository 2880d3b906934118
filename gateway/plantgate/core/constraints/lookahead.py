"""The predictive filter: allow a move only if, made and then held, it keeps the process inside its limits.

The prediction starts from the present estimate, with the loads held where they read. Around it lies a band: six
standard deviations of noise, plus the model's `gain_error` times every predicted change. A move is safe if the band
stays inside the limits. If no single move is, the filter makes the best one, for as long as more of them will do.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from plantgate.core.constraints import mismatch
from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import Model
from plantgate.core.constraints.nearest import Interval, Rows, Snap, gap, load_solver, nearest
from plantgate.core.constraints.observer import Observed, Observer, Tracking
from plantgate.core.constraints.responses import responses, settling_steps

__all__ = ["Forecast", "Lookahead", "Reach", "Restrained", "Tracking"]

NOISE_SIGMAS = 6.0
# A move that the filter trimmed lies on the edge of the band, so noise alone would refuse every second approval.
RECHECK_SIGMAS = 3.0
ROUNDING = 1e-9
_LEAST_HELP = 1e-6  # of the limited variable's range


class Forecast(msgspec.Struct, frozen=True, array_like=True):
    """Where one limited variable is expected to go. The first point is now; the rest follow `step_s` apart."""

    name: str
    low: float | None
    high: float | None
    step_s: float
    expected: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]


class Restrained(NamedTuple):
    """`values` is None if there is no safe move or, with `wait`, no prediction to trust yet. `why_not` says which."""

    values: tuple[float, ...] | None
    bit: tuple[str, ...] = ()
    why_not: str = ""
    wait: bool = False


class Reach(NamedTuple):
    """How far one of the loop's outputs may go: in all, and in one move."""

    range: Interval
    max_move: float


class _Limit(NamedTuple):
    name: str
    column: int
    sign: int
    """+1 for a maximum and -1 for a minimum."""
    value: float
    first_step: int
    """No move can change the steps before this one: they are the dead time."""

    @property
    def label(self) -> str:
        return f"{self.name}.{'max' if self.sign > 0 else 'min'}"


class _Outlook(NamedTuple):
    """The measurements now, and (step, output) where they go if the setpoints stay."""

    now: Array
    held: Array
    setpoints: Array
    noise_factors: Array


class Lookahead:
    """One loop's filter and mismatch monitor. It keeps nothing between calls: all state is in `Tracking`."""

    def __init__(
        self,
        model: Model,
        limits: Mapping[str, tuple[float | None, float | None]],
        outputs: Sequence[str],
        horizon: int | None = None,
        reaches: Sequence[Reach] = (),
        interval_s: float | None = None,
    ) -> None:
        """Without `reaches`, no move is counted on beyond the first."""
        self._model, self._ends, self._outputs, self._reaches = model, dict(limits), tuple(outputs), reaches
        self._variables = tuple(model.outputs.values())
        self._dynamics = dynamics = Dynamics(model, self._outputs, interval_s)
        self._observer = observer = Observer(dynamics)
        self._inputs = slice(len(outputs))
        self._settling_steps = settling_steps(dynamics)
        self.horizon = max(horizon or self._settling_steps, dynamics.drive.shape[1])
        self._responses = responses(dynamics, self.horizon)
        self._weights = self._responses.to_held[:, :, self._inputs]
        self._to_bias = self._responses.to_constant[..., : dynamics.width]
        # Until then, an error may be the answer to a move from before the first sample.
        self._judged_from = max(dynamics.drive.shape[1], dynamics.order + 1 if dynamics.past.any() else 1)
        # An error holds the noise of this sample and the noise that the bias has learnt.
        self._spread = np.sqrt(2 / (2 - observer.learning_rate))
        # An integrator rests only where it balances its load, so its test says nothing of where its inputs belong.
        self._confined = np.asarray(~self._weights[:, dynamics.integrating].any(axis=(0, 1, 3)))

        first_steps = self._weights.any(axis=(2, 3)).argmax(axis=0)
        # Noise piles up only through the dead time. After that, later decisions answer it.
        echoes = np.diff(np.einsum("sii->si", self._to_bias), axis=0, prepend=0)
        echoes[1:] *= observer.trust
        self._noise_growth = np.sqrt(np.cumsum(echoes**2 * (np.arange(self.horizon)[:, None] <= first_steps), axis=0))
        columns = {name: column for column, name in enumerate(model.outputs)}
        self._limits = [
            _Limit(name, columns[name], sign, value, int(first_steps[columns[name]]))
            for name, ends in limits.items()
            for sign, value in zip((-1, 1), ends, strict=True)
            if value is not None
        ]
        if len(outputs) > 1:
            load_solver()

    def observe(
        self,
        tracking: Tracking,
        now: float,
        measured: Mapping[str, float],
        setpoints: Sequence[float],
        own_moves: bool = True,
    ) -> tuple[Tracking, str]:
        """Take in one decision's sample. The text is empty unless the model no longer describes the plant.

        Pass `own_moves=False` while the DCS has the loop. Its moves come at unknown moments between two samples, so
        the answer to them says nothing about the gain.
        """
        if not (sample := self._read(measured, setpoints)):
            return Tracking(suspicions=tracking.suspicions), ""
        fresh, sources = sample
        noise = self._spread * self._noise_at(fresh) * self._noise_factors(tracking)
        observed = self._observer.observe(tracking, now, fresh, sources, noise)
        return self._judge(observed, fresh, own_moves)

    def restrain(
        self,
        tracking: Tracking,
        measured: Mapping[str, float],
        setpoints: Sequence[float],
        wanted: Sequence[float],
        choices: Sequence[Sequence[Interval]],
        snap: Sequence[Snap],
    ) -> Restrained:
        """The safe values among `choices` that are nearest to `wanted`; failing that, those that steer back best."""
        outlook = self._outlook(tracking, measured, setpoints)
        if outlook is None:
            return Restrained(None, why_not="The model has no sample to predict from.", wait=True)
        if why_not := self._unproven(tracking):
            return Restrained(None, why_not=why_not, wait=True)

        bit, tested, start = [], [], []
        for i, (name, intervals) in enumerate(zip(self._outputs, choices, strict=True)):
            covered = self._confined[i] and _covered(intervals, self._model.inputs[name].range, setpoints[i], snap[i])
            tested.append(covered or list(intervals))
            low, high = min(tested[i], key=lambda interval: gap(interval, wanted[i]))
            start.append(min(max(wanted[i], low), high))
            if covered and start[i] != wanted[i]:
                bit.append(f"{name}.model_range")

        values, spans = np.array(start, float), self._dynamics.spans[self._inputs]
        rows = self._rows(outlook)
        if broken := self._broken(rows, values):
            values = nearest(rows, np.array(wanted, float), tested, snap, spans)
            left = self._broken(rows, values)
            if left and tested != [list(intervals) for intervals in choices]:
                values = nearest(rows, values, choices, snap, spans)
                left = self._broken(rows, values)
            for limit in left:
                if why_not := self._beyond_saving(limit, outlook, values):
                    return Restrained(None, (limit.label,), why_not)
            bit += [limit.label for limit in broken]
        return Restrained(tuple(values.tolist()), tuple(bit))

    def forecast(
        self, tracking: Tracking, measured: Mapping[str, float], setpoints: Sequence[float], values: Sequence[float]
    ) -> tuple[Forecast, ...]:
        """The trajectory and band that `restrain` judges `values` by. Empty before the first sample."""
        outlook = self._outlook(tracking, measured, setpoints)
        if outlook is None:
            return ()
        effects = self._effects(outlook, np.array(values, float))
        forecasts = []
        for name, (low, high) in self._ends.items():
            column = list(self._model.outputs).index(name)
            expected = outlook.held[:, column] + effects[:, column].sum(axis=1)
            doubt = self._variables[column].gain_error * np.abs(effects[:, column]).sum(axis=1)
            lower = expected - doubt - self._margin(outlook, column, low)
            upper = expected + doubt + self._margin(outlook, column, high)
            lines = [(float(outlook.now[column]), *line.tolist()) for line in (expected, lower, upper)]
            forecasts.append(Forecast(name, low, high, self._dynamics.period_s, *lines))
        return tuple(forecasts)

    def _read(self, measured: Mapping[str, float], setpoints: Sequence[float]) -> tuple[Array, Array] | None:
        """The model's outputs and its sources, if all are finite."""
        outputs = [measured[name] for name in self._model.outputs]
        sources = [*setpoints, *(measured[name] for name in self._model.loads)]
        finite = all(map(math.isfinite, outputs + sources))
        return (np.array(outputs, float), np.array(sources, float)) if finite else None

    def _noise_at(self, levels: Array) -> Array:
        return np.array([variable.noise_at(x) for variable, x in zip(self._variables, levels.tolist(), strict=True)])

    def _noise_factors(self, tracking: Tracking) -> Array:
        return np.array([suspicion.noise_factor for suspicion in tracking.suspicions] or [1.0] * len(self._variables))

    def _offsets(self, tracking: Tracking) -> list[float]:
        return list((self._to_bias[-1] @ tracking.bias).tolist())

    def _judge(self, observed: Observed, fresh: Array, own_moves: bool) -> tuple[Tracking, str]:
        tracking = observed.tracking
        noise = (self._spread * np.maximum(self._noise_at(fresh), self._noise_at(observed.before))).tolist()
        suspicions, complaints = list(tracking.suspicions or [mismatch.Suspicion()] * len(noise)), []
        for i, offset in enumerate(self._offsets(tracking)):
            name, output = self._dynamics.outputs[i], self._variables[i]
            if tracking.seen > self._judged_from:
                sides = [limit.sign for limit in self._limits if limit.column == i]
                seen = tracking.errors[i], noise[i], float(observed.moves[i]), own_moves, observed.load_stepped
                sample = mismatch.Sample(*seen, offset, sides)
                suspicions[i] = mismatch.judge(suspicions[i], sample, output, self._settling_steps)
                complaints += mismatch.complaints(name, output, suspicions[i], offset)
            elif abs(offset) <= output.max_offset:
                suspicions[i] = msgspec.structs.replace(suspicions[i], was_near=True)
        return msgspec.structs.replace(tracking, suspicions=tuple(suspicions)), " ".join(complaints)

    def _unproven(self, tracking: Tracking) -> str:
        """Why a model that has never been near the plant earns no move while the offset test runs. Empty if it does."""
        outputs = zip(self._model.outputs.items(), tracking.suspicions, self._offsets(tracking), strict=False)
        return " ".join(
            mismatch.too_far(name, output, offset)
            for (name, output), suspicion, offset in outputs
            if abs(offset) > output.max_offset and not suspicion.was_near
        )

    def _outlook(
        self, tracking: Tracking, measured: Mapping[str, float], setpoints: Sequence[float]
    ) -> _Outlook | None:
        dynamics, ahead = self._dynamics, self._responses
        if not (tracking.seen and (sample := self._read(measured, setpoints))):
            return None
        (fresh, sources), history = sample, self._observer.history(tracking)
        now, factors = dynamics.readout @ history.parts[0], self._noise_factors(tracking)
        noise = RECHECK_SIGMAS * self._noise_at(now) * factors
        news = fresh - np.clip(fresh, now - noise, now + noise)
        path = (
            ahead.to_parts @ history.parts.ravel()
            + ahead.to_constant @ dynamics.constant
            + self._to_bias @ tracking.bias
            + ahead.to_past @ dynamics.powers(history.sources[: dynamics.drive.shape[1] - 1]).ravel()
            + ahead.to_held.reshape(self.horizon, dynamics.width, -1) @ dynamics.powers(sources).ravel()
        )
        return _Outlook(now + news, path + news, sources[self._inputs], factors)

    def _effects(self, outlook: _Outlook, values: Array) -> Array:
        """(step, variable, output): what each output's move adds to the held path."""
        after, before = self._dynamics.powers(np.array([values, outlook.setpoints]), self._inputs)
        return np.asarray((self._weights * (after - before)).sum(axis=3))

    def _margin(self, outlook: _Outlook, column: int, limit: float | None) -> Array:
        """The half-width of the band around the held path, on the side of `limit`."""
        variable, now = self._variables[column], float(outlook.now[column])
        noise = max(variable.noise_at(now), variable.noise_at(now if limit is None else limit))
        noise *= outlook.noise_factors[column]
        drift = np.abs(outlook.held[:, column] - now)
        return np.asarray(NOISE_SIGMAS * noise * self._noise_growth[:, column] + variable.gain_error * drift)

    def _rows(self, outlook: _Outlook) -> Rows:
        """Every limit at every step that a move can reach, in shares of the variable's range."""
        weights, gain_error, room = [self._weights[:0, 0]], [np.empty(0)], [np.empty(0)]
        for _, column, sign, value, first in self._limits:
            variable = self._variables[column]
            span = variable.range[1] - variable.range[0]
            left = sign * (value - outlook.held[:, column]) - self._margin(outlook, column, value)
            weights.append(self._weights[first:, column] * (sign / span))
            gain_error.append(np.full(self.horizon - first, variable.gain_error))
            room.append(left[first:] / span)
        rows = np.concatenate(weights), np.concatenate(gain_error), np.concatenate(room)
        return Rows(*rows, outlook.setpoints, self._dynamics)

    def _broken(self, rows: Rows, values: Array) -> list[_Limit]:
        holds = rows.excess(values) <= ROUNDING
        if holds.all():
            return []
        ends = np.cumsum([self.horizon - limit.first_step for limit in self._limits])
        return [limit for limit, part in zip(self._limits, np.split(holds, ends[:-1]), strict=True) if not part.all()]

    def _beyond_saving(self, limit: _Limit, outlook: _Outlook, values: Array) -> str:
        """Why the best move will not do, given that its band still crosses `limit`. Empty if it steers back."""
        name, column, sign, value, first = limit
        gained = -sign * self._effects(outlook, values)[:, column].sum(axis=1)
        past_limit = sign * (outlook.held[:, column] - value) - gained
        shown = self._variables[column].show(value)
        # Rounding the setpoint to what its node can hold is no move.
        helps = gained[-1] > _LEAST_HELP * np.ptp(self._variables[column].range)
        if sign * (outlook.now[column] - value) > 0:
            if past_limit[-1] <= 0 or helps:
                return ""
            return f"{name} is past its limit of {shown}, and no allowed move brings it back."
        if (past_limit[first:] <= 0).all() or (helps and past_limit[-1] <= self._still_to_gain(limit, values)):
            return ""
        return f"{name} is predicted to pass its limit of {shown} whichever allowed move is made."

    def _still_to_gain(self, limit: _Limit, values: Array) -> float:
        """How much further from `limit` the horizon ends, if each later decision makes a full move away from it."""
        if not self._reaches:
            return 0.0
        weights = -limit.sign * self._weights[:, limit.column]
        away = np.sign((weights[-1] * self._dynamics.slopes(values, self._inputs)).sum(axis=1))
        low, high = np.transpose([reach.range for reach in self._reaches])
        plan = values + np.arange(self.horizon)[:, None] * away * [reach.max_move for reach in self._reaches]
        plan = np.clip(plan, np.minimum(low, values), np.maximum(high, values))
        return float((weights[-2::-1] * np.diff(self._dynamics.powers(plan, self._inputs), axis=0)).sum())


def _covered(choices: Sequence[Interval], known: Interval, setpoint: float, snap: Snap) -> list[Interval]:
    """The choices inside the model's range. A setpoint that is already outside it may stay, or come nearer."""
    low = snap(setpoint)[0] if setpoint < known[0] else snap(known[0])[1]
    high = snap(setpoint)[1] if setpoint > known[1] else snap(known[1])[0]
    return [(max(a, low), min(b, high)) for a, b in choices if max(a, low) <= min(b, high)]
