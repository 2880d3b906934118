"""Each fault once, in a seeded order. benchmarks/soak.py runs 500."""

import math
import random

import pytest

from plantgate_sim.nodes import Write
from support import audit
from support.campaign import run_campaign

NETWORK = ["cut", "black_hole", "late_replies", "held_write", "many_cuts"]
ENDS = ["shifted_restart", "short_channel", "operation_limit", "no_timestamps", "freeze", "disk_stall"]


@pytest.mark.parametrize(("faults", "secure"), [(NETWORK, False), (ENDS, True)], ids=["network", "server-and-gateway"])
@pytest.mark.long
async def test_no_fault_breaks_a_promise_and_the_gateway_is_soon_ready_again(faults, secure, tmp_path):
    # Two cuts will do, as a single leaked session fails the run. tests/opcua makes all 20, with no back-off between.
    outcome = await run_campaign(tmp_path, random.Random(3).sample(faults, len(faults)), seed=3, secure=secure, cuts=2)
    assert outcome.failures == []
    assert outcome.engagements > 3  # each loop once, and again after a fault that was too long to ride through
    assert outcome.setpoint_writes > outcome.engagements


def setpoints(*values):
    return [Write(10 + at, "P101.RemoteSP", value, "Good") for at, value in enumerate(values)]


def test_the_audit_finds_a_write_outside_the_range_a_jump_and_nan():
    found = audit.outside_limits(setpoints(42, 44, 45, 43, 40, math.nan), start=40, low=30, high=44, max_move=2)
    assert [write.time_s for write in found] == [12, 14, 15]


def test_the_audit_finds_a_write_that_was_resent_altered_or_recorded_too_late():
    records = [audit.Record(9, "P101", 41), audit.Record(9, "P102", 42), audit.Record(14, "P101", 43)]
    assert [write.time_s for write in audit.unrecorded(setpoints(41, 41, 42, 43), records)] == [11, 12, 13]


def test_the_audit_finds_a_second_request_on_one_command():
    writes = [Write(time_s, "P101.Request", value, "Good") for time_s, value in ((2, True), (3, False), (5, True))]
    assert audit.uncommanded(writes, [(1, "P101"), (4, "P102")]) == writes[2:]


def test_the_audit_finds_a_batch_that_is_late_resent_or_after_a_silence_a_release_or_a_restart():
    def found(*more):
        claim = [(0, "RemoteSP", 40), (0, "Heartbeat", 32766), (0, "Request", True), (1, "Heartbeat", 0)]
        writes = [Write(time_s, f"P101.{tag}", value, "Good") for time_s, tag, value in (*claim, *more)]
        return len(audit.out_of_turn(writes, silence_s=2))

    assert found((2, "RemoteSP", 41), (2, "Heartbeat", 1)) == 0
    assert found((9, "RemoteSP", 41), (9, "Heartbeat", 777), (9, "Request", True), (10, "Heartbeat", 778)) == 0
    assert found((2, "Heartbeat", 32767)) == found((2, "Heartbeat", 0)) == found((4, "RemoteSP", 41)) == 1
    assert found((2, "Request", False), (2, "Heartbeat", 1)) == 1
    assert audit.out_of_turn(setpoints(41), silence_s=2) == setpoints(41)
