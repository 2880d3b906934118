"""The figures in docs/performance.md: do the stated bounds hold the true gain and dead time of random plants?

    python benchmarks/identify.py [PLANTS [FIRST_SEED]]

Each plant is simulated by SciPy at a tenth of the sample period, so it shares no code with the fit.
"""

import sys
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import signal

from plantgate.design.identify.fit import identify
from plantgate.design.identify.recording import Recording
from plantgate_common.problems import ProblemError

FINE = 10
KINDS = ("one lag", "two lags", "overshoot", "integrator", "bent", "measured load", "wandering load", "closed loop")


class Plant(NamedTuple):
    kind: str
    gain: float
    dead_time_s: float
    recording: Recording


def respond(denominator: list[float], dead_time_s: float, values: np.ndarray) -> np.ndarray:
    """At each sample, for values that start at their sample and stand for 1 s."""
    top, bottom, _ = signal.cont2discrete(([1], denominator), 1 / FINE)
    late = np.append(np.zeros(round(dead_time_s * FINE)), np.repeat(values, FINE))
    return signal.lfilter(top.ravel(), bottom, late)[: len(values) * FINE : FINE]


def steps(chance: np.random.Generator, count: int, length: int) -> np.ndarray:
    """From rest, `count` steps of uneven length, each of at least 0.3."""
    levels = [0.0]
    while len(levels) <= count:
        if abs((level := chance.uniform(-1, 1)) - levels[-1]) > 0.3:
            levels.append(level)
    stands = chance.uniform(0.6, 1.4, count + 1)
    return np.array(levels)[np.searchsorted(np.cumsum(stands) / stands.sum(), np.arange(length) / length)]


def plant(seed: int) -> Plant:
    chance, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    gain, lag = chance.choice([-1, 1]) * 10 ** chance.uniform(-1, 1), 10 ** chance.uniform(0.3, 1.8)
    dead = round(chance.choice([0, chance.uniform(0, 10), chance.uniform(10, 60)]), 1)
    denominator = {
        "two lags": np.polymul([lag, 1], [lag * chance.uniform(0.05, 1), 1]).tolist(),
        "overshoot": [lag**2, 2 * lag * chance.uniform(0.3, 0.9), 1],
        "integrator": [1, 0],
    }.get(kind, [lag, 1])
    count = int(chance.choice([1, 2, 3, 6, 12, 24] if kind in KINDS[:4] else [6, 12, 24]))
    length = max(int((count + 1) * (chance.uniform(2, 5) * lag + 2 * dead)), 120)
    u, unit_noise = steps(chance, count, length), chance.normal(0, 10 ** chance.uniform(-2.3, -1.3), length)
    if kind == "closed loop":
        u = closed_loop(u, lag, dead, unit_noise)
    middle, bend = (u.max() + u.min()) / 2, chance.uniform(-0.3, 0.3) * (kind == "bent")
    y = respond(denominator, dead, u + bend * ((u - middle) ** 2 - middle**2))
    y, columns = y + unit_noise * (1 if kind == "closed loop" else np.ptp(y)), []
    if kind == "measured load":
        columns = [steps(chance, count + 3, length)]
        y += chance.uniform(0.3, 1) * respond([lag * chance.uniform(0.3, 2), 1], chance.uniform(0, 10), columns[0])
    if kind == "wandering load":
        wander = respond([5 * lag, 1], 0, chance.normal(0, 1, length))
        y += 0.05 * np.ptp(y) * wander / wander.std()
    measured, names = np.transpose([60 + gain * y, *columns]), ("y", "load")[: 1 + len(columns)]
    recording = Recording(
        kind, ("u",), names, np.arange(length, dtype=float), 50 + u[:, None], measured, loads=names[1:]
    )
    return Plant(kind, gain, dead, recording)


def closed_loop(targets: np.ndarray, lag: float, dead: float, noise: np.ndarray) -> np.ndarray:
    """The moves of a PI controller, tuned by Skogestad's rule, on a plant with a gain of 1."""
    pulse = respond([lag, 1], dead, np.eye(1, len(targets))[0])
    speed = max(dead, lag / 3) + dead + 1
    u, y, total = np.zeros(len(targets)), noise.copy(), 0.0
    for k, target in enumerate(targets):
        total += target - y[k]
        u[k] = lag / speed * (target - y[k] + total / min(lag, 4 * speed))
        y[k:] += u[k] * pulse[: len(y) - k]
    return u


def reach(truth: float, fitted: float, bounds: tuple[float, float]) -> float:
    """How far the truth is from the fit, where the bound on its side is 1."""
    return abs(truth - fitted) / max(abs(bounds[int(truth > fitted)] - fitted), 1e-12)


def judged(seed: int) -> tuple[str, str, float]:
    """The kind of plant, the verdict, and the bounds' half-width as a share of the gain."""
    true = plant(seed)
    try:
        path = identify(true.recording).model.outputs["y"].paths["u"]
    except ProblemError as error:
        print(f"  seed {seed}, {error}")
        return true.kind, "refused", np.nan
    worst = max(
        reach(true.gain, path.gain, path.gain_bounds),
        reach(true.dead_time_s, path.dead_time_s, path.dead_time_bounds_s),
    )
    verdict = "inside" if worst <= 1 else "inside twice the bounds" if worst <= 2 else "outside twice the bounds"
    if verdict != "inside":
        print(f"  seed {seed}, {true.kind}: gain {true.gain:.4g} and dead time {true.dead_time_s} gave {path!r}")
    return true.kind, verdict, np.ptp(path.gain_bounds) / 2 / abs(path.gain)


def main(count: int = 200, first: int = 0) -> None:
    began = time.process_time()
    results = [judged(seed) for seed in range(first, first + count)]
    for kind in (*KINDS, "all"):
        chosen = [result for result in results if kind in (result[0], "all")]
        width = np.nanmedian([result[2] for result in chosen])
        print(f"{kind}: {dict(Counter(result[1] for result in chosen))}; median bounds on the gain ±{width:.1%}")
    print(f"{(time.process_time() - began) / count:.2f} s of CPU for each plant")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
