import asyncio
import json
import re
import sys
from contextlib import AsyncExitStack

import pytest

from plantgate.web import live
from plantgate.web.throttle import FAILURES_PER_NAME
from support.waiting import eventually
from support.web import PASSWORD, PUMP, client

pytestmark = pytest.mark.asyncio(loop_scope="module")

PUBLIC = {"GET /healthz", "GET /readyz", "GET /metrics", "POST /api/v1/session"}
UNPUBLISHED = [f"GET /api/v1{route.path}" for route in live.router.routes]


async def routes(web):
    paths = (await web.anonymous.get("/openapi.json")).json()["paths"]
    return [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]


async def status(caller, route):
    method, path = route.split()
    return (await caller.request(method, re.sub(r"\{\w+\}", "pump", path))).status_code


async def log_in(browser, name="omar", password=PASSWORD):
    return await browser.post("/api/v1/session", json={"name": name, "password": password})


async def frames(stream):
    async for line in stream.aiter_lines():
        if line:
            yield json.loads(line.removeprefix("data: "))


async def test_every_route_but_the_public_ones_refuses_an_anonymous_caller_and_an_unknown_token(web):
    every = await routes(web) + UNPUBLISHED
    async with client(web.address, "pg_unknown") as stranger:
        for caller in (web.anonymous, stranger):
            assert {route for route in every if await status(caller, route) != 401} == PUBLIC


async def test_a_viewer_commands_nothing_and_an_operator_changes_no_policy(web):
    commands = [route for route in await routes(web) if not route.startswith("GET") and "session" not in route]
    assert {await status(web.viewer, route) for route in commands} == {403}
    refused = {route for route in commands if await status(web.operator, route) == 403}
    assert (
        refused
        == {route for route in commands if re.search("policy|challenger|reload|trial|step-test", route)}
        != set()
    )


async def test_the_demo_has_no_routes_here(web):
    for path in ("/api/v1/demo/plant", "/demo/login", "/console/demo.js"):
        assert (await web.engineer.get(path)).status_code == 404


async def test_a_token_works_once_added_and_stops_once_revoked_even_for_an_open_stream(web):
    async with client(web.address, web.accounts.add_token("brief", "viewer")) as caller:
        async with caller.stream("GET", "/api/v1/console/loops/pump") as stream:
            feed = frames(stream)
            assert (await anext(feed))["loop"]["name"] == "pump"
            web.accounts.revoke_token("brief")
            assert len([frame async for frame in feed]) <= 1
        assert (await caller.get(PUMP)).status_code == 401


async def test_a_cookie_is_private_and_commands_only_with_the_csrf_token(web):
    async with client(web.address) as browser:
        login = await log_in(browser, " Omar ")
        assert {"httponly", "samesite=strict"} <= set(login.headers["set-cookie"].lower().split("; "))
        assert (await browser.get(PUMP)).status_code == 200
        assert (await browser.post("/api/v1/stop")).status_code == 403
        browser.headers["X-CSRF-Token"] = login.json()["csrf_token"]
        assert (await browser.post("/api/v1/stop")).status_code == 200
        await browser.delete("/api/v1/session")
        browser.cookies = login.cookies
        assert (await browser.get(PUMP)).status_code == 401


async def test_another_site_cannot_log_a_browser_in(web):
    login = {"name": "omar", "password": PASSWORD}
    reply = await web.anonymous.post("/api/v1/session", json=login, headers={"Sec-Fetch-Site": "cross-site"})
    assert reply.status_code == 403


async def test_failed_logins_are_throttled_and_a_logged_in_operator_still_stops(web):
    web.accounts.add_user("tess", "operator", PASSWORD)
    async with client(web.address) as browser:
        browser.headers["X-CSRF-Token"] = (await log_in(browser, "tess")).json()["csrf_token"]
        *guesses, stop = await asyncio.gather(
            *(log_in(web.anonymous, "tess", f"guess {n}") for n in range(40)), browser.post("/api/v1/stop")
        )
        assert stop.status_code == 200
        assert sum(guess.status_code == 401 for guess in guesses) == FAILURES_PER_NAME
        assert int((await log_in(browser, "tess")).headers["Retry-After"]) > 0
        assert (await browser.post("/api/v1/stop")).status_code == 200
        assert (await log_in(browser, "vera")).status_code == 200


async def test_one_browser_cannot_fill_its_connections_with_streams(web):
    path = "/api/v1/console/overview?search=PUMP2+rig"

    async def held():
        async with web.viewer.stream("GET", path) as stream:
            count = 0
            async for _ in stream.aiter_raw():
                if (count := count + 1) == 2:
                    return True
        return False

    async with AsyncExitStack() as stack:
        for _ in range(live.STREAMS_PER_BROWSER):
            await stack.enter_async_context(web.viewer.stream("GET", path))
        async with web.viewer.stream("GET", path) as stream:
            (only,) = [frame async for frame in frames(stream)]
        assert [loop["name"] for loop in only["loops"]] == ["pump2"]
    await eventually(held, "closed streams to be forgotten")


async def test_pages_forbid_inline_script_and_other_origins(web):
    for path in ("/", "/docs"):
        policy = (await web.anonymous.get(path)).headers["Content-Security-Policy"]
        assert "default-src 'none'; script-src 'self';" in policy
        assert "unsafe" not in policy


@pytest.mark.long
async def test_schemathesis_finds_no_server_error_and_no_reply_that_breaks_the_spec(web, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.loop" = "pump"\n"path.name" = "target"\n')
    fuzzer = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{web.address}/openapi.json"),
        *("--header", f"Authorization: {web.engineer.headers['Authorization']}", "--seed", "1", "--no-color"),
        *("--checks", "not_a_server_error,response_schema_conformance,status_code_conformance"),
        *("--phases", "fuzzing", "--max-examples", "12", "--suppress-health-check", "all"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    report = (await fuzzer.communicate())[0].decode()
    assert fuzzer.returncode == 0, report
    assert f"Tested: {len(await routes(web))}" in report
