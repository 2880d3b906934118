"""Prometheus's text format.

prometheus_client builds an object and sorts and escapes every label for each sample. A thousand loops have some
40,000 samples, and the scan shares this thread, so labels are escaped once here and then joined as text.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate, islice
from typing import Literal

from plantgate.runtime.views import Histogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SAMPLES_A_PIECE = 1000
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Samples = Iterable[tuple[str, float]]
"""Labels, as `label` writes them and joined by commas, and a value."""


@cache  # label values come from the site file, the policies and the enums, so there are few
def label(name: str, value: str) -> str:
    return f'{name}="{value.translate(_ESCAPES)}"'


def gauge(name: str, meaning: str, samples: Samples) -> Iterator[str]:
    """A value that is not finite is left out."""
    yield _header(name, meaning, "gauge")
    yield from _pieces(f"{name}{{{labels}}} {value:.15g}\n" for labels, value in samples if math.isfinite(value))


def bare_gauge(name: str, meaning: str, value: float) -> Iterator[str]:
    """One value, with no labels."""
    yield _header(name, meaning, "gauge")
    if math.isfinite(value):
        yield f"{name} {value:.15g}\n"


def counter(name: str, meaning: str, samples: Iterable[tuple[str, int]]) -> Iterator[str]:
    yield _header(name, meaning, "counter")
    yield from _pieces(f"{name}{{{labels}}} {count}\n" for labels, count in samples)


def histogram(name: str, meaning: str, samples: Iterable[tuple[str, list[Histogram]]]) -> Iterator[str]:
    """Each sample is the sum of histograms with the same bounds."""
    yield _header(name, meaning, "histogram")
    for labels, parts in samples:
        if parts:
            counts = list(accumulate(map(sum, zip(*(part.counts for part in parts), strict=True))))
            bounds = [*map(float, parts[0].bounds), "+Inf"]
            lines = [f'{name}_bucket{{{labels},le="{le}"}} {count}\n' for le, count in zip(bounds, counts, strict=True)]
            total = sum(part.total for part in parts)
            yield "".join([*lines, f"{name}_sum{{{labels}}} {total}\n", f"{name}_count{{{labels}}} {counts[-1]}\n"])


def _header(name: str, meaning: str, kind: Literal["gauge", "counter", "histogram"]) -> str:
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"


def _pieces(lines: Iterator[str]) -> Iterator[str]:
    while piece := "".join(islice(lines, _SAMPLES_A_PIECE)):
        yield piece
