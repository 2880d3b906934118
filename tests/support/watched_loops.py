"""A loop in auto through `decide` and the watch beside it, on a simple process with any kind of sensor."""

import math
import struct
from collections import deque

from plantgate.config.site import LoopSpec
from plantgate.core.decide import decide, is_due
from plantgate.core.records import Feedback, Mode, Proposal, Scan, SetMode, Written
from plantgate.core.sensing.watch import Watch
from plantgate.core.setup import Setup
from plantgate.core.state import State

KINDS = ["noisy", "noise-free", "quantised", "by exception", "analyser"]


class Sensor:
    def __init__(self, dice, noise=0.0, step=0.0, deadband=0.0, cycle=1):
        self.dice, self.noise, self.step, self.deadband, self.cycle = dice, noise, step, deadband, cycle
        self.value, self.scans, self.frozen = None, 0, False

    @classmethod
    def of_kind(cls, kind, dice):
        noise, coarse = 10 ** dice.uniform(-2, 0), 10 ** dice.uniform(-1.5, 0)
        some_noise = dice.choice([0, coarse * 10 ** dice.uniform(-1, 0.7)])
        return {
            "noisy": cls(dice, noise),
            "noise-free": cls(dice),
            "quantised": cls(dice, min(some_noise, 1), step=coarse),
            "by exception": cls(dice, min(some_noise, 1), deadband=coarse),
            "analyser": cls(dice, dice.choice([0, noise]), cycle=dice.randint(20, 300)),
        }[kind]

    def read(self, true):
        self.scans += 1
        if self.value is None or not (self.frozen or self.scans % self.cycle):
            value = true + self.dice.gauss(0, self.noise)
            value = round(value / self.step) * self.step if self.step else value
            if self.value is None or abs(value - self.value) >= self.deadband:
                (self.value,) = struct.unpack("f", struct.pack("f", value))
        return self.value


class WatchedLoop:
    """Scans of 1 s. Everything is in percent, and the process rests at 50 with the valve at 50."""

    def __init__(self, sensor, gain=1.0, lag_s=5.0, dead_s=0, interval_s=1, integrating=False, detune=1.0, **keys):
        percent = {"unit": "%", "valid": [-50, 150]} | keys.pop("valid", {})
        inputs = {"pv": {"node": "s=PV", "target": "sp"} | percent, "sp": {"node": "s=SP"} | percent}
        valve = {"node": "s=Remote", "readback": "s=Working", "unit": "%", "range": [0, 100], "max_move": 10}
        valve |= keys.pop("valve", {})
        spec = {"plant": "p", "policy": "pi", "interval_s": interval_s, "handshake": "none"} | keys
        spec = LoopSpec.model_validate(spec | {"inputs": inputs, "outputs": {"valve": valve}})
        self.setup = Setup("loop", spec, 1, "pi", "", (True,), (("Double", "Double"),), None, (("pv", "sp"),))
        self.sensor, self.gain, self.lag_s, self.integrating = sensor, gain, lag_s, integrating
        self.true = self.target = self.valve = 50.0
        self.load, self.now, self.decisions, self.holds, self.silent = 0.0, 0.0, 0, 0, None
        self.state, self.watch, self._error = State(), Watch(self.setup), None
        self.warned = False
        self._pipe = deque([50.0] * (dead_s + 1), maxlen=dead_s + 1)
        late_s = dead_s + interval_s + sensor.cycle
        reset_s = 8 * late_s if integrating else min(lag_s, 8 * late_s) + interval_s
        self._kp = (1 if integrating else lag_s + interval_s) / (gain * 3 * late_s * detune)
        self._ki = self._kp * interval_s / reset_s

    def engage(self, shadow_scans=0):
        self.run(shadow_scans)
        assert self.scan(SetMode("ada", Mode.AUTO)).refusals == ("",)
        return self

    def run(self, scans):
        """Until a trip."""
        for _ in range(scans):
            self.scan()
            if self.state.trip:
                break
        return self.state.trip and self.state.trip.condition

    def scan(self, *commands):
        self.now += 1
        self._pipe.append(self.valve)
        push = self.gain * (self._pipe[0] - 50) + self.load
        self.true += push if self.integrating else (50 + push - self.true) * -math.expm1(-1 / self.lag_s)
        inputs, outputs = (self.sensor.read(self.true), self.target), (Feedback(self.valve),)
        self.watch.see(self.state, inputs, outputs, self.now)
        proposal, error = None, inputs[1] - inputs[0]
        if is_due(self.setup, self.state, self.now):
            change = 0 if self._error is None else error - self._error
            proposal = Proposal((), (self._kp * change + self._ki * error,), hold=self.silent)
        rest = {"written": Written.OK, "faults": self.watch.findings, "commands": commands}
        scan = Scan(self.now, 0, inputs, outputs, proposal=proposal, **rest)
        self.state, decision, _ = decide(self.setup, self.state, scan)
        self.warned |= bool(self.watch.cycling)
        self.holds += any(event.kind == "hold" for event in decision.events)
        if self.state.motion.decided_at == self.now:
            self._error, self.decisions = error, self.decisions + 1
        if decision.writes and decision.writes.setpoints:
            (self.valve,) = decision.writes.setpoints
        return decision


def healthy_run(dice, kind, decisions):
    """A random process, with steps of target and load, a drifting load and long rests. Gives the loop as it ended."""
    integrating, interval_s = dice.random() < 0.15, dice.choice([1, 1, 2, 5])
    gain = dice.choice([-1, 1]) * (10 ** dice.uniform(-3, -2) if integrating else 10 ** dice.uniform(-0.3, 0.5))
    process = {"lag_s": 10 ** dice.uniform(-0.7, 2.3), "dead_s": dice.choice([0, 0, 2, 10, 30, 100])}
    sensor = Sensor.of_kind(kind, dice)
    loop = WatchedLoop(
        sensor, gain, interval_s=interval_s, integrating=integrating, valid={"valid": [0, 100]}, **process
    )
    loop.engage(dice.choice([0, 5, 100]))
    drift, cascade = 0.0, 0.0
    while loop.decisions < decisions and not loop.state.trip:
        if dice.random() < 1 / 300:
            what = dice.choice(["target", "target", "load", "drift", "rest", "cascade"])
            drift, cascade = dice.uniform(-0.02, 0.02) * (what == "drift"), 0.1 * (what == "cascade")
            loop.target = 50 + dice.uniform(-12, 12) if what == "target" else loop.target
            loop.load = dice.uniform(-8, 8) * gain / (4 if integrating else 1) if what == "load" else loop.load
        most = abs(gain) * (2 if integrating else 8)
        loop.load = min(max(loop.load + drift * gain, -most), most)
        loop.target = min(max(loop.target + dice.gauss(0, cascade), 35), 65)
        loop.run(interval_s)
    return loop
