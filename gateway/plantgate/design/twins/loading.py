"""Turns the PLANT argument of a command into a twin. `plantgate_sim.twin` says how to use one.

An environment and an FMU are code. So PLANT comes from the command line alone, and never from a file or a request.
"""

import re
from importlib.util import find_spec
from pathlib import Path

from plantgate.design.twins.identified import IdentifiedTwin
from plantgate.service.site_file import load_model
from plantgate_common.problems import Problem, ProblemError
from plantgate_sim.plants import TWINS
from plantgate_sim.twin import Twin

PLANT_HELP = (
    f"A bundled plant ({', '.join(TWINS)}), a model file from `identify`, module:callable for a Gymnasium"
    " environment, or an .fmu file."
)


def open_twin(plant: str) -> Twin:
    """Where the twin's source leaves names, roles or the length of a step open, `bind` takes them from the loop."""
    path = Path(plant)
    if plant.lower() in TWINS:
        return TWINS[plant.lower()]()
    if re.fullmatch(r"(?:[\w.]+|.+\.py):[^\W\d]\w*", plant):
        _require("gymnasium", "gym", plant)
        from plantgate.design.twins.environment import EnvironmentTwin

        return EnvironmentTwin(plant)
    if not path.is_file():
        raise ProblemError(
            Problem("", "--plant", f"there is no plant or file {plant!r}", f"Give one of these. {PLANT_HELP}")
        )
    if path.suffix.lower() == ".fmu":
        _require("fmpy", "fmu", plant)
        from plantgate.design.twins.fmu import FmuTwin

        return FmuTwin(path)
    return IdentifiedTwin(load_model(path))


def _require(module: str, extra: str, plant: str) -> None:
    if find_spec(module) is None:
        raise ProblemError(Problem(plant, "", f"needs the package {module}", f"Install plantgate[{extra}]."))
