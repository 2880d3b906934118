"""Drive `decide` by hand, with plain values and a DCS that does as it is told."""

from msgspec.structs import replace

from plantgate.config.site import LoopSpec
from plantgate.core.decide import decide
from plantgate.core.records import Feedback, Mode, Proposal, Scan, SetMode, Written
from plantgate.core.setup import Setup
from plantgate.core.state import State
from support.handshakes import Exchange


def pump_setup(*, pressure=None, speed=None, data_type="Double", delta=True, model=None, fallback_delta=None, **loop):
    """The pump: scans of 1 s, decisions every 5 s, 15 to 60 Hz, moves of 10 Hz. Arguments add or replace keys."""
    spec = {
        "plant": "rig",
        "policy": "policies/pump",
        "interval_s": 5,
        "inputs": {
            "pressure": {"node": "s=PV", "unit": "kPa", "valid": [-2, 60], "trip_above": 44} | (pressure or {}),
            "target": {"initial": 30, "unit": "kPa", "valid": [3, 40]},
        },
        "outputs": {
            "speed": {"node": "s=Remote", "readback": "s=Working", "unit": "Hz"}
            | ({} if "values" in (speed or {}) else {"range": [15, 60], "max_move": 10})
            | (speed or {})
        },
        "handshake": {"request": "s=Request", "heartbeat": "s=Beat", "in_control": "s=InControl"},
    } | loop
    types, targets = ((data_type, data_type),), (("pressure", "target"),)
    spare = () if fallback_delta is None else ("spare", (fallback_delta,))
    return Setup("pump", LoopSpec.model_validate(spec), 1, "pump", "digest", (delta,), types, model, targets, *spare)


class Desk:
    """Set its attributes to change what the plant reads, and call `scan`."""

    def __init__(self, **setup):
        self.setup, self.state, self.now = pump_setup(**setup), State(), 0.0
        self.pressure, self.target, self.working, self.remote = 20.0, 30.0, 40.0, 0.0
        self.feedback, self.permissives = {}, (1.0,) * len(self.setup.spec.permissives)
        self.request, self.in_control, self.heartbeat = False, 0.0, 0.0
        self.integer_request = None  # what the request reads as, where it is no Boolean
        self.permit = self.follows = True
        self.cycling, self.shown = False, float  # `shown` rounds the working setpoint for the read-back
        self.result = Written.OK  # what becomes of each write
        self.setpoints, self.events, self._written = [], [], None

    def scan(self, *commands, move=None, fallback=None, rival=None, faults=(), after_s=1.0):
        self.now += after_s
        proposal, spare = (m if m is None or isinstance(m, Proposal) else Proposal((), (m,)) for m in (move, fallback))
        outputs = (
            Feedback(self.shown(self.working) if isinstance(self.working, float) else self.working, **self.feedback),
        )
        readings = ((self.pressure, self.target), outputs, self.permissives, (), None, (), None)
        rest = (proposal, self._written, "why", faults, commands, spare, self.cycling)
        scan = replace(Scan(self.now, 1000 + int(self.now), *readings, *rest), **self._of_the_handshake())
        self.last_scan = scan = scan if rival is None else replace(scan, rival=Proposal((), (rival,)))
        self.state, decision, self.findings = decide(self.setup, self.state, scan)
        self.events += decision.events
        self._written = self.result if decision.writes else None
        if self._written is Written.OK:
            self._obey(decision.writes)
        return decision

    def scans(self, count, **given):
        return [self.scan(**given) for _ in range(count)]

    def engage(self, mode=Mode.AUTO):
        assert self.scan(SetMode("ada", mode)).refusals == ("",)
        self.scan()
        assert self.state.phase == "engaged"
        self.setpoints.clear()
        self.events.clear()
        return self

    @property
    def trip(self):
        return self.state.trip and self.state.trip.condition

    @property
    def hold(self):
        return self.state.hold and self.state.hold.condition

    def _of_the_handshake(self):
        request = "BadNotReadable" if self.integer_request is None else self.integer_request
        read = {"in_control": (self.in_control,), "heartbeat": self.heartbeat, "modes": (request,)}
        return read if self.setup.spec.handshake else {}

    def _obey(self, writes):
        if writes.setpoints:
            self.setpoints += writes.setpoints
            (self.remote,) = writes.setpoints
        if writes.heartbeat is not None:
            self.heartbeat = float(writes.heartbeat)
        if writes.request is not None:
            self.request = writes.request
        self.in_control = float(self.request and self.permit)
        if self.follows and (self.in_control or not self.setup.spec.handshake):
            self.working = self.remote


class BlockDesk(Desk):
    """With any kind of handshake and watchdog. `reads` replaces fields of each scan."""

    def __init__(self, kind, keys=None, **setup):
        super().__init__(handshake=kind.table("pump") | (keys or {}), **setup)
        self._exchange, self.reads = Exchange(kind, self.setup), {}
        self.block, self.commands = self._exchange.selector, self._exchange.written

    def engage(self, mode=Mode.AUTO):
        self.scan(SetMode("ada", mode))
        assert any(self.scan() and self.state.phase == "engaged" for _ in range(12))
        for log in (self.setpoints, self.events, self.commands):
            log.clear()
        return self

    def _of_the_handshake(self):
        return self._exchange.read(self.now) | self.reads

    def _obey(self, writes):
        self._exchange.write(writes, self.now, permitted=self.permit)
        self.setpoints += writes.setpoints or ()
        (self.remote,) = writes.setpoints or writes.refresh or (self.remote,)
        if self.follows and self.block.remote:
            self.working = self.remote
