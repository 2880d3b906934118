"""The `tclab` package's own simulator of the two heaters, as a twin."""

import contextlib
import io
import random

from tclab import TCLabModel

from plantgate_sim.heaters import Heaters
from plantgate_sim.twin import Twin, Values

# Its converter rounds down, so the sensors read low by half a step. No controller can know that, so it is not scored.
_BIAS_C = -0.3223 / 2


class HeaterLab(Heaters):
    vectorised = False

    def measure(self) -> Values:
        return {"temperature1": self._lab.T1, "temperature2": self._lab.T2} if self.noise else self.true_values()

    def batch(self, copies: int) -> Twin:
        """Searches run on the bundled plant, which has the same equations."""
        return Heaters().batch(copies)

    def _settle(self) -> None:
        random.seed(self.seed)  # the package draws its noise from there
        with contextlib.redirect_stdout(io.StringIO()):
            self._lab = lab = TCLabModel(synced=False)
        lab.tlast, lab.maxstep = 0.0, 5.0
        self._advance(self.setpoints, 2500)
        lab.maxstep = 0.2

    def _advance(self, setpoints: Values, dt_s: float) -> None:
        lab = self._lab
        lab._P1, lab._P2 = 200 * self.gain, 100 * self.gain
        lab.Q1(setpoints["heater1"])
        lab.Q2(setpoints["heater2"])
        lab.update(lab.tlast + dt_s)

    def _inputs(self) -> Values:
        return {"temperature1": self._lab._T1 + _BIAS_C, "temperature2": self._lab._T2 + _BIAS_C}
