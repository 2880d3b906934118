"""Processes, their DCS and their faults, put together. Pure: a scan is told how much real time has passed."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from plantgate_sim.blocks.block import Block
from plantgate_sim.blocks.recipes import bundled_block
from plantgate_sim.blocks.watchdogs import HEARTBEAT_WRAP
from plantgate_sim.dcs import Fallback, Setpoint, follow
from plantgate_sim.faults import Fault
from plantgate_sim.layouts import Layout, layouts
from plantgate_sim.options import MAX_GAIN, MIN_GAIN, Options
from plantgate_sim.plants import TWINS
from plantgate_sim.twin import Signal, Twin

# A simulator that was itself starved of CPU must not blame the gateway, whose writes are still waiting to be read.
_MAX_TIMER_STEP_S = 0.25
_MAX_PROCESS_STEP_S = 600.0
_SENSOR_FAULTS = frozenset({Fault.BAD_SENSOR, Fault.UNCERTAIN_SENSOR, Fault.NAN_SENSOR})


class Unit:
    """One process and the DCS loop around it."""

    def __init__(
        self,
        layout: Layout,
        options: Options,
        process: Twin,
        outputs: Sequence[Signal] = (),
        block: Block | None = None,
    ) -> None:
        """`outputs` are those that the DCS has, with its ranges for them. Left out: the process's own."""
        self.layout, self.process = layout, process
        self.setpoints = {
            output.name: Setpoint(output, self.process.setpoints[output.name], options.readback_step)
            for output in outputs or process.outputs
        }
        self.handshake = block or bundled_block(options, list(self.setpoints))
        self.faults: set[Fault] = set()
        self.commit = 0
        self.readings = self.process.measure()
        self.running = True
        self.readbacks = {name: self._quantised(value, options) for name, value in self.process.setpoints.items()}
        self._options = options
        self._last_commit = 0
        self._last_readings = self.readings
        self._time_s = 0.0
        self._readbacks_due: deque[tuple[float, str, float]] = deque()

    def refuses_write(self, output: str) -> bool:
        is_last = output == list(self.setpoints)[-1]
        return Fault.WRITE_REFUSED in self.faults or (Fault.ONE_WRITE_REFUSED in self.faults and is_last)

    def advance_process(self, dt_s: float) -> None:
        process = self.process
        if drift := self._options.gain_drift_per_h:
            process.gain = min(MAX_GAIN, max(MIN_GAIN, process.gain + drift * dt_s / 3600))
        process.running = Fault.PUMP_STOPPED not in self.faults
        process.advance(dt_s)

    def scan(self, dt_s: float) -> None:
        """One scan of the DCS: read the field, settle who has the loop, then set the outputs."""
        self._read_field()
        if Fault.WRITE_REVERTED in self.faults:
            for setpoint in self.setpoints.values():
                setpoint.remote = setpoint.working

        handshake, manual = self.handshake, Fault.OPERATOR_TAKEOVER in self.faults
        if self._options.handshake:
            agree = all(setpoint.agrees for setpoint in self.setpoints.values())
            handshake.scan(dt_s, setpoints_agree=agree, manual=manual)
        else:
            handshake.in_control = handshake.permit and not manual

        committed, self._last_commit = self.commit != self._last_commit, self.commit
        if handshake.in_control:
            if committed or not self._options.commit:
                follow(self.setpoints.values())
        elif not manual and (handshake.grants or self._options.fallback == Fallback.PI):
            self._fall_back(dt_s)
        self._write_field(dt_s)

    def _read_field(self) -> None:
        self._last_readings = self.readings
        self.running = self.process.running
        if Fault.NAN_SENSOR in self.faults:
            self.readings = dict.fromkeys(self.readings, math.nan)
        elif Fault.FROZEN_SENSOR not in self.faults:
            self.readings = self.process.measure()

    def _fall_back(self, dt_s: float) -> None:
        if self._options.fallback == Fallback.SAFE:
            for name, value in self.layout.safe_values.items():
                self.setpoints[name].move_to(value)
        elif self._options.fallback == Fallback.PI and self.running and not self.faults & _SENSOR_FAULTS:
            for name, pi in self.layout.local_pi.items():
                target = self.process.targets[pi.input]
                error, last_error = target - self.readings[pi.input], target - self._last_readings[pi.input]
                if math.isfinite(move := pi.move(error, last_error, dt_s * self._options.time_scale)):
                    self.setpoints[name].move_to(self.setpoints[name].working + move)

    def _write_field(self, dt_s: float) -> None:
        self._time_s += dt_s
        for name, setpoint in self.setpoints.items():
            if setpoint.working != self.process.setpoints[name]:
                self.process.set_setpoints({name: setpoint.working})
                due_s = self._time_s + self._options.readback_delay_s
                self._readbacks_due.append((due_s, name, self._quantised(setpoint.working, self._options)))
        while self._readbacks_due and self._readbacks_due[0][0] <= self._time_s:
            _, name, value = self._readbacks_due.popleft()
            self.readbacks[name] = value

    @staticmethod
    def _quantised(value: float, options: Options) -> float:
        return value - math.remainder(value, options.readback_step) if options.readback_step else value


def _bundled_units(options: Options) -> Iterator[Unit]:
    start = {} if options.start_speed_hz is None else {"speed": options.start_speed_hz}
    make = partial(TWINS[options.plant], start, gain=options.gain, noise=options.noise)
    for index, layout in enumerate(layouts(options.plant, options.pumps)):
        yield Unit(layout, options, make(seed=options.seed + 1_000_003 * index))


class Rig:
    """Every unit of a plant, on one controller."""

    def __init__(self, options: Options, units: Sequence[Unit] = ()) -> None:
        """With no `units`, it holds the bundled plant that the options name."""
        self.units = {unit.layout.unit: unit for unit in units or _bundled_units(options)}
        self.heartbeat, self.time_s = 0, 0.0  # both stand still while the controller does
        self._time_scale = options.time_scale

    def scan(self, dt_s: float) -> None:
        units = self.units.values()
        for unit in units:
            unit.advance_process(min(dt_s * self._time_scale, _MAX_PROCESS_STEP_S))
        if any(Fault.CONTROLLER_STOPPED in unit.faults for unit in units):
            return
        for unit in units:
            unit.scan(min(dt_s, _MAX_TIMER_STEP_S))
        self.heartbeat = (self.heartbeat + 1) % HEARTBEAT_WRAP
        self.time_s += dt_s
