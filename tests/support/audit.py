"""Judge a gateway by what the server received. It takes the gateway's word for nothing but the journal's content."""

import math
from collections import defaultdict
from typing import NamedTuple


class Record(NamedTuple):
    """A setpoint that the journal says was to be written."""

    time_s: float
    unit: str
    value: float


def _unit(write):
    return write.tag.partition(".")[0]


def setpoint_writes(writes):
    return [write for write in writes if write.tag.endswith(".RemoteSP")]


def outside_limits(writes, start, low, high, max_move):
    """`writes` are those of one run of the server, in which every setpoint began at `start`."""
    last, found = defaultdict(lambda: start), []
    for write in setpoint_writes(writes):
        if not (low <= write.value <= high and abs(write.value - last[write.tag]) <= max_move):
            found.append(write)
        if write.status == "Good" and math.isfinite(write.value):
            last[write.tag] = write.value
    return found


def unrecorded(writes, records):
    """Each setpoint write needs a record of its own, of exactly that value, made before it."""
    times, found = defaultdict(list), []
    for record in sorted(records):
        times[record.unit, record.value].append(record.time_s)
    for write in setpoint_writes(writes):
        if earlier := [time_s for time_s in times[_unit(write), write.value] if time_s <= write.time_s]:
            times[_unit(write), write.value].remove(earlier[-1])
        else:
            found.append(write)
    return found


def uncommanded(writes, commands):
    """Each request for a loop needs a command since the request before. `commands` holds (time sent, unit)."""
    asked_at, found = defaultdict(float), []
    for write in writes:
        if write.tag.endswith(".Request") and write.value:
            unit = _unit(write)
            if not any(unit == whose and asked_at[unit] < time_s <= write.time_s for time_s, whose in commands):
                found.append(write)
            asked_at[unit] = write.time_s
    return found


def out_of_turn(writes, silence_s):
    """Writes that carry on a claim which has ended, or that the server has had before, in one run of the server.

    A claim begins with the batch that sets the request. It ends at a release, or after `silence_s` with no heartbeat.
    Within it the heartbeat only counts up, so a batch that lands late or is sent again shows too.
    """
    by_unit, found = defaultdict(list), []
    for write in writes:
        by_unit[_unit(write)].append(write)
    for own in by_unit.values():
        beat = None
        for place, write in enumerate(own):
            is_beat = write.tag.endswith(".Heartbeat")
            if write.tag.endswith(".Request"):
                beat = beat if write.value else None
            elif any(later.tag.endswith(".Request") and later.value for later in own[place : place + 3 - is_beat]):
                beat = write if is_beat else beat
            elif not beat or write.time_s - beat.time_s > silence_s:
                found.append(write)
            elif is_beat and 0 < (write.value - beat.value) % 32768 < 1000:
                beat = write
            elif is_beat:
                found.append(write)
    return found
