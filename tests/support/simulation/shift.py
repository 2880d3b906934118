"""A scripted day of trips, restarts and takeovers, with the simulated DCS's own record of who had each loop."""

from collections import Counter
from contextlib import closing

from msgspec.structs import replace

from plantgate.core.records import Mode
from plantgate.history.service_factor.figures import by_loop
from plantgate.history.service_factor.ledger import Ledger
from plantgate.storage.journal.reader import History
from plantgate.storage.journal.writer import SqliteJournal
from support.handshakes import THREE_TAGS
from support.simulation import faults
from support.simulation.run import Run

OFF_SHARE = 0.05  # of the day, for the last loop


class ScriptedDay(Run):
    """What the gateway stores goes into a real journal, in `state_dir`. A kill loses what it had not yet stored."""

    def __init__(self, state_dir, loops, day_s=86400, seed=0):
        super().__init__(seed, THREE_TAGS, loops)
        self._state_dir, self._day_s, self._entries = state_dir, day_s, []
        self.computer.on_store = lambda entries: self._entries.extend(map(replace, entries))
        self._began = self.timeline.now

    def play(self):
        """Each blow, at its share of the day, and the share after which operators have every loop back."""
        day_s, first, last = self._day_s, self.dcs.blocks[self.loops[0]], self.loops[-1]
        script = [
            (0.00, lambda: None, 0.02),  # in shadow, and not yet commissioned
            (0.10, lambda: faults.bad_sensor(self, 60), 0.03),
            (0.20, lambda: first.take_over(0.02 * day_s), 0.025),
            (0.30, lambda: self.crash(0.06 * day_s), 0.07),
            (0.42, lambda: faults.black_hole(self, 0.01 * day_s), 0.02),
            (0.50, lambda: self._shut_down(0.04 * day_s), 0.045),
            (0.60, lambda: self._ask(self.gateway.stop_all("ada")), 0.015),
            (0.70, lambda: self._ask(self.gateway.set_mode(last, Mode.OFF, "ada")), OFF_SHARE),
            (0.80, lambda: faults.pause(self, 0.03 * day_s), 0.035),
            (0.90, lambda: first.take_over(30), 0.01),
        ]
        with closing(SqliteJournal(self._state_dir)) as journal:
            for share, blow, out in [*script, (1, lambda: None, 0)]:
                self.wait(self._began + share * day_s - self.timeline.now)
                blow()
                self.wait(out * day_s)
                self.recover()
                journal.append(self._entries.copy())
                journal.maintain(lambda _: None).result(60)
                self._entries.clear()
        self.process.bury()
        return self

    def by_the_gateway(self):
        with History(self._state_dir) as past:
            (ledger := Ledger()).catch_up(past)
            return by_loop(ledger, past, None, 0, self.timeline.now + self.computer.wall_offset_s)

    def by_the_dcs(self):
        """Each loop's service factor, and the times that an operator took it over."""
        now, held_s, first_at, takeovers = self.timeline.now, Counter(), {}, Counter()
        for at, kind, loop, *why in self.timeline.log:
            if kind == "granted":
                held_s[loop] += now - at
                first_at.setdefault(loop, at)
            elif kind == "let_go":
                held_s[loop] -= now - at
                takeovers[loop] += why == ["operator"]
        off_s = Counter({self.loops[-1]: OFF_SHARE * self._day_s})
        return {loop: (held_s[loop] / (now - first_at[loop] - off_s[loop]), takeovers[loop]) for loop in self.loops}

    def _ask(self, call):
        self.process.create_task(call)

    def _shut_down(self, for_s):
        self._restart_after_s = for_s
        faults.shutdown(self, for_s)
