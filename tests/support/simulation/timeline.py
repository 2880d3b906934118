"""Virtual time, which jumps to whatever happens next, and a process that runs on it."""

import asyncio
import heapq
import itertools
import math
from collections import deque


class Timeline:
    """The world outside the gateway. It goes on while the gateway is paused or dead."""

    def __init__(self):
        self.now, self.log = 1000.0, []
        self._agenda, self._order = [], itertools.count()
        self._ambushes = {}

    def note(self, kind, loop=None, *facts):
        """The log holds only plain values. `Judge` has a method for each kind of line."""
        self.log.append((self.now, kind, loop, *facts))

    def after(self, delay_s, action, *arguments):
        heapq.heappush(self._agenda, (self.now + delay_s, next(self._order), action, arguments))

    def at_next(self, moment, action):
        """The moments that matter last for milliseconds, so faults at random times would seldom meet them."""
        self._ambushes.setdefault(moment, []).append(action)

    def reach(self, moment):
        for action in self._ambushes.pop(moment, ()):
            action()

    def step(self, process):
        """Do the next thing, in the world or in the process."""
        if (due := process.due_at) < self._agenda[0][0]:
            self.now = max(self.now, due)
            process.turn()
        else:
            self.now, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)


class VirtualProcess(asyncio.AbstractEventLoop):
    """An event loop that never sleeps, and can be paused or killed between any two callbacks."""

    def __init__(self, timeline, chance):
        self.timeline, self.chance = timeline, chance
        self.alive, self.paused_until = True, 0.0
        self._ready, self._timers, self._order = deque(), [], itertools.count()
        self._tasks = {}  # in the order of their making

    @property
    def due_at(self):
        timers = self._timers
        while timers and timers[0][2].cancelled():
            heapq.heappop(timers)
        if not (self.alive and (self._ready or timers)):
            return math.inf
        return max(self.paused_until, self.timeline.now if self._ready else timers[0][0])

    def turn(self):
        now, ready, timers = self.timeline.now, self._ready, self._timers
        while timers and timers[0][0] <= now:
            ready.append(heapq.heappop(timers)[2])
        asyncio._set_running_loop(self)
        try:
            while ready and self.paused_until <= now:
                if not (handle := ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)

    def kill(self):
        """From now on its ports reach nothing. `bury` must follow, from outside the process."""
        self.alive, self.paused_until = False, math.inf

    def bury(self):
        self.alive, self.paused_until = False, 0.0
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            self.turn()

    def time(self):
        return self.timeline.now

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(handle := asyncio.Handle(callback, arguments, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.timeline.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def run_in_executor(self, executor, work, *arguments):
        async def on_a_thread():
            await asyncio.sleep(self.chance.uniform(0, 0.3))
            result = work(*arguments)
            await asyncio.sleep(self.chance.uniform(0, 0.3))
            return result

        return self.create_task(on_a_thread())

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        self._tasks[task := asyncio.Task(coroutine, loop=self, **options)] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def call_exception_handler(self, context):
        if self.alive:
            self.timeline.note("error", None, f"{context['message']}: {context.get('exception')!r}")

    def get_debug(self):
        return False

    def is_closed(self):
        return False
