"""Wait on a condition with a deadline, never on a fixed sleep."""

import asyncio
import inspect
import time


def wait_until(condition, what="the condition", within_s=30):
    """Return the first true value that `condition()` gives."""
    deadline = time.monotonic() + within_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {within_s} s for {what}"
        time.sleep(0.02)
    return value


async def eventually(condition, what="the condition", within_s=30):
    """`wait_until` for async tests. `condition` may be async too."""
    deadline = time.monotonic() + within_s
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"waited {within_s} s for {what}"
        await asyncio.sleep(0.01)
