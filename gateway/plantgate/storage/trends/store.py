"""Trends for the console, rolled up as they happen, so that a week costs no more to read than five minutes.

Each scan is folded into four tiers of buckets, which keep the lowest and the highest value: a spike of one scan
shows at every span. A thread saves the tiers, and drops what has grown too old. Age is counted in the gateway's
running time, so that a wrong clock deletes nothing.
"""

import logging
import math
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plantgate.config.site import LoopSpec, Site
from plantgate.downsampling import Extremes, Line, Trend, empty, fold, gaps, joined
from plantgate.runtime.views import LoopView
from plantgate.storage.trends import database
from plantgate.storage.trends.database import BUCKETS, Key, Strip
from plantgate.storage.trends.samples import keys_of, sample

log = logging.getLogger("plantgate")

SPAN_S_BY_STEP_S = {1: 900, 10: 2 * 3600, 60: 86400, 600: 7 * 86400}
_STRIPS_PER_COMMIT = 100
_MAX_UNSAVED = 16  # sheets of one plant that wait for a stalled disk


class _Sheet:
    """One strip of time for every series of one plant."""

    def __init__(self, step_s: int, start: int, width: int) -> None:
        self.step_s, self.start, self.source = step_s, start, secrets.randbits(62)
        self.extremes = empty(BUCKETS, width)


class _Plant:
    def __init__(self, specs: dict[str, LoopSpec]) -> None:
        self.specs, self.width = list(specs.values()), 0
        self.loops: dict[str, tuple[list[Key], slice]] = {}
        for name, spec in specs.items():
            keys = keys_of(spec)
            self.loops[name] = keys, slice(self.width, self.width + len(keys))
            self.width += len(keys)
        self.filling: dict[int, _Sheet] = {}
        self.unsaved: set[_Sheet] = set()

    def strip(self, sheet: _Sheet, loop: str) -> Strip:
        keys, columns = self.loops[loop]
        return Strip(sheet.step_s, sheet.start, loop, sheet.source, keys, sheet.extremes[:, :, columns])


_Sheets = Sequence[tuple[_Plant, _Sheet]]


