"""The simulated DCS: one block for each loop, in front of a process that lags."""

import math

from plantgate.core.records import Text
from support.handshakes import WATCHDOG_S, Selector

LAG_S, NOISE = 6.0, 0.05
BEAT = "DCS.Heartbeat"
DISCRETE = {"staged": {"values": list(range(24, 78, 2)), "min_dwell_s": 7, "max_starts_per_hour": 6}}  # by loop


class Block:
    """With two outputs it has a commit tag."""

    def __init__(self, kind, name, outputs, timeline, chance):
        self._selector, self._commit = Selector(kind), 0.0
        self.name, self.timeline, self.chance = name, timeline, chance
        self.working, self.remote = [50.0] * outputs, [0.0] * outputs
        self.manual_until = self.stuck_until = 0.0
        self.bad_reading, self.bad_until = "", 0.0
        self._level, self._level_at, self._phase = 50.0, timeline.now, chance.uniform(0, math.tau)

    @property
    def in_control(self):
        return self._selector.remote

    def values(self):
        """By tag. The target swings past the loop's limits, so nearly every decision is a move."""
        now = self._settle()
        level = self.bad_reading if now < self.bad_until else self._level + self.chance.gauss(0, NOISE)
        target = 50 + 25 * math.sin(now / 20 + self._phase)
        values = self._selector.values() | {"PV": level, "SparePV": level, "Wanted": target}
        values |= {"Mode": Text(values["Mode"]), "chosen by the operator": self._selector.manual}
        return values | {f"Working{place}": value for place, value in enumerate(self.working)}

    def take(self, tag, value):
        now, selector, was_in_control, fed_at = (
            self.timeline.now,
            self._selector,
            self.in_control,
            self._selector.fed_at,
        )
        if tag == "Commit":
            self._commit, changed = value, value != self._commit
            if changed:
                self._follow()
            return
        selector.take(tag, value, now)
        if tag.startswith("Remote"):
            self.remote[int(tag[-1])] = value
            if len(self.remote) == 1:
                self._follow()
        if selector.fed_at != fed_at:
            self.timeline.after(WATCHDOG_S, self._watch, now)
        agree = all(abs(remote - working) < 0.5 for remote, working in zip(self.remote, self.working, strict=True))
        if was_in_control and not self.in_control and now < self.stuck_until:
            self.timeline.note("stuck", self.name)
            selector.grant()
        elif was_in_control and not self.in_control:
            self.timeline.note("let_go", self.name, "released")
        elif selector.may_grant(now) and agree and now >= self.manual_until:
            selector.grant()
            self.timeline.note("granted", self.name, tuple(self.working))

    def _watch(self, fed_at):
        if fed_at == self._selector.fed_at:
            self._let_go("watchdog")

    def _let_go(self, why):
        if self.in_control:
            self.timeline.note("let_go", self.name, why)
        self._selector.let_go(manual=why == "operator")

    def _follow(self):
        if self.in_control and self.remote != self.working:
            self._settle()
            self.working = self.remote.copy()
            self.timeline.note("followed", self.name, tuple(self.working))

    def take_over(self, for_s):
        """The operator holds the loop in manual, and moves its setpoints."""
        self._settle()
        self.manual_until = self.timeline.now + for_s
        self._let_go("operator")
        self.working = [min(75, max(25, value + self.chance.uniform(-3, 3))) for value in self.working]
        if self.name in DISCRETE:
            self.working = [2.0 * round(value / 2) for value in self.working]

    def _settle(self):
        now, aim = self.timeline.now, sum(self.working) / len(self.working)
        self._level, self._level_at = aim + (self._level - aim) * math.exp((self._level_at - now) / LAG_S), now
        return now


class Dcs:
    """What its servers serve. A node's name is the loop's, a dot and the tag."""

    def __init__(self, kind, blocks, timeline):
        self.kind, self.blocks, self._timeline = kind, {block.name: block for block in blocks}, timeline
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
            values["Unit"] = next(iter(values.values()))
            values["DCS"] = {"Heartbeat": float(int(now * 50) % 32768)}
            self._shown = now, values, [name for name, block in self.blocks.items() if block.in_control]
        return self._shown

    def write(self, writes):
        if self._timeline.now < self.refusing_until:
            return ["BadUserAccessDenied"] * len(writes)
        for name, tag, value in writes:
            for block in self.blocks.values() if name == "Unit" else [self.blocks[name]]:
                block.take(tag, value)
        return [""] * len(writes)
