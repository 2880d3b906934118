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
from support.machine import ROOT
from support.sites import pump_site, write_site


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
        async with httpx.AsyncClient(verify=False, timeout=30, trust_env=False) as client:
            lines = (await client.get(f"{address}/metrics")).text.splitlines()
    assert f'plantgate_certificate_expiry_timestamp_seconds{{certificate="https"}} {expiry:.0f}' in lines
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
