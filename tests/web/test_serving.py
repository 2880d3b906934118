import asyncio
import json
import socket
import ssl
import time
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from plantgate.service.http import serving
from plantgate.service.run import opened
from plantgate.service.site_file import load_site
from plantgate.storage.accounts.store import AccountStore
from plantgate_common.problems import ProblemError
from support.machine import BEYOND_LOOPBACK, free_port
from support.sites import pump_site, write_site
from support.waiting import eventually
from support.web import PASSWORD, client, served

LOGIN = {"name": "ada", "password": PASSWORD}


def unscanned(folder, **service):
    """A gateway that reaches no plant, with one user."""
    site = pump_site()
    site["service"] |= service
    loaded = load_site(write_site(folder, site))
    AccountStore(loaded.state_dir).add_user("ada", "operator", PASSWORD)
    return opened(loaded)


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=gateway")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    (folder / "web.crt").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "web.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


async def test_a_port_in_use_gets_one_clear_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        async with unscanned(tmp_path, listen=listen) as gateway:
            with pytest.raises(ProblemError, match=rf"^[^\n]*service.listen: cannot listen on {listen} [^\n]*$"):
                await serving(gateway).__aenter__()


async def test_a_restart_ends_open_streams_rebinds_at_once_and_keeps_logins(tmp_path, monkeypatch):
    monkeypatch.setattr("plantgate.web.live.OVERVIEW_FRAME_S", 3600)  # the end must not wait for the next frame
    async with unscanned(tmp_path, listen=f"127.0.0.1:{free_port()}") as gateway:
        async with serving(gateway) as address:
            browser = client(address)
            await browser.post("/api/v1/session", json=LOGIN)
            stream = await browser.send(browser.build_request("GET", "/api/v1/console/overview"), stream=True)
        assert (await stream.aread()).startswith(b"data: ")
        async with serving(gateway):
            assert (await browser.get("/api/v1/session")).json()["name"] == "ada"
        await browser.aclose()


async def test_a_client_that_stops_reading_or_sending_does_not_hold_up_the_end(tmp_path, caplog):
    async with unscanned(tmp_path) as gateway, asyncio.timeout(60):
        token = AccountStore(gateway.loaded.state_dir).add_token("ada", "viewer")
        async with serving(gateway) as address, client(address) as other:
            writers = []
            for request in (
                f"GET /console/uplot.js HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n" * 400,
                "POST /api/v1/session HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n{",
            ):
                writers.append((await asyncio.open_connection("127.0.0.1", address.rpartition(":")[2]))[1])
                writers[-1].write(request.encode())
            assert (await other.get("/healthz")).status_code == 200
        for writer in writers:
            writer.transport.abort()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_past_the_limit_idle_connections_go_and_a_known_callers_stay(tmp_path, monkeypatch):
    monkeypatch.setattr("plantgate.service.connections.MAX_CONNECTIONS", 2)
    async with unscanned(tmp_path) as gateway, serving(gateway) as address, client(address) as browser:
        await browser.post("/api/v1/session", json=LOGIN)
        async with browser.stream("GET", "/api/v1/console/loops/pump") as stream:
            idlers = [await asyncio.open_connection("127.0.0.1", address.rpartition(":")[2]) for _ in range(4)]
            await eventually(lambda: sum(reader.at_eof() for reader, _ in idlers) == 3, "three idlers to be dropped")
            dropped_at = time.time()
            async with aclosing(stream.aiter_lines()) as lines:
                while not ((line := await anext(lines)) and json.loads(line[6:])["now"] > dropped_at):
                    pass
        for _, writer in idlers:
            writer.close()


@pytest.mark.parametrize(("grace_s", "burst"), [(0.1, 200), (3600, 0)])
async def test_unfinished_tls_handshakes_count_towards_the_limit(tmp_path, monkeypatch, grace_s, burst):
    for name, value in {"MAX_CONNECTIONS": 5, "MAX_BURST": burst, "_GRACE_S": grace_s}.items():
        monkeypatch.setattr(f"plantgate.service.connections.{name}", value)
    write_certificate(tmp_path)
    trust = ssl.create_default_context(cafile=tmp_path / "web.crt")
    async with unscanned(tmp_path, tls_certificate="web.crt", tls_key="web.key") as gateway:
        async with serving(gateway) as address, client(address, verify=trust) as newcomer:
            idlers = [await asyncio.open_connection("127.0.0.1", address.rpartition(":")[2]) for _ in range(20)]
            oldest_dropped = [True] * 15 + [False] * 5
            await eventually(lambda: [reader.at_eof() for reader, _ in idlers] == oldest_dropped, "15 to be dropped")
            assert (await newcomer.get("/healthz")).status_code == 200
        await eventually(lambda: all(reader.at_eof() for reader, _ in idlers), "the rest to end with the server")
        for _, writer in idlers:
            writer.close()


