"""Each of the simulator's faults ends in its stated hold or trip, with no move made on bad data."""

import pytest

from plantgate.core.records import EventKind, Mode, Verdict
from plantgate.runtime.gateway import RefusedError
from support.rigs import running_rig
from support.waiting import eventually


def watchful(site):
    site["plants"]["rig"]["stale_after_s"] = 1.5


@pytest.mark.parametrize(
    ("fault", "condition", "holds_first"),
    [
        ("bad-sensor", "bad_status", True),
        ("uncertain-sensor", "bad_status", True),
        ("nan-sensor", "not_finite", True),
        ("controller-stopped", "plant_stale", False),
        ("operator-takeover", "control_lost", False),
        ("pump-stopped", "permissive", False),
    ],
)
async def test_a_fault_trips_the_loop_before_any_move(tmp_path, fault, condition, holds_first):
    async with running_rig(tmp_path, watchful, noise=True) as rig:
        await rig.engage()
        rig.sim.set_fault(fault)
        await eventually(lambda: rig.state().hold)
        moves = len(rig.setpoint_writes())
        await rig.gateway.set_input("pump", "target", 10, "ada")
        assert (await rig.tripped()).condition == condition

        rig.sim.clear_fault(fault)
        await eventually(lambda: not (rig.view().findings or rig.sim.handshake.in_control))
        await rig.scans(6)
        assert (rig.state().mode, len(rig.setpoint_writes())) == (Mode.SHADOW, moves)
        with pytest.raises(RefusedError, match="Acknowledge"):
            await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
        await rig.gateway.acknowledge("pump", "ada")
        await rig.engage()
    told = [event.kind for event in rig.events() if event.subject == condition and event.kind in ("hold", "trip")]
    assert told[-2:] == (["hold", "trip"] if holds_first else ["trip", "hold"])


async def test_a_frozen_sensor_holds_and_trips(tmp_path):
    async with running_rig(tmp_path, watchful, noise=True) as rig:
        await rig.engage()
        await eventually(lambda: abs(rig.sim.true_values()["pressure"] - 30) < 0.5)
        await rig.scans(80)  # for the sensor to show its noise
        rig.sim.set_fault("frozen-sensor")
        await eventually(lambda: rig.state().hold and rig.state().hold.condition == "frozen")
        moves = len(rig.setpoint_writes())
        assert (await rig.tripped()).condition == "frozen"
    assert len(rig.setpoint_writes()) == moves


@pytest.mark.parametrize(
    ("fault", "condition"), [("write-refused", "write_refused"), ("write-reverted", "readback_differs")]
)
async def test_a_write_that_does_not_take_trips_and_is_not_chased(tmp_path, fault, condition):
    async with running_rig(tmp_path) as rig:
        await rig.engage(Mode.ADVISORY)
        rig.sim.set_fault(fault)
        before = len(rig.setpoint_writes())
        await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
        assert (await rig.tripped()).condition == condition
        await rig.scans(10)
    assert len(rig.setpoint_writes()) == before + 1


async def test_a_changed_gain_is_ridden_out_until_the_pressure_passes_its_trip_limit(tmp_path):
    async with running_rig(tmp_path) as rig:
        await rig.engage()
        rig.sim.set_gain(1.3)
        await eventually(
            lambda: abs(rig.sim.true_values()["pressure"] - 30) < 0.1 and rig.sim.read("P101.WorkingSP") < 48
        )
        assert rig.state().trip is None
        rig.sim.set_gain(2.4)
        assert (await rig.tripped()).condition == "trip_limit"


async def test_no_permit_means_no_grant_and_a_trip(tmp_path):
    async with running_rig(tmp_path, lambda site: site["loops"]["pump"].update(engage_timeout_s=0.5)) as rig:
        rig.sim.set_permit(False)
        await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
        assert (await rig.tripped()).condition == "engage_timeout"
        assert not rig.sim.handshake.request


async def test_the_operators_live_limit_is_obeyed(tmp_path):
    async with running_rig(tmp_path, start_speed_hz=58) as rig:
        rig.sim.set("P101.HighLimit", 35)
        await eventually(lambda: rig.view().latest.scan.outputs[0].high_limit == 35)
        await rig.engage()
        await eventually(lambda: rig.gateway.loops["pump"].tally.verdicts[Verdict.STAY] >= 2)
    assert list(dict.fromkeys(write.value for write in rig.setpoint_writes())) == [58, 48, 38, 35]
    assert EventKind.TRIP not in {event.kind for event in rig.events()}
