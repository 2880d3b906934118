"""The predictive filter: allow a move only if, made and then held, it keeps the process inside its limits.

The prediction starts from the present measurement. Around it lies a band: six standard deviations of noise, plus the
model's `gain_error` times every predicted change. A move is safe if the band stays inside the limits.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from plantgate.core.constraints.arx import Array, Dynamics
from plantgate.core.constraints.mismatch import Monitor, Tracking
from plantgate.core.constraints.model import Model
from plantgate.core.constraints.nearest import Interval, Rows, Snap, gap, load_solver, nearest

__all__ = ["Forecast", "Lookahead", "Restrained", "Tracking"]

NOISE_SIGMAS = 6.0
# A move that the filter trimmed lies on the edge of the band, so noise alone would refuse every second approval.
RECHECK_SIGMAS = 3.0
ROUNDING = 1e-9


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
    noise_factors: list[float]


class Lookahead:
    """One loop's filter and mismatch monitor. It keeps nothing between calls: all state is in `Tracking`."""

    def __init__(
        self,
        model: Model,
        limits: Mapping[str, tuple[float | None, float | None]],
        outputs: Sequence[str],
        horizon: int | None = None,
    ) -> None:
        self._model, self._ends, self._outputs = model, dict(limits), tuple(outputs)
        self._variables = tuple(model.outputs.values())
        self._dynamics = dynamics = Dynamics(model, self._outputs)
        self.horizon = max(horizon or dynamics.settling_steps(), dynamics.longest_lag)
        self._responses = responses = dynamics.responses(self.horizon)
        self._weights = responses.to_setpoints.reshape(self.horizon, dynamics.width, len(outputs), dynamics.degree)
        self._monitor = Monitor(model, dynamics, responses.to_bias[-1])
        self._spans = np.array([np.ptp(model.inputs[name].range) for name in outputs])

        first_steps = self._weights.any(axis=(2, 3)).argmax(axis=0)
        # Noise piles up only through the dead time. After that, later decisions answer it.
        echoes = np.diff(np.einsum("sii->si", responses.to_bias), axis=0, prepend=0)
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
        return self._monitor.observe(tracking, now, self._read(measured), np.array(setpoints, float), own_moves)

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
            return Restrained(None, why_not="The model needs a few more samples before it can predict.", wait=True)
        if why_not := self._monitor.unproven(tracking):
            return Restrained(None, why_not=why_not, wait=True)

        bit, allowed, start = [], [], []
        for name, setpoint, value, intervals, holdable in zip(
            self._outputs, setpoints, wanted, choices, snap, strict=True
        ):
            covered = _covered(intervals, self._model.inputs[name].range, setpoint, holdable)
            if not covered:
                why_not = f"Every allowed move takes {name} outside the range that the model covers."
                return Restrained(None, (f"{name}.model_range",), why_not)
            low, high = min(covered, key=lambda interval: gap(interval, value))
            allowed.append(covered)
            start.append(min(max(value, low), high))
            if start[-1] != value:
                bit.append(f"{name}.model_range")

        values = np.array(start, float)
        rows = self._rows(outlook)
        if broken := self._broken(rows, values):
            values = nearest(rows, np.array(wanted, float), allowed, snap, self._spans)
            for limit in self._broken(rows, values):
                if why_not := self._beyond_saving(limit, outlook, values):
                    return Restrained(None, (limit.label,), why_not)
            if values.tolist() != start:
                bit += [limit.label for limit in broken]
        return Restrained(tuple(values.tolist()), tuple(bit))

    def forecast(
        self, tracking: Tracking, measured: Mapping[str, float], setpoints: Sequence[float], values: Sequence[float]
    ) -> tuple[Forecast, ...]:
        """The trajectory and band that `restrain` judges `values` by. Empty while there is too little history."""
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
            forecasts.append(Forecast(name, low, high, self._model.period_s, *lines))
        return tuple(forecasts)

    def _read(self, measured: Mapping[str, float]) -> Array:
        return np.array([measured[name] for name in self._model.outputs], float)

    def _outlook(
        self, tracking: Tracking, measured: Mapping[str, float], setpoints: Sequence[float]
    ) -> _Outlook | None:
        dynamics, responses = self._dynamics, self._responses
        fresh, held = self._read(measured), np.array(setpoints, float)
        if not (self._monitor.ready(tracking) and np.isfinite(fresh).all() and np.isfinite(held).all()):
            return None
        history = np.array(tracking.history)
        now = history[0, : dynamics.width]
        factors = [suspicion.noise_factor for suspicion in tracking.suspicions] or [1.0] * dynamics.width
        modelled = [variable.noise_at(x) for variable, x in zip(self._variables, now.tolist(), strict=True)]
        noise = RECHECK_SIGMAS * np.multiply(modelled, factors)
        news = fresh - np.clip(fresh, now - noise, now + noise)
        history[:, : dynamics.width] += news
        # Shifted like this, the whole prediction moves by the news and by nothing more.
        bias = dynamics.constant + tracking.bias + news - dynamics.past.sum(axis=1) @ news
        path = (
            responses.to_history @ dynamics.state(history)
            + responses.to_bias @ bias
            + responses.to_setpoints @ dynamics.powers(held).ravel()
        )
        return _Outlook(history[0, : dynamics.width], path, held, factors)

    def _effects(self, outlook: _Outlook, values: Array) -> Array:
        """(step, variable, output): what each output's move adds to the held path."""
        change = self._dynamics.powers(values) - self._dynamics.powers(outlook.setpoints)
        return np.asarray((self._weights * change).sum(axis=3))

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
        return Rows(np.concatenate(weights), np.concatenate(gain_error), np.concatenate(room), outlook.setpoints)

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
        if sign * (outlook.now[column] - value) > 0:
            if past_limit[-1] <= 0 or gained[-1] > 0:
                return ""
            return f"{name} is past its limit of {shown}, and no allowed move brings it back."
        if (past_limit[first:] <= 0).all():
            return ""
        return f"{name} is predicted to pass its limit of {shown} whichever allowed move is made."


def _covered(choices: Sequence[Interval], known: Interval, setpoint: float, snap: Snap) -> list[Interval]:
    """The choices inside the model's range. A setpoint that is already outside it may stay, or come nearer."""
    low = snap(setpoint)[0] if setpoint < known[0] else snap(known[0])[1]
    high = snap(setpoint)[1] if setpoint > known[1] else snap(known[1])[0]
    return [(max(a, low), min(b, high)) for a, b in choices if max(a, low) <= min(b, high)]
