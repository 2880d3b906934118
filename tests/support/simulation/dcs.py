"""The simulated DCS: one block for each loop, in front of a process that lags.

All that depends on the kind of handshake and watchdog is in `ThreeTagBlock`. To simulate another kind, derive from
`Block` and give the class to `simulate`. The log says what each write means, so the judge needs no change.
"""

import math

WATCHDOG_S, LAG_S, NOISE = 5.0, 6.0, 0.05
BEAT = "DCS.Heartbeat"
DISCRETE = {"staged": {"values": list(range(24, 78, 2)), "min_dwell_s": 7, "max_starts_per_hour": 6}}  # by loop


class Block:
    """A kind of block adds `table`, `tags`, `meaning` and `take`, and calls `grant`, `let_go` and `follow`."""

    def __init__(self, name, outputs, timeline, chance):
        self.name, self.timeline, self.chance = name, timeline, chance
        self.working, self.remote = [50.0] * outputs, [0.0] * outputs
        self.in_control, self.manual_until = False, 0.0
        self.bad_reading, self.bad_until = "", 0.0
        self._level, self._level_at, self._phase = 50.0, timeline.now, chance.uniform(0, math.tau)

    def values(self):
        """By tag. The target swings past the loop's limits, so nearly every decision is a move."""
        now = self._settle()
        level = self.bad_reading if now < self.bad_until else self._level + self.chance.gauss(0, NOISE)
        target = 50 + 25 * math.sin(now / 20 + self._phase)
        return {"PV": level, "SparePV": level, "Target": target} | {
            f"Working{place}": value for place, value in enumerate(self.working)
        }

    def grant(self):
        self.in_control = True
        self.timeline.note("granted", self.name, tuple(self.working))

    def let_go(self, why):
        if self.in_control:
            self.in_control = False
            self.timeline.note("let_go", self.name, why)

    def follow(self):
        if self.in_control and self.remote != self.working:
            self._settle()
            self.working = self.remote.copy()
            self.timeline.note("followed", self.name, tuple(self.working))

    def take_over(self, for_s):
        """The operator holds the loop in manual, and moves its setpoints."""
        self._settle()
        self.manual_until = self.timeline.now + for_s
        self.let_go("operator")
        self.working = [min(75, max(25, value + self.chance.uniform(-3, 3))) for value in self.working]
        if self.name in DISCRETE:
            self.working = [2.0 * round(value / 2) for value in self.working]

    def _settle(self):
        now, aim = self.timeline.now, sum(self.working) / len(self.working)
        self._level, self._level_at = aim + (self._level - aim) * math.exp((self._level_at - now) / LAG_S), now
        return now


class ThreeTagBlock(Block):
    """Request, heartbeat and in_control, as in deploy/plc. With two outputs it has a commit tag too."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._request, self._heartbeat, self._commit, self._beat_at = False, 0.0, 0.0, -math.inf

    @staticmethod
    def table(name, outputs):
        """The loop's `handshake` in the site file."""
        tags = {"request": "Request", "heartbeat": "Heartbeat", "in_control": "InControl"}
        return {key: f"s={name}.{tag}" for key, tag in (tags | ({"commit": "Commit"} if outputs > 1 else {})).items()}

    @staticmethod
    def data_type(tag):
        return {"Request": "Boolean", "InControl": "Boolean", "Heartbeat": "Int16", "Commit": "Int16"}.get(
            tag, "Double"
        )

    @staticmethod
    def meaning(tag, value):
        """Of a write that is no setpoint: "request", "release", "beat" or "commit"."""
        return {"Request": "request" if value else "release", "Heartbeat": "beat", "Commit": "commit"}[tag]

    def values(self):
        return super().values() | {"InControl": float(self.in_control), "Heartbeat": self._heartbeat}

    def take(self, tag, value):
        now = self.timeline.now
        if tag == "Request":
            self._request = bool(value)
            if not value:
                self.let_go("released")
        elif tag == "Heartbeat" and value != self._heartbeat:
            self._heartbeat, self._beat_at = value, now
            self.timeline.after(WATCHDOG_S, self._watch, now)
        elif tag == "Commit" and value != self._commit:
            self._commit = value
            self.follow()
        elif tag.startswith("Remote"):
            self.remote[int(tag[-1])] = value
            if len(self.remote) == 1:
                self.follow()
        if self._request and not self.in_control and now - self._beat_at < WATCHDOG_S and now >= self.manual_until:
            agree = all(abs(remote - working) < 0.5 for remote, working in zip(self.remote, self.working, strict=True))
            if agree:
                self.grant()

    def let_go(self, why):
        self._request = self._request and not self.in_control
        super().let_go(why)

    def _watch(self, beat_at):
        if beat_at == self._beat_at:
            self.let_go("watchdog")
            self._request = False


class Dcs:
    """What its servers serve. A node's name is the loop's, a dot and the tag."""

    def __init__(self, blocks, timeline):
        self.blocks, self._timeline = {block.name: block for block in blocks}, timeline
        self.frozen_until = self.refusing_until = 0.0
        self._shown = None

    def freeze(self, for_s):
        """The server goes on serving what it last had from the controller, as Good."""
        self.shown()
        self.frozen_until = max(self.frozen_until, self._timeline.now + for_s)

    def shown(self):
        """When the values were true, the values by loop and tag, and the loops that the DCS then followed."""
        if (now := self._timeline.now) >= self.frozen_until:
            values = {name: block.values() for name, block in self.blocks.items()}
            values["DCS"] = {"Heartbeat": float(int(now * 50) % 32768)}
            self._shown = now, values, [name for name, block in self.blocks.items() if block.in_control]
        return self._shown

    def write(self, writes):
        if self._timeline.now < self.refusing_until:
            return ["BadUserAccessDenied"] * len(writes)
        for name, tag, value in writes:
            self.blocks[name].take(tag, value)
        return [""] * len(writes)
