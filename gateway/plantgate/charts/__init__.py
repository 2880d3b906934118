"""Charts, for the console and the reports alike. chart.js draws them all, with uPlot."""

from pathlib import Path

_HERE = Path(__file__).parent
_UPLOT = _HERE / "vendor/uplot-1.6.32"  # unchanged from the npm package

FILES = {
    "uplot.js": _UPLOT / "uPlot.iife.min.js",
    "uplot.css": _UPLOT / "uPlot.min.css",
    "chart.js": _HERE / "chart.js",
    "chart.css": _HERE / "chart.css",
}
