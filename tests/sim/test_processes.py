import math
import statistics

import pytest

from plantgate_sim.plants import TWINS
from plantgate_sim.pump import Pump, noise_kpa, speed_for_hz, steady_pressure_kpa
from plantgate_sim.pump_pi import PumpPI
from plantgate_sim.tanks import OVERFLOW_CM, Tanks, steady_levels_cm


def test_full_speed_gives_the_papers_pressure_and_low_speed_gives_none():
    assert steady_pressure_kpa(60) == pytest.approx(41, abs=0.1)
    assert steady_pressure_kpa(10) == 0


@pytest.mark.parametrize(("pressure", "gain"), [(3, 1), (40, 1), (20, 0.7), (20, 2)])
def test_speed_for_inverts_the_curve(pressure, gain):
    assert steady_pressure_kpa(speed_for_hz(pressure, gain), gain) == pytest.approx(pressure)


def test_the_pump_lags_but_settles_within_one_interval():
    pump = Pump({"speed": 15}, noise=False)
    pump.set_setpoints({"speed": 60})
    pump.advance(0.25)
    assert 5 < pump.pressure_kpa < 25
    pump.advance(4.75)
    assert pump.measure() == {"pressure": pytest.approx(steady_pressure_kpa(60), abs=0.01)}


def test_noise_has_the_stated_size():
    pump = Pump({"speed": speed_for_hz(30)})
    readings = [pump.measure()["pressure"] for _ in range(5000)]
    assert statistics.fmean(readings) == pytest.approx(30, abs=0.03)
    assert statistics.pstdev(readings) == pytest.approx(noise_kpa(30), rel=0.05)


@pytest.mark.parametrize("process", TWINS.values())
def test_noise_follows_the_seed(process):
    first, again, other = ([twin.measure() for _ in range(100)] for twin in (process(seed=n) for n in (1, 1, 2)))
    assert first == again != other


@pytest.mark.parametrize("process", TWINS.values())
def test_a_process_starts_at_rest(process):
    plant = process(noise=False, gain=1.1)
    start = plant.true_values()
    plant.advance(100)
    assert plant.true_values() == pytest.approx(start)
    assert list(start) == [signal.name for signal in (*process.inputs, *process.loads)]


@pytest.mark.parametrize("process", TWINS.values())
def test_the_length_of_a_step_does_not_matter(process):
    coarse, fine = process(noise=False), process(noise=False)
    coarse.gain = fine.gain = 1.3
    coarse.advance(3)
    for _ in range(30):
        fine.advance(0.1)
    assert coarse.true_values() == pytest.approx(fine.true_values(), abs=1e-3)


def test_setpoints_stop_at_their_range_and_must_be_finite():
    pump = Pump({"speed": 99})
    assert pump.setpoints == {"speed": 60}
    with pytest.raises(ValueError, match="finite"):
        pump.set_setpoints({"speed": math.nan})


def test_tanks_rest_near_johanssons_operating_point():
    assert Tanks().levels_cm == pytest.approx((12.4, 12.7, 1.8, 1.4), abs=0.2)


def test_tanks_reach_their_steady_levels():
    tanks = Tanks()
    tanks.set_setpoints({"pump1": 3.5, "pump2": 2.5})
    tanks.advance(2000)
    assert tanks.levels_cm == pytest.approx(steady_levels_cm(3.5, 2.5))
    assert not tanks.overflowed


def test_tanks_overflow_at_the_rim_and_drain_to_empty():
    tanks = Tanks()
    tanks.set_setpoints({"pump1": 10, "pump2": 10})
    tanks.advance(200)
    assert max(tanks.levels_cm) == OVERFLOW_CM
    tanks.running = False
    tanks.advance(500)
    assert tanks.levels_cm == pytest.approx((0, 0, 0, 0), abs=0.01)
    assert tanks.overflowed


@pytest.mark.parametrize(("ki", "settles"), [(0.02, False), (0.6, True), (2.5, False)])
def test_the_gains_decide_how_well_the_pi_controller_tracks(ki, settles):
    pump = PumpPI({"ki": ki}, noise=False)
    pump.targets["pressure"] = 35
    pump.advance(15)
    assert (abs(pump.pressure_kpa - 35) < 0.1) == settles


def test_new_gains_give_no_bump():
    pump = PumpPI(noise=False)
    pump.set_setpoints({"kp": 0.5, "ki": 0.8})
    pump.advance(2)
    assert pump.pressure_kpa == pytest.approx(30)
