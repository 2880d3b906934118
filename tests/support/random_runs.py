"""A loop of one or two outputs, discrete or not and constrained or not, on which everything goes wrong at random."""

import math

from plantgate.config.site import LoopSpec
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import (
    Acknowledge,
    Approve,
    EndExperiment,
    Feedback,
    Mode,
    PolicyChanged,
    Proposal,
    Reject,
    Scan,
    SetMode,
    SettingsChanged,
    StartExperiment,
    StepTestPlan,
    Stop,
    TrialPlan,
    Written,
)
from plantgate.core.setup import Setup
from support import models
from support.handshakes import Exchange

WILD = [math.nan, math.inf, -math.inf, 1e308, -1e308, 1e30, 5e-324, -0.0]
UNUSABLE = ["BadSensorFailure", "UncertainLastUsableValue", math.nan, math.inf]
FAULTS = ["link_down", "plant_stale", "plant_paused", "journal_failed", "check_failed", "input_still", "frozen"]
NO_ANSWERS = ["policy_error", "policy_timeout", "outside_trained", "history_short"]
GAINS = {"speed": 0.4, "valve": 0.1}  # kPa for each unit
MAX_KPA = 24


def usable(reading):
    return not isinstance(reading, str) and abs(reading) < 1e30


def random_stages(dice, output):
    kept = {key: value for key, value in output.items() if key in ("node", "readback", "unit", "scale")}
    optional = {"range": [15, 55], "max_move": 25, "max_travel_per_min": 60}
    optional |= {"min_dwell_s": dice.choice([4, 15]), "max_starts_per_hour": dice.choice([2, 6])}
    values = dice.choice([[20, 40], [10, 20, 30, 40, 50, 60], [25, 27, 40, 58]])
    return kept | {"values": values} | {key: value for key, value in optional.items() if dice.random() < 0.5}


def random_setup(dice, constrained, discrete=False, kind=None):
    outputs, types = {}, []
    for name in list(GAINS)[: dice.choice([1, 1, 2])]:
        output = {"node": f"s={name}", "readback": f"s={name}.Working", "unit": "Hz"}
        output |= {"range": dice.choice([[15, 60], [15.3, 59.7]]), "max_move": dice.choice([10, 2.5, 2.1])}
        optional = {"max_travel_per_min": 14, "deadband": 0.5, "skip_bands": [[44, 46], [30.2, 31.7]]}
        outputs[name] = output | {key: value for key, value in optional.items() if dice.random() < 0.5}
        types.append((dice.choice(["Double", "Float", "Int16"]),) * 2)
        if types[-1][0] == "Int16" and dice.random() < 0.5:
            outputs[name]["scale"] = {"raw": [0, 600], "value": [0, 60]}
        if discrete and (name == "speed" or dice.random() < 0.5):
            outputs[name] = random_stages(dice, outputs[name])
    spec = {
        "plant": "rig",
        "policy": "policies/pump",
        "interval_s": dice.choice([1, 3]),
        "bad_scans": dice.choice([1, 3, 3, 3]),
        "recommendation_ttl_s": dice.choice([4, 60]),
        "permissives": [{"node": "s=Running", "equals": True}],
        "inputs": {
            "pressure": {"node": "s=PV", "unit": "kPa", "valid": [-2, 60], "trip_above": 44},
            "target": {"initial": 20, "unit": "kPa", "valid": [3, 40]},
        },
        "outputs": outputs,
        "handshake": {"request": "s=R", "heartbeat": "s=H", "in_control": "s=C"} if dice.random() < 0.8 else "none",
    }
    spec |= {"handshake": kind.table("pump")} if kind else {}
    model = None
    if constrained:
        spec["constraints"] = {"model": "model.toml", "limits": {"pressure": {"max": MAX_KPA}}}
        model = models.model({"pressure": models.output({name: GAINS[name] for name in outputs})})
        model = model.model_copy(update={"period_s": spec["interval_s"]})
    deltas = tuple(dice.random() < 0.7 for _ in outputs)
    spare = tuple(dice.random() < 0.7 for _ in outputs) if dice.random() < 0.3 else ()
    return Setup("pump", LoopSpec.model_validate(spec), 1, "pump", "", deltas, tuple(types), model, (), "", spare)


