"""The simulated processes, by the names that users give them."""

from plantgate_sim.process import Process
from plantgate_sim.pump import Pump
from plantgate_sim.pump_pi import PumpPI
from plantgate_sim.tanks import Tanks

PROCESSES: dict[str, type[Process]] = {"pump": Pump, "tanks": Tanks, "pump-pi": PumpPI}
