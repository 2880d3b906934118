import asyncio
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import pytest

from plantgate.core.records import EventKind, Mode
from plantgate.web import history
from plantgate.web.middleware import MAX_BODY_BYTES
from support.waiting import eventually
from support.web import PUMP

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_the_list_is_plain_and_shows_a_missing_handshake(web):
    loops = (await web.viewer.get("/api/v1/loops")).json()
    assert [(loop["name"], loop["handshake"]) for loop in loops] == [("pump", "watchdog"), ("pump2", "none")]
    assert loops[0]["inputs"]["target"]["target_for"] == "pressure"
    assert loops[0]["inputs"]["pressure"]["value"] == pytest.approx(web.rig.sim.true_values()["pressure"], abs=0.5)


async def test_a_command_replies_with_the_loop_as_it_left_it_and_is_journaled_under_its_caller(web):
    before = await web.loop()
    loop = (await web.operator.put(f"{PUMP}/mode", json={"mode": "auto", "reason": "trial"})).json()
    assert (loop["mode"], loop["revision"]) == ("auto", before["revision"] + 1)
    events = (await web.viewer.get(f"{PUMP}/events")).json()
    assert {"kind": "mode", "subject": "auto", "text": "trial", "who": "omar"}.items() <= next(
        event for event in events if event["kind"] == "mode"
    ).items()


async def test_an_old_revision_refuses_a_raise_but_never_a_lowering(web):
    raised = await web.operator.put(f"{PUMP}/mode", json={"mode": "auto", "expected_revision": 0})
    assert raised.status_code == 409
    assert "has changed" in raised.json()["detail"]
    await web.rig.engage()
    lowered = await web.operator.put(f"{PUMP}/mode", json={"mode": "shadow", "expected_revision": 0})
    assert lowered.json()["mode"] == "shadow"


@pytest.mark.parametrize(
    ("fault", "status"),
    [("bad-sensor", "BadSensorFailure"), ("nan-sensor", "NotFinite"), ("controller-stopped", "Stale")],
)
async def test_an_unreadable_input_has_no_value(web, fault, status):
    web.rig.sim.set_fault(fault)

    async def unreadable():
        pressure = (await web.loop())["inputs"]["pressure"]
        return pressure["status"] != "Good" and pressure

    pressure = await eventually(unreadable)
    assert (pressure["value"], pressure["status"]) == (None, status)
    assert "NaN" not in (await web.viewer.get(f"{PUMP}/decisions")).text
    assert (await web.anonymous.get("/readyz")).status_code == (503 if status == "Stale" else 200)
    assert (await web.anonymous.get("/healthz")).status_code == 200


async def test_a_trip_says_what_when_and_what_next_and_blocks_a_raise_until_acknowledged(web):
    await web.rig.engage()
    web.rig.sim.set_fault("pump-stopped")
    await web.rig.tripped()
    trip = (await web.loop())["trip"]
    assert (trip["condition"], trip["remedy"]) == ("permissive", "Restore the equipment that the permissive tests.")
    assert datetime.fromisoformat(trip["at"]).timestamp() == pytest.approx(web.rig.view().kept.tripped_at, abs=0.01)
    assert (await web.operator.put(f"{PUMP}/mode", json={"mode": "auto"})).status_code == 409
    loop = (await web.operator.post(f"{PUMP}/acknowledge")).json()
    assert (loop["trip"], loop["mode"]) == (None, "shadow")


