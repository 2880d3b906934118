"""Turns the PLANT argument of a command into a twin. `plantgate_sim.twin` says how to use one."""

from plantgate_common.problems import Problem, ProblemError
from plantgate_sim.plants import TWINS
from plantgate_sim.twin import Twin

PLANT_HELP = f"A bundled plant ({', '.join(TWINS)})."


def open_twin(plant: str) -> Twin:
    if plant.lower() in TWINS:
        return TWINS[plant.lower()]()
    raise ProblemError(Problem("", "--plant", f"there is no plant {plant!r}", f"Choose from {', '.join(TWINS)}."))
