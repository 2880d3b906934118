"""The tags of a rig: what each is called, what it shows and who may write it. Nothing here speaks OPC UA.

Tags under `Sim.` are no part of the plant. They are the hands of its operator, and of whoever breaks things.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from plantgate_sim.faults import Fault
from plantgate_sim.options import MAX_GAIN, MIN_GAIN, Options
from plantgate_sim.rig import Rig, Unit
from plantgate_sim.rig_tag import RigTag, WriteRefusedError, require, shown, writable
from plantgate_sim.twin import Signal

CONTROL_PREFIX = "Sim."
SET_PREFIX = f"{CONTROL_PREFIX}Set."

Address = tuple[
    str | int | None, str, str
]  # a node's namespace, as a URI or an index; s, i, g or b; and its identifier


def rig_tags(rig: Rig, options: Options) -> Iterator[RigTag]:
    yield shown("DCS.Heartbeat", "Int16", rig, "heartbeat")
    for unit in rig.units.values():
        yield from _input_tags(unit)
        yield from _handshake_tags(unit, options)
        for output in unit.setpoints:
            yield from _output_tags(unit, output)
        yield from _switches(f"{CONTROL_PREFIX}{unit.layout.unit}.", [unit])
    yield from _switches(CONTROL_PREFIX, list(rig.units.values()))
    yield from _loads_and_targets(list(rig.units.values()))


def settable(name: str, read: Callable[[], float], put: Callable[[float], None]) -> RigTag:
    """What `plantgate sim set NAME VALUE` writes."""

    def write(value: float) -> None:
        require(math.isfinite(value))
        put(value)

    return RigTag(SET_PREFIX + name, "Float", read, write)


def switch_fault(units: Sequence[Unit], fault: Fault, on: bool) -> None:
    for unit in units:
        (unit.faults.add if on else unit.faults.discard)(fault)


def _input_tags(unit: Unit) -> Iterator[RigTag]:
    process = unit.process

    def status() -> str:
        if Fault.BAD_SENSOR in unit.faults:
            return "BadSensorFailure"
        return "UncertainSensorNotAccurate" if Fault.UNCERTAIN_SENSOR in unit.faults else "Good"

    def set_target(name: str, value: float) -> None:
        require(math.isfinite(value))
        process.targets[name] = value

    def tags(signal: Signal) -> Iterator[RigTag]:
        name, sensor = signal.name, f"{unit.layout.sensors[signal.name]}.PV"
        yield RigTag(sensor, "Float", lambda: unit.readings[name], signal=signal, status=status)
        yield RigTag(CONTROL_PREFIX + sensor, "Float", lambda: process.true_values()[name])
        if controller := unit.layout.controllers.get(name):
            target = RigTag(
                f"{controller}.SP", "Float", lambda: process.targets[name], partial(set_target, name), signal
            )
            yield target
            yield replace(target, name=CONTROL_PREFIX + target.name, signal=None)

    for signal in (*process.inputs, *process.loads):
        yield from tags(signal)


def _handshake_tags(unit: Unit, options: Options) -> Iterator[RigTag]:
    name, handshake = unit.layout.unit, unit.handshake
    yield from (replace(tag, name=f"{name}.{tag.name}") for tag in handshake.tags())
    yield shown(f"{name}.Permit", "Boolean", handshake, "permit")
    yield shown(f"{name}.ShedAlarm", "Boolean", handshake, "shed_alarm")
    yield shown(f"{name}.Running", "Boolean", unit, "running")
    if options.commit:
        yield writable(f"{name}.Commit", "Int16", unit, "commit")
    yield shown(f"{CONTROL_PREFIX}{name}.GrantCount", "UInt32", handshake, "grants")
    yield shown(f"{CONTROL_PREFIX}{name}.ShedCount", "UInt32", handshake, "sheds")


def _output_tags(unit: Unit, output: str) -> Iterator[RigTag]:
    name, setpoint = unit.layout.actuators[output], unit.setpoints[output]
    signal, (remote, working) = setpoint.signal, unit.handshake.setpoint_tags

    def set_remote(value: float) -> None:
        if unit.refuses_write(output):
            raise WriteRefusedError("BadUserAccessDenied")
        setpoint.remote = float(value)
        unit.handshake.watchdog.note_write(output)

    def set_limit(attribute: str, value: float) -> None:
        require(signal.low <= value <= signal.high)
        setattr(setpoint, attribute, value)

    yield RigTag(f"{name}.{remote}", "Float", lambda: setpoint.remote, set_remote, signal)
    yield RigTag(f"{name}.{working}", "Float", lambda: unit.readbacks[output], signal=signal)
    yield shown(f"{name}.WindupLow", "Boolean", setpoint, "windup_low")
    yield shown(f"{name}.WindupHigh", "Boolean", setpoint, "windup_high")
    for suffix, attribute in (("LowLimit", "low_limit"), ("HighLimit", "high_limit")):
        limit = shown(f"{name}.{suffix}", "Float", setpoint, attribute, signal)
        yield limit
        yield RigTag(CONTROL_PREFIX + limit.name, "Float", limit.read, partial(set_limit, attribute))


def _loads_and_targets(units: Sequence[Unit]) -> Iterator[RigTag]:
    first = units[0].process

    def set_load(load: Signal, value: float) -> None:
        require(load.low <= value <= load.high)
        for unit in units:
            unit.process.set_loads({load.name: value})

    def set_target(name: str, value: float) -> None:
        for unit in units:
            unit.process.targets[name] = value

    for load in first.loads:
        yield settable(load.name, partial(first.load_values.__getitem__, load.name), partial(set_load, load))
    for name in units[0].layout.controllers:
        yield settable(f"{name}_target", partial(first.targets.__getitem__, name), partial(set_target, name))


def _switches(prefix: str, units: Sequence[Unit]) -> Iterator[RigTag]:
    def set_permit(on: bool) -> None:
        for unit in units:
            unit.handshake.permit = on

    def set_remote(on: bool) -> None:
        for unit in units:
            unit.handshake.switch(on)

    def set_gain(gain: float) -> None:
        require(MIN_GAIN <= round(gain, 6) <= MAX_GAIN)  # 0.01 comes as a Float, which is a little less
        for unit in units:
            unit.process.gain = gain

    def is_on(fault: Fault) -> bool:
        return any(fault in unit.faults for unit in units)

    yield RigTag(f"{prefix}Permit", "Boolean", lambda: all(unit.handshake.permit for unit in units), set_permit)
    yield RigTag(f"{prefix}Remote", "Boolean", lambda: all(unit.handshake.in_control for unit in units), set_remote)
    yield RigTag(f"{prefix}Gain", "Float", lambda: units[0].process.gain, set_gain)
    for fault in Fault:
        yield RigTag(f"{prefix}Fault.{fault}", "Boolean", partial(is_on, fault), partial(switch_fault, units, fault))
