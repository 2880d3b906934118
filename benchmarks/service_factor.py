"""The service factor of a scripted day, beside the simulated DCS's own record. It takes about a minute.

python benchmarks/service_factor.py
"""

import logging
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from plantgate.history.service_factor.figures import of_site
from plantgate.history.service_factor.spells import words_of
from support.simulation.shift import ScriptedDay

AGREE_WITHIN = 0.005


def main():
    logging.getLogger("plantgate").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        day = ScriptedDay(Path(folder), ("bare", "backed")).play()
        ours, theirs = day.by_the_gateway(), day.by_the_dcs()
    for name, (factor, takeovers) in theirs.items():
        found = ours[name].interventions["takeover"]
        print(f"{name:8} gateway {ours[name].factor:.3%}, DCS {factor:.3%}; takeovers {found} and {takeovers}")
    for cause, seconds in of_site(ours.values()).lost:
        print(f"{seconds:8,.0f} s  {words_of(cause)}")
    return any(abs(ours[name].factor / factor - 1) > AGREE_WITHIN for name, (factor, _) in theirs.items())


if __name__ == "__main__":
    sys.exit(main())