async def test_of_50_concurrent_approvals_one_writes(web):
    recommendation = await web.recommendation()
    before = len(web.rig.setpoint_writes())
    path = f"/api/v1/recommendations/{recommendation['id']}/approve"
    replies = await asyncio.gather(*(web.operator.post(path) for _ in range(50)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 49
    await web.rig.scans(3)
    assert [write.value for write in web.rig.setpoint_writes()[before:]] == [recommendation["values"]["speed"]]


async def test_one_who_rejects_as_another_approves_is_told_that_it_was_written(web):
    recommendation = await web.recommendation()
    path = f"/api/v1/recommendations/{recommendation['id']}"
    await web.engineer.post(f"{path}/approve")
    late = await web.operator.post(f"{path}/reject")
    assert late.json()["detail"] == "That recommendation is no longer open. Approved by erin. It was written."
    last = (await web.loop())["last_recommendation"]
    assert (last["id"], last["values"]) == (recommendation["id"], recommendation["values"])
    assert (last["outcome"], last["who"], last["written"]) == ("approve", "erin", "ok")


async def test_an_approval_that_the_guard_vetoes_does_not_pass_for_written(web, monkeypatch):
    recommendation = await web.recommendation()
    monkeypatch.setattr("plantgate.core.guard.veto", lambda *_: "speed is out of range")
    reply = await web.operator.post(f"/api/v1/recommendations/{recommendation['id']}/approve")
    assert (reply.status_code, reply.json()["detail"][:20]) == (409, "Nothing was written:")
    last = (await web.loop())["last_recommendation"]
    assert (last["outcome"], last["written"]) == ("approve", "withheld")
    assert "speed is out of range" in last["message"]


@pytest.mark.parametrize(("fault", "at_last"), [("pump-stopped", "cleared"), ("write-refused", "unknown")])
async def test_a_trips_cause_has_cleared_only_where_the_gateway_can_see_that(web, fault, at_last):
    async def cause_is(cause):
        return ((await web.loop())["trip"] or {}).get("cause") == cause

    await web.rig.gateway.set_input("pump", "target", 10 if web.rig.sim.true_values()["pressure"] > 22 else 35, "test")
    await web.rig.engage()
    web.rig.sim.set_fault(fault)
    await eventually(lambda: cause_is("present" if at_last == "cleared" else "unknown"))
    web.rig.sim.set_fault("bad-sensor")
    web.rig.sim.clear_fault(fault)
    await eventually(lambda: cause_is("unknown"))
    web.rig.sim.clear_fault("bad-sensor")
    await eventually(lambda: not web.rig.view().findings)
    assert await cause_is(at_last)


async def test_a_recommendation_explains_itself_until_it_is_rejected(web):
    recommendation = await web.recommendation()
    path = f"/api/v1/recommendations/{recommendation['id']}"
    why = (await web.viewer.get(path)).json()
    assert why["observations"][0]["meaning"] == "pressure minus target"
    assert why["limits"] == [{"limit": "speed.max_move", "message": "speed may move by at most 4 Hz at a time."}]
    blended = sum(row["weight"] * row["actions"][0] for row in why["rows"])
    assert recommendation["readbacks"]["speed"] + blended == pytest.approx(why["proposed"]["speed"])
    assert (await web.operator.post(f"{path}/reject")).status_code == 200
    assert (await web.viewer.get(path)).status_code == 409


@pytest.mark.parametrize("body", [None, b"{", b"\xff", b"[" * 5000, b'{"reason": 1}', b'{"reason": "\\ud800"}'])
async def test_stop_works_whatever_its_body(web, body):
    await web.rig.gateway.set_mode("pump", Mode.AUTO, "test")
    reply = await web.operator.post("/api/v1/stop", content=body)
    assert [loop["mode"] for loop in reply.json()] == ["shadow", "shadow"]


REASONS = {
    "long": (b'"' + b"x" * 501 + b'"', "x" * 500),
    "over the body's limit": (b'"' + b"x" * 1_000_000 + b'"', "x" * 500),
    "number": (b"4711", "4711"),
    "huge number": (b"9" * 5000, ""),
    "object": (b'{"mode": "off"}', ""),
    "deep": (b"[" * 5000 + b"]" * 5000, ""),
    "half a pair": (b'"a\\ud800"', "a?"),
    "control characters": (b'"a\\u0000\nb"', "a\0\nb"),
    "cp1252": (b'"40 \xb0C"', "40 \ufffdC"),
    "bare quotes": (b'"the "big" pump"', "the "),
    "bare backslash": (b'"C:\\logs"', "C:\\logs"),
    "and an unknown key": (b'"leak", "ticket": 1, "expected_revision": "7"', "leak"),
}


@pytest.mark.parametrize(("sent", "kept"), REASONS.values(), ids=REASONS)
@pytest.mark.parametrize(("method", "path"), [("PUT", f"{PUMP}/mode"), ("POST", "/api/v1/stop")])
async def test_no_reason_blocks_a_lowering_or_a_stop(web, method, path, sent, kept):
    await web.rig.gateway.set_mode("pump", Mode.AUTO, "test")
    reply = await web.operator.request(method, path, content=b'{"reason": ' + sent + b', "mode": "shadow"}')
    assert (reply.status_code, web.rig.state().mode) == (200, Mode.SHADOW)

    async def newest_change():
        events = (await web.viewer.get(f"{PUMP}/events")).json()
        event = next(event for event in events if event["kind"] == ("mode" if method == "PUT" else "stop"))
        return event["who"] == "omar" and event

    assert (await eventually(newest_change))["text"] == kept


@pytest.mark.parametrize(("before", "asked", "status"), [("auto", "shadow", b"200"), ("shadow", "auto", b"422")])
async def test_a_body_that_never_ends_still_lowers_and_never_raises(web, monkeypatch, before, asked, status):
    monkeypatch.setattr("plantgate.web.middleware.BODY_WITHIN_S", 0.1)
    await web.rig.gateway.set_mode("pump", Mode(before), "test")
    reader, writer = await asyncio.open_connection("127.0.0.1", web.address.rpartition(":")[2])
    head = f"Host: x\r\nAuthorization: {web.operator.headers['Authorization']}\r\nContent-Length: 99"
    with closing(writer):
        writer.write(f'PUT {PUMP}/mode HTTP/1.1\r\n{head}\r\n\r\n{{"mode": "{asked}"}}'.encode())
        assert ((await reader.readline()).split()[1], web.rig.state().mode) == (status, Mode.SHADOW)


async def test_stop_works_with_the_journal_locked_and_the_accounts_damaged(web):
    await web.rig.engage()
    await web.loop()
    accounts = web.accounts.path.read_bytes()
    with closing(sqlite3.connect(web.rig.gateway.loaded.state_dir / "journal.db", isolation_level=None)) as journal:
        journal.execute("BEGIN EXCLUSIVE")
        web.accounts.path.write_text("damaged")
        try:
            reply = await web.operator.post("/api/v1/stop", json={"reason": "leak"})
        finally:
            web.accounts.path.write_bytes(accounts)
        assert reply.json()[0]["mode"] == "shadow"
        await eventually(lambda: not web.rig.sim.handshake.in_control, "the hand-back")
    await eventually(lambda: any((e.kind, e.text) == (EventKind.STOP, "leak") for e in web.rig.events("pump")))


async def test_a_held_input_is_set_as_curl_sends_it(web):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = await web.operator.put(f"{PUMP}/inputs/target", content='{"value": 35}', headers=form)
    assert reply.json()["inputs"]["target"]["value"] == 35


@pytest.mark.parametrize(
    ("path", "body", "status", "reason"),
    [
        ("pump/inputs/target", '{"value": 41}', 409, "from 3 to 40 kPa"),
        ("pump/inputs/target", '{"value": NaN}', 422, "finite"),
        ("pump/inputs/target", '{"value": true}', 422, "number"),
        ("pump/inputs/flow", '{"value": 1}', 404, "no input"),
        ("pump2/inputs/target", '{"value": 20}', 409, "in the DCS"),
        ("nowhere/mode", '{"mode": "off"}', 404, "no loop"),
        ("pump/mode", '{"mode": "manual"}', 422, "'advisory'"),
        ("pump/mode", '{"mode": "auto", "expected_revison": 1}', 422, "expected_revison"),
        ("pump/mode", '{"mode": "advisory", "reason": "a "b""}', 422, "not a JSON object"),
        ("pump/mode", '{"mode": "advisory", "expected_revision": -1}', 422, "expected_revision"),
        pytest.param("pump/mode", f'{{"mode": "auto", "reason": "{"x" * 20_000}"}}', 413, "16,384", id="long raise"),
        pytest.param("pump/inputs/target", " " * (MAX_BODY_BYTES + 1), 413, "16,384 bytes", id="too large"),
    ],
)
async def test_a_bad_command_is_refused_with_its_reason(web, path, body, status, reason):
    reply = await web.operator.put(f"/api/v1/loops/{path}", content=body)
    assert reply.status_code == status
    assert reason in reply.json()["detail"]


@pytest.mark.parametrize("kind", ["decisions", "events"])
async def test_pages_join_up_with_nothing_lost_or_repeated(web, kind):
    await web.rig.engage()
    await web.calm()
    whole = (await web.viewer.get(f"{PUMP}/{kind}?limit=12")).json()
    paged, query = [], "?limit=1"
    while query and whole[-1] not in paged:
        reply = await web.viewer.get(f"{PUMP}/{kind}{query}")
        paged, query = paged + reply.json(), reply.links.get("next", {}).get("url")
    assert len(whole) >= 4
    assert paged[-len(whole) :] == whole
    assert (await web.viewer.get(f"{PUMP}/{kind}?until=2020-01-01")).json() == []


async def test_a_time_may_have_its_zone_typed_with_a_bare_plus(web):
    newest = (await web.viewer.get(f"{PUMP}/events?limit=1")).json()[0]
    same_on_the_clock = newest["at"].removesuffix("Z")
    assert newest in (await web.viewer.get(f"{PUMP}/events?since={same_on_the_clock}+01:00")).json()
    assert (await web.viewer.get(f"{PUMP}/events?until={same_on_the_clock}+01:00")).json() == []
    assert (await web.viewer.get(f"{PUMP}/events?until=2020-01-01 12:00")).json() == []


async def test_the_trend_has_the_moves_and_marks_the_mode(web):
    recommendation = await web.recommendation()
    await web.operator.post(f"/api/v1/recommendations/{recommendation['id']}/approve")
    trend = (await web.viewer.get(f"{PUMP}/trend?span_s=604800")).json()
    moves = next(series for series in trend["series"] if series["kind"] == "move")
    lows, highs = ([value for value in moves[end] if value] for end in ("low", "high"))
    assert min(lows) - 1e-4 <= recommendation["values"]["speed"] <= max(highs) + 1e-4
    assert (trend["marks"][0]["kind"], trend["marks"][0]["subject"]) == ("mode", "advisory")


async def test_an_old_trend_has_the_journals_readings_at_their_own_times_and_a_gap_as_a_gap(web, monkeypatch):
    await web.rig.gateway.set_mode("pump", Mode.OFF, "test")  # in which nothing is recorded
    await web.rig.scans(20)
    await web.rig.gateway.set_mode("pump", Mode.SHADOW, "test")
    path = f"{PUMP}/trend?span_s=60&until={time.time() + 0.01}"
    assert (await web.viewer.get(path)).json()["recorded"] is None

    monkeypatch.setattr(history, "time", SimpleNamespace(time=lambda: time.time() + 3 * 3600))
    trend = (await web.viewer.get(path)).json()
    (pressure,) = (line for line in trend["recorded"] if line["name"] == "pressure")
    points = list(zip(pressure["times"], pressure["values"], strict=True))
    journal = {(stored.at, stored.facts.inputs[0]) for stored in web.rig.decisions("pump")}
    assert trend["step_s"] == 60
    assert {point for point in points if point[1] is not None} <= journal
    assert (None in pressure["values"][-4:], pressure["values"][-1] is None) == (True, False)


async def test_an_engineer_tries_activates_and_rolls_back_a_policy(web):
    assert (await web.viewer.get(f"{PUMP}/policies")).json()["available"] == ["greedy", "pump", "slow"]
    for unfit in ("slow", "../policies/greedy"):
        assert (await web.engineer.put(f"{PUMP}/policy", json={"policy": unfit})).status_code == 409
    await web.engineer.put(f"{PUMP}/challenger", json={"policy": "greedy"})

    async def both_propose():
        loop = await web.loop()
        return loop["decision"]["proposed"] and loop["challenger"]["proposed"]

    await eventually(both_propose)
    scorecard = (await web.viewer.get(f"{PUMP}/scorecard?of=challenger")).json()
    assert scorecard["decisions_as_challenger"] >= 1
    loop = (await web.engineer.put(f"{PUMP}/policy", json={"policy": "greedy"})).json()
    assert (loop["policy"]["name"], loop["challenger"]) == ("greedy", None)
    assert (await web.engineer.post(f"{PUMP}/policy/rollback")).json()["policy"]["name"] == "pump"
