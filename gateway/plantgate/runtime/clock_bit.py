"""Extra looks at a plant heartbeat that toggles. A bit that flips twice between two scans looks frozen to them."""

import asyncio
from collections.abc import Awaitable, Callable

from plantgate.core.sensing.plant_heartbeat import Pulse
from plantgate.runtime.ports import Clock, Raw
from plantgate.runtime.waiting import pause

LOOKS_A_SCAN = 12  # a bit that flips faster than they come escapes them all in one scan of thousands
_LEAST_GAP_S = 0.004


async def watch_for_a_flip(
    pulse: Pulse,
    look: Callable[[], Awaitable[Raw]],
    clock: Clock,
    next_scan_at: float,
    scan_s: float,
    wake: asyncio.Event,
) -> Pulse:
    """Look until it is seen to flip, or a scan is due. The gaps are random, so no clock keeps step with them."""
    took_s = 0.0
    while pulse.awaits_a_flip:
        gap_s = max(scan_s / LOOKS_A_SCAN, _LEAST_GAP_S) * (0.5 + clock.nonce() % 1000 / 1000)
        if clock.now() + gap_s + took_s >= next_scan_at:
            break
        await pause(gap_s, until=wake)
        if wake.is_set():
            break
        started = clock.now()
        pulse = pulse.glimpsed(await look())
        took_s = clock.now() - started
    return pulse