async def test_a_failed_accept_leaves_the_gateway_listening(tmp_path, monkeypatch):
    """Windows gives this error when a caller resets its connection before it is accepted."""
    loop, failures = asyncio.get_running_loop(), [OSError(64, "The specified network name is no longer available")]
    accept = loop.sock_accept

    async def failing_once(listener):
        if failures:
            raise failures.pop()
        return await accept(listener)

    monkeypatch.setattr(loop, "sock_accept", failing_once)
    async with unscanned(tmp_path) as gateway, serving(gateway) as address, client(address) as caller:
        assert ((await caller.get("/healthz")).status_code, failures) == (200, [])


async def test_tls_serves_https_and_marks_the_cookie_secure(tmp_path):
    write_certificate(tmp_path)
    trust = ssl.create_default_context(cafile=tmp_path / "web.crt")
    async with (
        unscanned(tmp_path, tls_certificate="web.crt", tls_key="web.key") as gateway,
        serving(gateway) as address,
        client(address, verify=trust) as browser,
    ):
        assert address.startswith("https://127.0.0.1:")
        assert "; Secure" in (await browser.post("/api/v1/session", json=LOGIN)).headers["set-cookie"]


@pytest.mark.parametrize(("key", "cause"), [("missing.key", "no such file"), ("web.crt", "not a matching pair")])
async def test_an_unusable_key_is_named(tmp_path, key, cause):
    write_certificate(tmp_path)
    async with unscanned(tmp_path, tls_certificate="web.crt", tls_key=key) as gateway:
        with pytest.raises(ProblemError, match=f"web.crt with {key} .*{cause}"):
            await serving(gateway).__aenter__()


@pytest.mark.parametrize(
    ("host", "public", "headers", "status"),
    [
        ("127.0.0.1", False, {}, 200),
        ("127.0.0.1", False, {"X-Forwarded-For": "192.0.2.1"}, 401),
        (BEYOND_LOOPBACK, False, {}, 401),
        (BEYOND_LOOPBACK, False, {"Authorization": "Bearer pg_unknown"}, 401),
        (BEYOND_LOOPBACK, True, {}, 200),
    ],
)
async def test_metrics_need_a_token_beyond_loopback(tmp_path, host, public, headers, status):
    service = {"listen": f"{host}:0", "allow_plain_http": True} | ({"public_metrics": True} if public else {})
    async with unscanned(tmp_path, **service) as gateway, serving(gateway) as address, client(address) as caller:
        assert (await caller.get("/metrics", headers=headers)).status_code == status
        assert (await caller.get("/healthz", headers=headers)).status_code == 200
        token = AccountStore(gateway.loaded.state_dir).add_token("prometheus", "viewer")
        reply = await caller.get("/metrics", headers=headers | {"Authorization": f"Bearer {token}"})
        assert "plantgate_build_info" in reply.text


async def test_readiness_lists_a_loop_that_fails_its_checks(tmp_path):
    def edit(site):
        site["loops"]["pump2"]["inputs"]["pressure"]["node"] = "s=Nowhere"

    async with served(tmp_path, edit, pumps=2) as web:
        await eventually(lambda: web.rig.gateway.loops["pump2"].breaches)
        readiness = (await web.anonymous.get("/readyz")).json()
        assert (readiness["ready"], list(readiness["loops"])) == (True, ["pump2"])
        assert "s=Nowhere" in readiness["loops"]["pump2"]
        forwarded = await web.anonymous.get("/readyz", headers={"X-Forwarded-For": "192.0.2.1"})
        assert (forwarded.status_code, forwarded.json()) == (200, {"ready": True, "plants": {}, "loops": {}})


async def test_beyond_loopback_only_a_viewer_learns_why_a_plant_is_not_ready(tmp_path):
    service = {"listen": f"{BEYOND_LOOPBACK}:0", "allow_plain_http": True, "public_metrics": True}
    async with unscanned(tmp_path, **service) as gateway, serving(gateway) as address, client(address) as caller:
        for headers in ({}, {"Authorization": "Bearer pg_unknown"}):
            reply = await caller.get("/readyz", headers=headers)
            assert (reply.status_code, reply.json()) == (503, {"ready": False, "plants": {}, "loops": {}})
        token = AccountStore(gateway.loaded.state_dir).add_token("vi", "viewer")
        reply = await caller.get("/readyz", headers={"Authorization": f"Bearer {token}"})
        assert (reply.status_code, list(reply.json()["plants"])) == (503, ["rig"])
