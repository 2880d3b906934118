"""The bundled plants, by the names that users give them."""

from plantgate_sim.heaters import Heaters
from plantgate_sim.lags import Column, DeadTime
from plantgate_sim.level import Level
from plantgate_sim.pump import Pump
from plantgate_sim.pump_pi import PumpPI
from plantgate_sim.reactor import Reactor
from plantgate_sim.tanks import Tanks
from plantgate_sim.twin import Twin

TWINS: dict[str, type[Twin]] = {
    "pump": Pump,
    "tanks": Tanks,
    "pump-pi": PumpPI,
    "reactor": Reactor,
    "heaters": Heaters,
    "column": Column,
    "level": Level,
    "dead-time": DeadTime,
}
