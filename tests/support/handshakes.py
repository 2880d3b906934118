"""Every kind of handshake and watchdog: its table in the site file, and the DCS's side of it, in plain values."""

import math
from typing import NamedTuple

from plantgate.core.records import Text

WATCHDOG_S = 5.0
RCAS, CAS, AUTO = 80, 48, 16  # as a target mode. The actual mode is 64, 32 or 16
STYLES = {
    "request": {"request": "Request", "in_control": [("InControl", True)]},
    "mode word": {"engage": [("Target", RCAS)], "release": [("Target", CAS)], "in_control": [("Actual", 64)]},
    "text": {"engage": [("Mode", "RCAS")], "release": [("Mode", "CAS")], "in_control": [("Mode", "RCAS")]},
    "pulses": {"engage": [("ToProgram", True)], "release": [("ToOperator", True)], "in_control": [("InControl", True)]},
    "two steps": {
        "engage": [("ToAutomatic", True), ("ToExternal", True)],
        "release": [("ToInternal", True)],
        "in_control": [("Automatic", True), ("InControl", True)],
    },
    "operator": {"engage": [], "release": [("Target", CAS)], "in_control": [("Actual", 64)]},
}
WATCHDOGS = ("counter", "toggle", "echo", "reload", "refresh", "none")


class Kind(NamedTuple):
    style: str = "request"
    watchdog: str = "counter"
    shared: bool = False  # the loops have one watchdog between them

    def __str__(self):
        return f"{self.style}, {'shared ' * self.shared}{self.watchdog}"

    def table(self, loop):
        """The loop's `handshake` in the site file."""
        style, pulse = STYLES[self.style], {"pulse": True} if self.style == "pulses" else {}
        table = {"in_control": [{"node": f"s={loop}.{tag}", "equals": value} for tag, value in style["in_control"]]}
        for key in style.keys() & {"engage", "release"}:
            table[key] = [{"node": f"s={loop}.{tag}", "value": value} | pulse for tag, value in style[key]]
        if "request" in style:
            table["request"] = f"s={loop}.Request"
        node = {} if self.watchdog == "refresh" else {"node": f"s={'Unit' if self.shared else loop}.Heartbeat"}
        return table | {"heartbeat": "none" if self.watchdog == "none" else node | {"kind": self.watchdog}}

    def data_type(self, tag):
        if tag in ("Request", "InControl", "Automatic") or tag.startswith("To"):
            return "Boolean"
        whole = {"Heartbeat": "Boolean" if self.watchdog == "toggle" else "Int16", "Mode": "String"}
        return whole.get(tag, "Int16" if tag in ("Target", "Actual", "Commit") else "Double")

    def meaning(self, tag, value):
        """Of a write that is no setpoint. Unlike a "release", a "set back" would undo an operator's choice."""
        if tag in ("Heartbeat", "Commit"):
            return {"Heartbeat": "beat", "Commit": "commit"}[tag]
        if tag == "Request":
            return "request" if value else "release"
        if not value:
            return "end of a pulse"
        engage = STYLES[self.style]["engage"]
        return "set back" if (tag, value) not in engage else "request" if (tag, value) == engage[-1] else "step"


THREE_TAGS = Kind()
KINDS = [Kind(style, watchdog) for style in STYLES for watchdog in WATCHDOGS]
SHARED = [Kind(style, watchdog, shared=True) for style in STYLES for watchdog in WATCHDOGS[:4]]


class Selector:
    """The part of a block that says whose setpoint it follows. It never returns to remote by itself."""

    def __init__(self, kind):
        self.kind, self.remote, self.manual = kind, False, False
        self.asked = self.automatic = False
        self.heartbeat, self.fed_at, self._high, self._copies = 0.0, -math.inf, set(), 0

    def values(self):
        mode = "RCAS" if self.remote else "AUTO" if self.manual and not self.asked else "CAS"
        return {
            "InControl": float(self.remote),
            "Automatic": float(self.automatic),
            "Target": float(RCAS if self.asked or self.remote else AUTO if self.manual else CAS),
            "Actual": {"RCAS": 64.0, "CAS": 32.0, "AUTO": 16.0}[mode],
            "Mode": mode,
            "Heartbeat": self.heartbeat,
        }

    def take(self, tag, value, now):
        if tag.startswith("Remote"):
            self._copies += 1
            self.fed_at = now if self.kind.watchdog == "refresh" else self.fed_at
            self.asked |= self.kind.style == "operator" and self._copies > 8  # who has seen it track for a while
        elif tag == "Heartbeat":
            self.fed_at = now if value != self.heartbeat or self.kind.watchdog == "reload" else self.fed_at
            self.heartbeat = float(value)
        elif tag in self._high and value:
            return  # a pulse acts on its edge
        else:
            if self.kind.style == "pulses":
                (self._high.add if value else self._high.discard)(tag)
            self._obey(self.kind.meaning(tag, value))

    def is_fed(self, now):
        return self.kind.watchdog == "none" or now - self.fed_at < WATCHDOG_S

    def may_grant(self, now):
        return self.asked and not self.remote and self.is_fed(now)

    def grant(self):
        self.remote, self.manual = True, False

    def let_go(self, *, manual=False):
        self.remote, self.asked, self._copies = False, False, 0
        self.manual, self.automatic = self.manual or manual, self.automatic and not manual

    def _obey(self, meaning):
        if meaning == "step":
            self.automatic = True
        elif meaning == "request":
            self.asked = self.automatic or self.kind.style != "two steps"
        elif meaning in ("release", "set back"):
            self.let_go()
            self.manual &= meaning == "release"


class Exchange:
    """A `Selector` as `decide` meets it: through the fields of a scan, and a decision's writes."""

    def __init__(self, kind, setup):
        self.selector, self._spec = Selector(kind), setup.spec.handshake
        self.written = []  # each tag and value, other than setpoints and beats

    def read(self, now):
        if not self.selector.is_fed(now) and self.selector.remote:
            self.selector.let_go()
        values = {"Request": "BadNotReadable"} | self.selector.values()
        values["Mode"] = Text(values["Mode"])
        return {
            "in_control": tuple(values[_tag(test)] for test in self._spec.in_control),
            "modes": tuple(values[_tag(tag)] for tag in self._spec.mode_tags),
            "heartbeat": float(int(now * 10)) if self.selector.kind.watchdog == "echo" else values["Heartbeat"],
        }

    def write(self, writes, now, *, permitted=True):
        commands = [(_tag(self._spec.writes[place]), False) for place in writes.resets]
        commands += [(_tag(self._spec.writes[place]), self._spec.writes[place].value) for place in writes.steps]
        self.written += commands
        if writes.setpoints or writes.refresh:
            self.selector.take("Remote", None, now)
        if writes.heartbeat is not None:
            self.selector.take("Heartbeat", writes.heartbeat, now)
        for tag, value in commands:
            self.selector.take(tag, value, now)
        if permitted and self.selector.may_grant(now):
            self.selector.grant()


def _tag(named):
    return named.node.rpartition(".")[2]
