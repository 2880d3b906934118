"""The model as a TOML file that an engineer can read, check and adjust."""

import json
import re
from pathlib import Path

from plantgate.core.constraints.model import Model
from plantgate_common.problems import file_errors

_HEAD = """\
# A process model from `plantgate identify`. Its [inputs] are the setpoints that the loop writes, and its [outputs] are
# the measurements that it predicts. A measurement is its rest, plus one path from each setpoint or load. With d the
# distance of that setpoint or load from its rest, or else from the middle of its range, a path is
#
#   gain · (d + bend[0] · d² + bend[1] · d³) · e^(-dead_time_s · s) · (lead_s · s + 1) / Π (lags_s[i] · s + 1)
#
# and is divided by s if it integrates. With damping, its one lag τ stands for τ² s² + 2 · damping · τ s + 1.
#
# period_s    the interval that a twin or an LQR policy takes by default
# range       what the data covered, and any older model that this one renews
# rest        a measurement's value with every setpoint and load at rest
# drift_per_s how fast a measurement that integrates moves there
# step        a load's largest change in one period, for which the filter leaves room inside each limit
# noise       the standard deviation of the noise, at each end of the measurement's range
# gain_error  the share by which a predicted change may be wrong
# max_offset  how far the plant may stand from the model before the loop trips
"""


def write_model(path: Path, model: Model) -> None:
    with file_errors(path, "cannot be written", "Name another file."):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(model_text(model), encoding="utf-8")


def model_text(model: Model) -> str:
    lines = [_HEAD, f"format = {model.format}", f"period_s = {model.period_s}"]
    for group, tables in model.model_dump(include={"inputs", "loads", "outputs"}, exclude_defaults=True).items():
        for name, table in tables.items():
            paths = table.pop("paths", {})
            lines += _table(f"{group}.{_key(name)}", table)
            for source, path in paths.items():
                lines += _table(f"{group}.{_key(name)}.paths.{_key(source)}", path)
    return "\n".join(lines) + "\n"


def _table(title: str, values: dict[str, object]) -> list[str]:
    return ["", f"[{title}]", *(f"{key} = {_json(value)}" for key, value in values.items())]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _json(name)


def _json(value: object) -> str:
    """JSON's strings, finite numbers and arrays are TOML's too, and stay on one line, which tomli-w's do not."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
