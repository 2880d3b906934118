"""How each process is wired into the DCS: the names of its instruments, and its fallbacks."""

from collections.abc import Mapping
from dataclasses import dataclass

from plantgate_sim.dcs import LocalPI
from plantgate_sim.pump_pi import PumpPI


@dataclass(frozen=True)
class Layout:
    unit: str  # holds the handshake
    sensors: Mapping[str, str]  # by input
    controllers: Mapping[str, str]  # by input; each holds a target
    actuators: Mapping[str, str]  # by output
    safe_values: Mapping[str, float]  # by output
    local_pi: Mapping[str, LocalPI]  # by output


def _pump(number: int) -> Layout:
    return Layout(
        unit=f"P{number}",
        sensors={"pressure": f"PT{number}"},
        controllers={"pressure": f"PIC{number}"},
        actuators={"speed": f"P{number}"},
        safe_values={"speed": 20.0},
        local_pi={"speed": LocalPI("pressure", kp=0.1, ki_per_s=0.3)},
    )


def _pump_pi(number: int) -> Layout:
    pump = _pump(number)
    gains = {"kp": f"PIC{number}.Kp", "ki": f"PIC{number}.Ki"}
    return Layout(pump.unit, pump.sensors, pump.controllers, gains, safe_values=PumpPI.nominal_setpoints, local_pi={})


_TANKS = Layout(
    unit="TK201",
    sensors={f"level{number}": f"LT20{number}" for number in (1, 2, 3, 4)},
    controllers={"level1": "LIC201", "level2": "LIC202"},
    actuators={"pump1": "P201", "pump2": "P202"},
    safe_values={"pump1": 2.0, "pump2": 2.0},
    local_pi={"pump1": LocalPI("level1", kp=1.5, ki_per_s=0.05), "pump2": LocalPI("level2", kp=1.35, ki_per_s=0.034)},
)


def layouts(plant: str, pumps: int) -> list[Layout]:
    if plant == "tanks":
        return [_TANKS]
    layout = _pump_pi if plant == "pump-pi" else _pump
    return [layout(number) for number in range(101, 101 + pumps)]
