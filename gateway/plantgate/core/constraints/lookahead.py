"""The predictive filter: allow a move only if, made and then held, it keeps the process inside its limits.

The prediction starts from the present estimate, with the loads held where they read. Around it lies a band: six
standard deviations of noise, plus the model's `gain_error` times every predicted change, plus a back-off for a step in
a load. A move is safe if the band stays inside the limits. If no single move is, the filter makes the best one, for as
long as more of them will do.

A discrete output is not taken to stay: a heater that would boil the tank in an hour may still run for ten minutes. Its
stage is safe if stepping back from it, as soon and as fast as its limits allow, keeps the band inside.

A step test is run because the model is in doubt. For its time the band is much wider, and the monitor holds the plant
to that wider band. The wider band only stops moves towards a limit. Moves away are sized by the usual one, since with a
tenth of the gain to count on, the filter would answer a small upset with a move many times too large.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from plantgate.core.constraints.back_off import BackOff
from plantgate.core.constraints.dynamics import Array, Dynamics
from plantgate.core.constraints.model import Model
from plantgate.core.constraints.nearest import Interval, Rows, Snap, gap, load_solver, nearest
from plantgate.core.constraints.observer import Tracking
from plantgate.core.constraints.options import MoveOptions, covered, replaced
from plantgate.core.constraints.responses import responses, settling_steps
from plantgate.core.constraints.tracker import Tracker

__all__ = ["Forecast", "Lookahead", "Reach", "Restrained", "Retreat", "Tracking"]

NOISE_SIGMAS = 6.0
# A move that the filter trimmed lies on the edge of the band, so noise alone would refuse every second approval.
RECHECK_SIGMAS = 3.0
ROUNDING = 1e-9
_LEAST_HELP = 1e-6  # of the limited variable's range
# Of that range, or of the room between two limits. An upset that may never come must leave a plant to run.
_MOST_BACK_OFF = 0.25
_LONGEST_RETREAT = 5000  # decisions

Retreat = Callable[[float, int], Iterable[tuple[int, float]]]
"""From a stage that is taken now, down (-1) or up (+1): each further stage, and in how many decisions it can follow."""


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
    dwell: int = 0  # of a discrete output: the decisions from one change to the next
    retreat: int = 0  # and those that it may take from one end to the other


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
    back_offs: Array  # (side, output), the lower side first
    gain_errors: Sequence[float]


class _Found(NamedTuple):
    """The best values of one search, with the limits whose band the first try crossed, and those that they cross."""

    values: Array
    broken: Sequence[_Limit] = ()
    left: Sequence[_Limit] = ()
    shortfall: float = 0.0
    retreats: Mapping[_Limit, Array] = {}  # what later changes of stage add to the limited variable


class Lookahead:
    """One loop's filter. It keeps nothing between calls: all state is in the `Tracking` that `tracker` gives."""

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
        self._inputs = slice(len(outputs))
        self.settling_steps, self.settles = settling_steps(dynamics), not dynamics.integrating.any()
        retreat = min(max((reach.retreat for reach in reaches), default=0), _LONGEST_RETREAT)
        self.horizon = max(horizon or self.settling_steps, dynamics.drive.shape[1]) + retreat
        ahead = responses(dynamics, self.horizon)
        self._weights, to_bias = ahead.to_held[:, :, self._inputs], ahead.to_constant[..., : dynamics.width]
        causes = ahead.to_parts, ahead.to_constant, to_bias, ahead.to_held, ahead.to_past
        self._to_path = np.hstack([each.reshape(self.horizon * dynamics.width, -1) for each in causes])
        rates = [reach.max_move / max(reach.dwell, 1) for reach in reaches]
        self._back_off = BackOff(dynamics, ahead.to_held, rates) if model.loads else None
        # An integrator rests only where it balances its load, so its test says nothing of where its inputs belong.
        self._confined = np.asarray(~self._weights[:, dynamics.integrating].any(axis=(0, 1, 3)))

        first_steps = self._weights.any(axis=(2, 3)).argmax(axis=0)
        columns = {name: column for column, name in enumerate(model.outputs)}
        self._limits = [
            _Limit(name, columns[name], sign, value, int(first_steps[columns[name]]))
            for name, ends in limits.items()
            for sign, value in zip((-1, 1), ends, strict=True)
            if value is not None
        ]
        sides = [[limit.sign for limit in self._limits if limit.column == column] for column in columns.values()]
        self.tracker = Tracker(model, dynamics, self.settling_steps, to_bias[-1], sides, self._back_off)
        # Noise piles up only through the dead time. After that, later decisions answer it.
        echoes = np.diff(np.einsum("sii->si", to_bias), axis=0, prepend=0)
        echoes[1:] *= self.tracker.observer.trust
        self._noise_growth = np.sqrt(np.cumsum(echoes**2 * (np.arange(self.horizon)[:, None] <= first_steps), axis=0))
        spans = np.array([np.ptp(variable.range) for variable in self._variables])
        self._spans, self._most_back_off = spans.tolist(), _MOST_BACK_OFF * spans
        for name, (low, high) in limits.items():
            if low is not None and high is not None:
                self._most_back_off[columns[name]] = _MOST_BACK_OFF * min(high - low, spans[columns[name]])
        # One row for every limit at every step that a move can reach, in shares of the variable's range.
        each = [(row, step) for row, limit in enumerate(self._limits) for step in range(limit.first_step, self.horizon)]
        self._row_limits, steps = np.array(each, int).reshape(-1, 2).T
        of_rows, signs = np.array([limit[1:3] for limit in self._limits], int).reshape(-1, 2)[self._row_limits].T
        self._row_weights = self._weights[steps, of_rows] * (signs / spans[of_rows])[:, None, None]
        self._row_columns = of_rows
        if len(outputs) > 1:
            load_solver()

    def restrain(
        self,
        tracking: Tracking,
        measured: Mapping[str, float],
        setpoints: Sequence[float],
        wanted: Sequence[float],
        choices: Sequence[Sequence[Interval]],
        snap: Sequence[Snap],
        retreats: Mapping[int, Retreat] | None = None,
    ) -> Restrained:
        """The safe values among `choices` that are nearest to `wanted`; failing that, those that steer back best.

        `retreats` has one for each discrete output, by its place.
        """
        outlook = self._outlook(tracking, measured, setpoints)
        if outlook is None:
            return Restrained(None, why_not="The model has no sample to predict from.", wait=True)
        if why_not := self.tracker.unproven(tracking):
            return Restrained(None, why_not=why_not, wait=True)

        bit, tested, start = [], [], []
        for i, (name, intervals) in enumerate(zip(self._outputs, choices, strict=True)):
            known = self._confined[i] and covered(intervals, self._model.inputs[name].range, setpoints[i], snap[i])
            tested.append(known or list(intervals))
            low, high = min(tested[i], key=lambda interval: gap(interval, wanted[i]))
            start.append(min(max(wanted[i], low), high))
            if known and start[i] != wanted[i]:
                bit.append(f"{name}.model_range")

        options = MoveOptions(wanted, choices, tested, start, snap)
        if retreats:
            found = self._search_stages(outlook, options, retreats)
        else:
            found = self._search(self._rows(outlook, {}, outlook.setpoints), options)
        for limit in found.left:
            if why_not := self._beyond_saving(limit, outlook, found):
                return Restrained(None, (limit.label,), why_not)
        return Restrained(tuple(found.values.tolist()), (*bit, *(limit.label for limit in found.broken)))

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
            doubt = outlook.gain_errors[column] * np.abs(effects[:, column]).sum(axis=1)
            lower = expected - doubt - self._margin(outlook, column, -1, low, outlook.held[:, column])
            upper = expected + doubt + self._margin(outlook, column, 1, high, outlook.held[:, column])
            lines = [(float(outlook.now[column]), *line.tolist()) for line in (expected, lower, upper)]
            forecasts.append(Forecast(name, low, high, self._dynamics.period_s, *lines))
        return tuple(forecasts)

    def _search(self, rows: Rows, options: MoveOptions) -> _Found:
        """Among the tested choices, and among all of them if that is not enough."""
        wanted, choices, tested, start, snap = options
        values, spans = np.array(start, float), self._dynamics.spans[self._inputs]
        broken, shortfall = left, _ = self._broken(rows, values)
        if broken and any(each != [(value, value)] for each, value in zip(choices, start, strict=True)):
            values = nearest(rows, np.array(wanted, float), tested, snap, spans)
            left, shortfall = self._broken(rows, values)
            if left and tested != [list(intervals) for intervals in choices]:
                values = nearest(rows, values, choices, snap, spans)
                left, shortfall = self._broken(rows, values)
        return _Found(values, broken, left, shortfall)

    def _search_stages(self, outlook: _Outlook, options: MoveOptions, retreats: Mapping[int, Retreat]) -> _Found:
        """Try the stages, nearest first, each with a search of its own over the other outputs."""
        tried: list[_Found] = []
        for stages in options.stages(retreats, self._dynamics.spans):
            standing = np.array(replaced(outlook.setpoints, stages))
            later = {limit: self._retreat(limit, standing, retreats) for limit in self._limits}
            now = self._effects(outlook, standing).sum(axis=2)
            rows = self._rows(outlook, {limit: now[:, limit.column] + later[limit] for limit in later}, standing)
            tried.append(self._search(rows, options.with_stages(stages))._replace(retreats=later))
            if not tried[-1].left:
                break
        return min(tried, key=lambda found: found.shortfall)._replace(broken=tried[0].broken)

    def _retreat(self, limit: _Limit, values: Array, retreats: Mapping[int, Retreat]) -> Array:
        """What it adds to the limited variable, step by step, if each discrete output steps away from `limit`."""
        added, away = np.zeros(self.horizon), self._away(limit, values)
        for i, retreat in retreats.items():
            stage = float(values[i])
            changes = retreat(stage, int(away[i])) if away[i] else ()
            for after, then in itertools.takewhile(lambda change: change[0] < self.horizon, changes):
                before, powers = self._dynamics.powers(np.array([stage, then]), i)
                added[after:] += self._weights[: self.horizon - after, limit.column, i] @ (powers - before)
                stage = then
        return added

    def _away(self, limit: _Limit, values: Array) -> Array:
        """For each output, the way that leads away from `limit` in the end."""
        slopes = self._weights[-1, limit.column] * self._dynamics.slopes(values, self._inputs)
        return np.asarray(-limit.sign * np.sign(slopes.sum(axis=1)))

    def _outlook(
        self, tracking: Tracking, measured: Mapping[str, float], setpoints: Sequence[float]
    ) -> _Outlook | None:
        dynamics = self._dynamics
        if not (tracking.seen and (sample := self.tracker.read(measured, setpoints))):
            return None
        (fresh, sources), history = sample, self.tracker.observer.history(tracking)
        now, factors = dynamics.readout @ history.parts[0], self.tracker.noise_factors(tracking)
        noise = RECHECK_SIGMAS * self.tracker.noise_at(now) * factors
        news = fresh - fresh.clip(now - noise, now + noise)
        powers = dynamics.powers(np.concatenate([sources[None], history.sources[: dynamics.drive.shape[1] - 1]]))
        causes = np.concatenate([history.parts.ravel(), dynamics.constant, tracking.bias, powers.ravel()])
        path = (self._to_path @ causes).reshape(self.horizon, dynamics.width)
        back_offs = np.zeros((2, dynamics.width))
        if self._back_off:
            back_offs = np.minimum(self._back_off.peaks(tracking.shown, sources), self._most_back_off)
        return _Outlook(
            now + news, path + news, sources[self._inputs], factors, back_offs, self.tracker.gain_errors(tracking)
        )

    def _effects(self, outlook: _Outlook, values: Array) -> Array:
        """(step, variable, output): what each output's move adds to the held path."""
        after, before = self._dynamics.powers(np.array([values, outlook.setpoints]), self._inputs)
        return np.asarray((self._weights * (after - before)).sum(axis=3))

    def _margin(self, outlook: _Outlook, column: int, sign: int, limit: float | None, path: Array) -> Array:
        """The half-width of the band around `path`, on the side of `limit`."""
        variable, now = self._variables[column], float(outlook.now[column])
        noise = max(variable.noise_at(now), variable.noise_at(now if limit is None else limit))
        noise *= NOISE_SIGMAS * outlook.noise_factors[column]
        margin: Array = noise * self._noise_growth[:, column] + outlook.gain_errors[column] * np.abs(path - now)
        return margin + outlook.back_offs[int(sign > 0), column] if self._back_off and limit is not None else margin

    def _rows(self, outlook: _Outlook, added: Mapping[_Limit, Array], setpoints: Array) -> Rows:
        """`added` is what discrete outputs add to the held path, once they are at `setpoints`."""
        room, gain_errors = [np.empty(0)], np.array(outlook.gain_errors)[self._row_columns]
        for place, limit in enumerate(self._limits):
            _, column, sign, value, first = limit
            path = outlook.held[:, column] + added[limit] if added else outlook.held[:, column]
            left = (value - path if sign > 0 else path - value) - self._margin(outlook, column, sign, value, path)
            own = self._variables[column].gain_error
            if (wider := outlook.gain_errors[column] - own) and not added:
                usual = left + wider * np.abs(path - outlook.now[column])
                left = np.where(usual < 0, usual, np.maximum(left, 0))
                gain_errors[self._row_limits == place] -= wider * (usual[first:] < 0)
            room.append(left[first:] / self._spans[column])
        return Rows(self._row_weights, gain_errors, np.concatenate(room), setpoints, self._dynamics)

    def _broken(self, rows: Rows, values: Array) -> tuple[list[_Limit], float]:
        """The limits that the band crosses, and a measure of how far."""
        excess = rows.excess(values)
        if (holds := excess <= ROUNDING).all():
            return [], 0.0
        crossed = np.flatnonzero(np.bincount(self._row_limits[~holds])).tolist()
        return [self._limits[place] for place in crossed], float(np.square(excess[~holds]).sum())

    def _beyond_saving(self, limit: _Limit, outlook: _Outlook, found: _Found) -> str:
        """Why the best move will not do, given that its band still crosses `limit`. Empty if it steers back."""
        (name, column, sign, value, first), values = limit, found.values
        gained = -sign * self._effects(outlook, values)[:, column].sum(axis=1)
        past_limit = sign * (outlook.held[:, column] - value) - gained
        shown = self._variables[column].show(value)
        # Rounding the setpoint to what its node can hold is no move.
        helps = gained[-1] > _LEAST_HELP * self._spans[column]
        if sign * (outlook.now[column] - value) > 0:
            if past_limit[-1] <= 0 or helps:
                return ""
            return f"{name} is past its limit of {shown}, and no allowed move brings it back."
        past_limit += sign * found.retreats.get(limit, 0.0)
        if (past_limit[first:] <= 0).all() or (helps and past_limit[-1] <= self._still_to_gain(limit, values)):
            return ""
        return f"{name} is predicted to pass its limit of {shown} whichever allowed move is made."

    def _still_to_gain(self, limit: _Limit, values: Array) -> float:
        """How much further from `limit` the horizon ends, if each later decision makes a full move away from it."""
        if not self._reaches:
            return 0.0
        weights = -limit.sign * self._weights[:, limit.column]
        moves = self._away(limit, values) * [0 if reach.dwell else reach.max_move for reach in self._reaches]
        low, high = np.transpose([reach.range for reach in self._reaches])
        plan = values + np.arange(self.horizon)[:, None] * moves
        plan = np.clip(plan, np.minimum(low, values), np.maximum(high, values))
        return float((weights[-2::-1] * np.diff(self._dynamics.powers(plan, self._inputs), axis=0)).sum())
