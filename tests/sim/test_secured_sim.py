import os

import pytest
from asyncua import Client, ua
from asyncua.crypto import cert_gen, security_policies
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from plantgate_sim.options import Options, Security, SimulatorError
from plantgate_sim.remote import set_switch
from plantgate_sim.security import Doorkeeper
from plantgate_sim.server import Simulator

URI = "urn:test:client"
BASIC = security_policies.SecurityPolicyBasic256Sha256


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    folder, key = tmp_path_factory.mktemp("client"), cert_gen.generate_private_key()
    names, uses = [x509.UniformResourceIdentifier(URI)], [ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = cert_gen.generate_self_signed_app_certificate(key, "client", {}, names, uses)
    (folder / "cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "key.pem").write_bytes(cert_gen.dump_private_key_as_pem(key))
    return folder / "cert.pem", folder / "key.pem"


@pytest.fixture
async def sim(tmp_path):
    async with Simulator(Options(security=Security(tmp_path, "apc", "sésame"))) as simulator:
        yield simulator


async def sign_in(sim, identity, *, policy=BASIC, user="apc", password="sésame", user_certificate=False, uri=URI):
    """The status of an attempt to connect and read."""
    client = Client(sim.endpoint, timeout=30, watchdog_intervall=60)
    client.application_uri = uri
    await client.set_security(policy, *identity, server_certificate=sim.options.security.folder / "server.der")
    if user_certificate:
        await client.load_client_certificate(identity[0])
        await client.load_private_key(identity[1])
    elif user:
        client.set_user(user)
        client.set_password(password)
    try:
        async with client:
            return (await client.get_node("ns=2;s=PT101.PV").read_data_value()).StatusCode.name
    except ua.UaStatusCodeError as error:
        return ua.StatusCode(error.code).name


async def test_a_client_is_admitted_only_while_its_certificate_is_trusted(sim, identity, tmp_path):
    assert await sign_in(sim, identity) == "BadCertificateUntrusted"
    (rejected,) = (tmp_path / "rejected").iterdir()
    trusted = rejected.rename(tmp_path / "trusted" / rejected.name)
    policies = security_policies.SecurityPolicyAes128Sha256RsaOaep, security_policies.SecurityPolicyAes256Sha256RsaPss
    for policy in (BASIC, *policies):
        assert await sign_in(sim, identity, policy=policy) == "Good"
    assert await sign_in(sim, identity, uri="urn:another") == "BadCertificateUriInvalid"
    trusted.unlink()
    assert await sign_in(sim, identity) == "BadCertificateUntrusted"


async def test_users_are_really_checked(sim, identity, tmp_path):
    (tmp_path / "trusted" / "client.pem").write_bytes(identity[0].read_bytes())
    (tmp_path / "trusted" / "notes.txt").write_text("not a certificate")
    assert await sign_in(sim, identity, password="wrong") == "BadUserAccessDenied"
    assert await sign_in(sim, identity, user="admin") == "BadUserAccessDenied"
    assert await sign_in(sim, identity, user=None) == "BadIdentityTokenRejected"
    assert await sign_in(sim, identity, user_certificate=True) == "BadUserAccessDenied"
    (tmp_path / "users" / "client.pem").write_bytes(identity[0].read_bytes())
    assert await sign_in(sim, identity, user_certificate=True) == "Good"


async def test_only_encrypted_sessions_open_and_the_switches_need_the_servers_key(sim, tmp_path):
    client = Client(sim.endpoint, timeout=30)
    offers = await client.connect_and_get_server_endpoints()
    assert [offer.SecurityMode for offer in offers] == [ua.MessageSecurityMode.SignAndEncrypt] * 3
    with pytest.raises(ua.uaerrors.BadSecurityPolicyRejected):
        await client.connect()

    with pytest.raises(SimulatorError, match="Add --secure"):
        await set_switch(sim.endpoint, "Sim.Permit", False)
    await set_switch(sim.endpoint, "Sim.Permit", False, tmp_path)
    assert (sim.handshake.permit, sim.write_count) == (False, 0)


async def test_the_certificate_is_kept_and_never_made_over_half_a_pair(tmp_path):
    security = Security(tmp_path, hostnames=("plant",))
    certificate = Doorkeeper(security).certificate
    assert Doorkeeper(security).certificate == certificate
    names = x509.load_der_x509_certificate(certificate).extensions.get_extension_for_class(x509.SubjectAlternativeName)
    assert "plant" in names.value.get_values_for_type(x509.DNSName)
    assert os.name == "nt" or (tmp_path / "server.key").stat().st_mode & 0o077 == 0

    (tmp_path / "server.key").unlink()
    with pytest.raises(SimulatorError, match=r"cannot use .*server\.key"):
        await Simulator(Options(security=security)).__aenter__()
    assert (tmp_path / "server.der").read_bytes() == certificate