class RandomRun:
    """Mostly a healthy plant, so that runs get far enough to write."""

    def __init__(self, dice, constrained=False, discrete=False, trials=False, kind=None):
        self.dice, self.setup, self.now = dice, random_setup(dice, constrained, discrete, kind), 0.0
        count = len(self.setup.outputs)
        self.working, self.remote, self.feedback = [40.0] * count, [0.0] * count, [{}] * count
        self.request, self.in_control, self.heartbeat = False, 0.0, 0.0
        self.pressure, self.load, self.stuck, self.silent = 20.0, 0.0, False, None
        self.written = None
        self.rival_deltas = tuple(dice.random() < 0.5 for _ in range(count)) if trials else ()

    def rarely(self, chance=0.015):
        return self.dice.random() < chance

    def scan(self, state):
        dice, rarely = self.dice, self.rarely
        self.now += dice.choice([0.001, 0.001, 0.5, 0.5, 2, 4, 7, 100]) if rarely(0.05) else 1
        self._disturb()
        inputs = (dice.choice([*UNUSABLE, 50.0, -10.0]) if rarely(0.04) else self.pressure, 20.0)
        handshake = self._of_the_handshake() if self.setup.spec.handshake else {}
        return Scan(
            self.now,
            dice.getrandbits(48),
            inputs,
            tuple(Feedback(working, **more) for working, more in zip(self.working, self.feedback, strict=True)),
            (dice.choice([0.0, "BadNoData"]) if rarely() else 1.0,),
            **handshake,
            proposal=self._proposal(),
            written=self.written,
            write_detail="why",
            faults=(Finding(Condition(dice.choice(FAULTS))),) if rarely(0.02) else (),
            commands=self._commands(state),
            fallback=None if rarely(0.1) else self._actions(self.setup.fallback_deltas),
            cycling=rarely(0.01),
            rival=self._actions(self.rival_deltas) if state.experiment and not rarely(0.05) else None,
        )

    def write(self, writes):
        self.written = writes and (self.dice.choice(list(Written)) if self.rarely(0.05) else Written.OK)
        if self.written is not Written.OK:
            return
        self.remote = list(writes.setpoints or self.remote)
        self._shake(writes)
        if (self.in_control or not self.setup.spec.handshake) and not self.rarely(0.05):
            self.working = list(self.remote)

    def _of_the_handshake(self):
        request = 2.0 if self.rarely(0.005) else "BadNotReadable"
        return {"in_control": (self.in_control,), "heartbeat": self.heartbeat, "modes": (request,)}

    def _shake(self, writes):
        self.heartbeat = self.heartbeat if writes.heartbeat is None else float(writes.heartbeat)
        self.request = self.request if writes.request is None else writes.request
        self.in_control = float(self.request and not self.rarely())

    def _disturb(self):
        dice, rarely = self.dice, self.rarely
        for index, working in enumerate(self.working):
            if rarely(0.02) or not usable(working) or (not self.in_control and rarely(0.1)):
                self.working[index] = dice.choice([*UNUSABLE, *WILD]) if rarely(0.1) else dice.uniform(0, 75)
                if (stages := self.setup.outputs[index].stages) and rarely(0.8):
                    self.working[index] = dice.choice(stages) + dice.choice([0, 0, 1e-4])
            if rarely(0.1) or not all(map(usable, self.feedback[index].values())):
                live = {"low_limit": dice.uniform(0, 40), "high_limit": dice.uniform(30, 70)}
                live |= {"windup_low": 1.0, "windup_high": 1.0}
                self.feedback[index] = {
                    k: dice.choice(UNUSABLE) if rarely() else v for k, v in live.items() if rarely(0.3)
                }
        self.load = dice.uniform(0, 8) if rarely(0.05) else self.load
        self.stuck = not rarely(0.15) if self.stuck else rarely(0.01)
        if not self.stuck and all(usable(working) and abs(working) < 100 for working in self.working):
            effects = (gain * working for gain, working in zip(GAINS.values(), self.working, strict=False))
            self.pressure = sum(effects) + self.load + dice.gauss(0, 0.1)
        if rarely() or self.in_control not in (0, 1):
            self.in_control = dice.choice([0.0, 0.0, 0.0, 1.0, 2.0, "BadNoData"])
        elif not self.request:
            self.in_control = 0.0
        if rarely():
            self.heartbeat = float(dice.randrange(32768))

    def _proposal(self):
        dice = self.dice
        if self.rarely(0.05 if self.silent else 0.02):
            self.silent = None if self.silent else Finding(Condition(dice.choice(NO_ANSWERS)))
        if self.silent or self.rarely(0.03):
            return Proposal((), hold=self.silent) if self.silent else dice.choice([None, Proposal((), ())])
        return self._actions(self.setup.deltas)

    def _actions(self, deltas):
        dice = self.dice
        usual = [dice.uniform(-15, 15) + (0 if delta else 40) for delta in deltas]
        return Proposal((), tuple(dice.choice(WILD) if self.rarely(0.05) else action for action in usual))

    def _commands(self, state):
        offered = state.recommendation.id if state.recommendation else "pump.0"
        stale = self.dice.choice([None, None, state.revision, state.revision - 1])
        helpful = [
            Acknowledge("a"),
            SetMode("a", Mode.AUTO, "", stale),
            SetMode("a", Mode.ADVISORY),
            Approve("a", offered),
        ]
        others = [
            Stop("b"),
            SetMode("b", Mode.SHADOW),
            SetMode("b", Mode.OFF),
            Reject("b", offered),
            PolicyChanged("b"),
            *([SettingsChanged("b"), EndExperiment("b")] if self.rival_deltas else []),
        ]
        idle = state.mode in (Mode.OFF, Mode.SHADOW) or state.recommendation
        commands = [c for c in helpful if self.rarely(0.3 if idle else 0.02)] + [c for c in others if self.rarely(0.01)]
        if self.rival_deltas and self.rarely(0.3 if idle else 0.02):
            rival = self.dice.choice([(), (), ("other", "digest", self.rival_deltas)])
            commands.append(StartExperiment("a", TrialPlan(6, self.dice.choice([2, 6]), 1, *rival), stale))
        if self.rival_deltas and self.rarely(0.03):
            amplitudes = tuple(0.0 if output.stages else 4.0 for output in self.setup.outputs)
            commands.append(StartExperiment("a", StepTestPlan(amplitudes, 30, 3, self.rarely(0.5)), stale))
        self.dice.shuffle(commands)
        return tuple(commands)


class RandomRunOnABlock(RandomRun):
    """With any kind of handshake and watchdog, an operator who takes the loop over, and tags that cannot be read."""

    def __init__(self, dice, constrained, discrete, trials, kind):
        super().__init__(dice, constrained, discrete, trials, kind)
        self.exchange = Exchange(kind, self.setup)

    def _of_the_handshake(self):
        if self.rarely():
            self.exchange.selector.let_go(manual=self.rarely(0.7))
        read = self.exchange.read(self.now)
        self.request = self.in_control = float(self.exchange.selector.remote)
        for field in ("in_control", "modes"):
            read[field] = tuple("BadNoData" if self.rarely() else reading for reading in read[field])
        return read

    def _shake(self, writes):
        self.exchange.write(writes, self.now, permitted=not self.rarely(0.05))
        self.in_control = float(self.exchange.selector.remote)