class Trends:
    def __init__(self, state_dir: Path, site: Site, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._path, self._monotonic = state_dir / database.FILE, monotonic
        self._run_offset_s: float | None = None  # from `monotonic` to running time, once the file has been read
        self._plants = {
            plant: _Plant({name: spec for name, spec in site.loops.items() if spec.plant == plant})
            for plant in site.plants
        }
        self._replaced: list[_Plant] = []  # by a reload, with sheets that may not be saved yet
        self._loops: dict[str, tuple[LoopSpec, float]] = {}  # each loop, and its plant's scan_s
        self.expect(site)
        self._writer = ThreadPoolExecutor(1, "plantgate-trends")
        self._lock = threading.Lock()  # over each plant's `unsaved`
        self._closed = self._failing = False
        self._saved_at = self._save_every_s = 0.0
        with suppress(sqlite3.Error):  # the first save reports it
            database.connect(self._path).close()

    def expect(self, site: Site) -> None:
        """From now on `read` gives the series of this site. What is recorded follows the views."""
        self._loops |= {name: (spec, site.plants[spec.plant].scan_s) for name, spec in site.loops.items()}

    def record(self, views: Sequence[LoopView]) -> None:
        """A listener for the gateway."""
        if views and not self._closed and (values := sample(views)) is not None:
            name = views[0].latest.setup.spec.plant
            self._lay_out(name, {view.latest.setup.name: view.latest.setup.spec for view in views})
            self.add(name, views[0].latest.at, values)

    def _lay_out(self, name: str, specs: dict[str, LoopSpec]) -> None:
        old = self._plants.get(name)
        if old and old.specs == list(specs.values()) and list(old.loops) == list(specs):
            old.specs = list(specs.values())  # the same objects compare at once
            return
        if old:
            self._save_later(_filling([old]))
            self._replaced = [plant for plant in (*self._replaced, old) if plant.unsaved]
        self._plants = self._plants | {name: _Plant(specs)}

    def add(self, plant_name: str, at: float, values: NDArray[np.float32]) -> None:
        plant = self._plants[plant_name]
        for step_s in SPAN_S_BY_STEP_S:
            strip, bucket = divmod(int(at // step_s), BUCKETS)
            sheet, start = plant.filling.get(step_s), strip * BUCKETS * step_s
            if not sheet or sheet.start != start:
                if sheet:
                    self._save_later([(plant, sheet)])
                sheet = plant.filling[step_s] = _Sheet(step_s, start, plant.width)
            fold(sheet.extremes[bucket], values)
        if abs(at - self._saved_at) >= self._save_every_s:
            # What a crash can lose: 10 s on a small site, and 5 minutes on one whose sheets are costly to write.
            width = sum(each.width for each in self._plants.values())
            self._saved_at, self._save_every_s = at, min(max(10, width / 20), 300)
            self._save_later(_filling(self._plants.values()))

    def read(self, loops: Sequence[str], until: float, span_s: float, points: int, age_s: float = 0) -> list[Trend]:
        """At most `points` buckets of each loop, up to a time that is `age_s` ago. It blocks: call it from a thread."""
        reaching = (step for step, longest_s in SPAN_S_BY_STEP_S.items() if age_s + span_s <= longest_s)
        step_s = next(reaching, max(SPAN_S_BY_STEP_S))
        per_point = math.ceil((span_s / step_s + 1) / (points - 1))
        wide_s = step_s * per_point
        first, end = int((until - span_s) // wide_s) * wide_s, int(until // wide_s + 1) * wide_s
        strip_s = step_s * BUCKETS
        starts = range(first // strip_s * strip_s, end, strip_s)
        trends = []
        for loop, strips in zip(loops, self._strips(loops, step_s, starts), strict=True):
            spec, scan_s = self._loops[loop]
            keys = keys_of(spec)
            fine = _merged(strips, keys, starts)[(first - starts[0]) // step_s : (end - starts[0]) // step_s]
            lows, highs = joined(fine.reshape(-1, per_point, 2, len(keys)), axis=1).swapaxes(0, 1)
            shown = _shown(~np.isnan(lows).all(axis=1), 2 * scan_s / wide_s)
            lines = {key: (_line(lows[shown, i]), _line(highs[shown, i])) for i, key in enumerate(keys)}
            trends.append((wide_s, (first + shown * wide_s).tolist(), lines))
        return trends

    def close(self) -> Future[None]:
        """Record no more. The future ends when all is saved."""
        self._closed = True
        self._writer.submit(self._save, _filling(self._plants.values()))
        saved = self._writer.submit(lambda: None)
        self._writer.shutdown(wait=False)
        return saved

    def _strips(self, loops: Sequence[str], step_s: int, starts: range) -> list[list[Strip]]:
        """Memory first: a sheet that is saved meanwhile is then found twice, which does no harm, and never missed."""
        found = [list(self._in_memory(loop, step_s, starts)) for loop in loops]
        with suppress(sqlite3.Error, ValueError), closing(database.connect(self._path)) as db:
            for loop, strips in zip(loops, found, strict=True):
                strips += database.load(db, step_s, starts, loop)
        return found

    def _in_memory(self, loop: str, step_s: int, starts: range) -> Iterator[Strip]:
        for plant in (plant for plant in (*self._plants.values(), *self._replaced) if loop in plant.loops):
            with self._lock:
                sheets = {plant.filling.get(step_s), *plant.unsaved}
            yield from (plant.strip(s, loop) for s in sheets if s and s.step_s == step_s and s.start in starts)

    def _save_later(self, sheets: _Sheets) -> None:
        with self._lock:
            sheets = [(plant, sheet) for plant, sheet in sheets if len(plant.unsaved) < _MAX_UNSAVED]
            for plant, sheet in sheets:
                plant.unsaved.add(sheet)
        if sheets:
            self._writer.submit(self._save, sheets)

    def _save(self, sheets: _Sheets) -> None:
        """Opening and closing the file costs more than a small plant's sheet does, so many go together."""
        strips = (plant.strip(sheet, loop) for plant, sheet in sheets for loop in plant.loops)
        try:
            with closing(database.connect(self._path)) as db:
                if self._run_offset_s is None:
                    self._run_offset_s = database.last_run_s(db) - self._monotonic()
                run_s = self._run_offset_s + self._monotonic()
                while some := list(islice(strips, _STRIPS_PER_COMMIT)):
                    database.save(db, some, run_s)
                database.prune(db, {step: run_s - span - BUCKETS * step for step, span in SPAN_S_BY_STEP_S.items()})
            self._failing = False
        except sqlite3.Error as error:
            if not self._failing:
                log.warning("trends are not being saved (%s). If %s is damaged, delete it.", error, self._path)
            self._failing = True
        finally:
            with self._lock:
                for plant, sheet in sheets:
                    plant.unsaved.discard(sheet)


def _filling(plants: Iterable[_Plant]) -> _Sheets:
    return [(plant, sheet) for plant in plants for sheet in plant.filling.values()]


def _merged(strips: Sequence[Strip], keys: list[Key], starts: range) -> Extremes:
    """A series whose name or unit has changed since a strip was saved is left out of that strip."""
    whole = empty(len(starts) * BUCKETS, len(keys))
    for strip in strips:
        known = [key for key in keys if key in strip.keys]
        to, given = [keys.index(key) for key in known], strip.extremes[:, :, [strip.keys.index(key) for key in known]]
        part = whole[starts.index(strip.start) * BUCKETS :][:BUCKETS]
        part[:, :, to] = joined(np.stack([part[:, :, to], given]), axis=0)
    return whole


def _shown(filled: NDArray[np.bool_], buckets_between_scans: float) -> NDArray[np.intp]:
    """The buckets with data, and the first empty one of each gap that is more than the wait for the next scan."""
    places = np.flatnonzero(filled)
    return np.union1d(places, places[gaps(places, 1 + buckets_between_scans)] + 1)


def _line(values: NDArray[np.float32]) -> Line:
    """Rounded to the digits that a float32 holds, which halves the JSON."""
    largest = float(np.fmax.reduce(np.abs(values), initial=1e-30))
    rounded = values.astype(float).round(6 - math.floor(math.log10(largest)))
    return [None if math.isnan(value) else value for value in rounded.tolist()]
