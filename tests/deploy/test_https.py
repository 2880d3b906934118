"""A gateway with TLS, as the image and Kubernetes run it."""

import asyncio
import logging
import os
import ssl
import sys

import httpx

from plantgate.opcua.identity import certificate_path, load_identity
from plantgate.service.http import serving
from plantgate.service.run import opened
from plantgate.service.site_file import load_site
from plantgate.storage.accounts.store import AccountStore
from support.machine import ROOT
from support.sites import pump_site, write_site
from support.web import client


async def test_the_health_check_needs_no_setting_and_the_served_certificates_expiry_shows(tmp_path, caplog):
    expiry = load_identity(tmp_path).certificate.not_valid_after_utc.timestamp()
    made = certificate_path(tmp_path)
    (tmp_path / "web.crt").write_text(ssl.DER_cert_to_PEM_cert(made.read_bytes()))
    site = pump_site()
    site["service"] |= {"tls_certificate": "web.crt", "tls_key": str(made.with_suffix(".key"))}

    async with opened(load_site(write_site(tmp_path, site))) as gateway, serving(gateway) as address:
        env = os.environ | {"PLANTGATE_HEALTH_URL": f"{address.replace('https:', 'http:')}/healthz"}
        check = await asyncio.create_subprocess_exec(sys.executable, ROOT / "deploy/healthcheck.py", env=env)
        assert await check.wait() == 0

        (tmp_path / "web.crt").unlink()
        async with httpx.AsyncClient(verify=False, timeout=30, trust_env=False) as caller:
            lines = (await caller.get(f"{address}/metrics")).text.splitlines()
    assert f'plantgate_certificate_expiry_timestamp_seconds{{certificate="https"}} {expiry:.0f}' in lines
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_a_reload_takes_a_renewed_certificate_and_refuses_one_without_its_key(tmp_path):
    def install(folder, *, key=True):
        load_identity(folder)
        made = certificate_path(folder)
        (tmp_path / "web.crt").write_text(pem := ssl.DER_cert_to_PEM_cert(made.read_bytes()))
        if key:
            (tmp_path / "web.key").write_bytes(made.with_suffix(".key").read_bytes())
        return pem

    old, site = install(tmp_path / "old"), pump_site()
    site["service"] |= {"tls_certificate": "web.crt", "tls_key": "web.key"}
    async with opened(load_site(write_site(tmp_path, site))) as gateway, serving(gateway) as address:
        token = AccountStore(gateway.loaded.state_dir).add_token("erin", "engineer")
        place = ("127.0.0.1", httpx.URL(address).port)
        async with client(address, token, verify=False) as engineer:
            install(tmp_path / "new", key=False)
            (problem,) = (await engineer.post("/api/v1/site/reload")).json()["problems"]
            assert problem["key"] == "service.tls_certificate"
            assert await asyncio.to_thread(ssl.get_server_certificate, place) == old

            new = install(tmp_path / "new")
            (change,) = (await engineer.post("/api/v1/site/reload")).json()["changes"]
            assert change["details"] == ["the HTTPS certificate is new"]
            assert await asyncio.to_thread(ssl.get_server_certificate, place) == new
