"""The model as a TOML file that an engineer can read, check and adjust."""

import json
import re
from pathlib import Path

from plantgate.core.constraints.model import Model
from plantgate_common.problems import file_errors

_HEAD = """\
# A process model from `plantgate identify`. With k counting periods, and an input's value at k standing until k + 1:
#
#   output[k] = constant + Σ past[i] · that_output[k-1-i] + Σ coefficients[i][p] · that_input[k-1-delay-i] ^ (p+1)
#
# range       what the data covered; moves stay inside an input's range
# noise       the standard deviation of the one-step error, at each end of the output's range
# gain_error  the share by which a predicted change may be wrong
# max_offset  how far the plant may stand from the model before the loop trips
"""


def write_model(path: Path, model: Model) -> None:
    with file_errors(path, "cannot be written", "Name another file."):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(model_text(model), encoding="utf-8")


def model_text(model: Model) -> str:
    lines = [_HEAD, f"format = {model.format}", f"period_s = {model.period_s}"]
    for group, tables in model.model_dump(include={"inputs", "outputs"}, exclude_unset=True).items():
        for name, table in tables.items():
            past, effects = table.pop("past", {}), table.pop("effects", {})
            lines += ["", f"[{group}.{_key(name)}]"]
            lines += [f"{key} = {_json(value)}" for key, value in table.items() if value != ""]
            lines += [f"past.{_key(other)} = {_json(weights)}" for other, weights in past.items()]
            for cause, effect in effects.items():
                pairs = ", ".join(f"{key} = {_json(value)}" for key, value in effect.items())
                lines.append(f"effects.{_key(cause)} = {{ {pairs} }}")
    return "\n".join(lines) + "\n"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _json(name)


def _json(value: object) -> str:
    """JSON's strings, finite numbers and arrays are TOML's too, and stay on one line, which tomli-w's do not."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
