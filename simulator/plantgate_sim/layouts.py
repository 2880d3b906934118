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


_SINGLE_UNITS = {
    "tanks": _TANKS,
    "reactor": Layout(
        unit="R301",
        sensors={"concentration": "AT301", "temperature": "TT301", "feed_temperature": "TT302"},
        controllers={"concentration": "AIC301"},
        actuators={"coolant": "TIC303"},
        safe_values={"coolant": 295.0},
        local_pi={"coolant": LocalPI("concentration", kp=-30.0, ki_per_s=-0.5)},
    ),
    "heaters": Layout(
        unit="H401",
        sensors={"temperature1": "TT401", "temperature2": "TT402"},
        controllers={"temperature1": "TIC401", "temperature2": "TIC402"},
        actuators={"heater1": "Q401", "heater2": "Q402"},
        safe_values={"heater1": 0.0, "heater2": 0.0},
        local_pi={"heater1": LocalPI("temperature1", 5.0, 0.035), "heater2": LocalPI("temperature2", 10.0, 0.07)},
    ),
    "column": Layout(
        unit="C501",
        sensors={"top": "AT501", "bottom": "AT502"},
        controllers={"top": "AIC501", "bottom": "AIC502"},
        actuators={"reflux": "FIC501", "steam": "FIC502"},
        safe_values={"reflux": 0.0, "steam": 0.0},
        local_pi={"reflux": LocalPI("top", 0.375, 7.5e-4), "steam": LocalPI("bottom", -0.075, -5.3e-5)},
    ),
    "level": Layout(
        unit="TK601",
        sensors={"level": "LT601", "inflow": "FT601"},
        controllers={"level": "LIC601"},
        actuators={"valve": "LV601"},
        safe_values={"valve": 50.0},
        local_pi={"valve": LocalPI("level", kp=-2.0, ki_per_s=-0.02)},
    ),
    "dead-time": Layout(
        unit="E701",
        sensors={"temperature": "TT701"},
        controllers={"temperature": "TIC701"},
        actuators={"valve": "TV701"},
        safe_values={"valve": 0.0},
        local_pi={"valve": LocalPI("temperature", kp=0.2, ki_per_s=0.02)},
    ),
}


def layouts(plant: str, pumps: int) -> list[Layout]:
    if plant in _SINGLE_UNITS:
        return [_SINGLE_UNITS[plant]]
    layout = _pump_pi if plant == "pump-pi" else _pump
    return [layout(number) for number in range(101, 101 + pumps)]
