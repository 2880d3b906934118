"""Who is trusted, who logs in, and what never crosses the wire."""

import logging
import os
import shutil
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from asyncua import ua
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, NoEncryption, PrivateFormat

from plantgate.config.nodes import parse_node
from plantgate.config.site import PlantSpec
from plantgate.opcua.credentials import Credentials, credential_problems, load_login
from plantgate.opcua.endpoints import POLICIES, choose, choose_token, server_chain
from plantgate.opcua.identity import certificate_path, load_identity
from plantgate.opcua.trust import TrustList, fingerprint, parse_authorities
from plantgate.runtime.ports import LinkError
from plantgate_sim.options import Security
from support.peer import NAMESPACE, PASSWORD, USER

NODES = [parse_node("s=P101.WorkingSP", NAMESPACE)]
PLC = "opc.tcp://PLC7:4840"
NOW, DAY = datetime.now(UTC), timedelta(days=1)


@pytest.fixture(scope="module")
def keys():
    return [rsa.generate_private_key(65537, 2048) for _ in range(3)]


def issue(name, key, issuer=None, issuer_key=None, *, ca=False, until=NOW + DAY):
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    names = x509.SubjectAlternativeName([x509.DNSName("plc7"), x509.IPAddress(ip_address("10.0.0.7"))])
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(NOW - 9 * DAY)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(ca, None), critical=True)
        .add_extension(names, critical=False)
        .sign(issuer_key or key, hashes.SHA256())
    )


def offer(policy, mode, *token_policies):
    uri = "http://opcfoundation.org/UA/SecurityPolicy#"
    tokens = [ua.UserTokenPolicy(p, ua.UserTokenType.UserName, None, None, p and uri + p) for p in token_policies]
    mode = ua.MessageSecurityMode[mode]
    return ua.EndpointDescription(SecurityPolicyUri=uri + policy, SecurityMode=mode, UserIdentityTokens=tokens)


@pytest.mark.parametrize("security", ["best", *POLICIES])
async def test_each_policy_works_and_best_is_the_strongest(security, peer, logged_in):
    plant = logged_in(security=security)
    await plant.connect(NODES)
    assert await plant.read() == [40]
    assert ("Aes256_Sha256_RsaPss" if security == "best" else security) in peer.ask()["policies"]


async def test_an_unknown_server_is_refused_with_its_fingerprint_and_the_command(peer, plant_at, state):
    plant = plant_at(peer, security="best", user=USER, password_env="PLC_PASSWORD")
    with pytest.raises(LinkError, match="not trusted yet") as refusal:
        await plant.connect(NODES)
    command = f"plantgate cert trust {peer.endpoint} --state-dir {state} --fingerprint {fingerprint(peer.certificate)}"
    assert refusal.value.remedy.endswith(command)
    assert plant.certificate_expiry() == {
        "client": load_identity(state).certificate.not_valid_after_utc.timestamp(),
        "server": peer.certificate.not_valid_after_utc.timestamp(),
    }


async def test_a_changed_certificate_is_refused_even_with_no_channel_security(peer, logged_in, state, keys):
    for security in ("best", "none"):
        plant = logged_in(security=security)
        TrustList(state).pin(peer.endpoint, issue("earlier", keys[0]))
        with pytest.raises(LinkError, match="CHANGED"):
            await plant.connect(NODES)


async def test_a_server_that_does_not_know_the_gateway_says_what_to_do(logged_in, state):
    load_identity(state, renew=True)
    with pytest.raises(LinkError, match="does not accept this gateway's certificate"):
        await logged_in().connect(NODES)


async def test_wrong_passwords_leave_no_session_and_are_not_repeated(peer, logged_in, monkeypatch):
    plant, others = logged_in(), peer.ask()["sessions"]
    for password in ("wrong horse", "another horse"):
        monkeypatch.setenv("PLC_PASSWORD", password)
        with pytest.raises(LinkError, match="refused the login") as refusal:
            await plant.connect(NODES)
    assert "horse" not in str(refusal.value)
    assert peer.ask()["sessions"] <= others


async def test_the_password_is_in_no_message_and_no_log(peer, proxy_to, logged_in, caplog):
    caplog.set_level(logging.DEBUG)
    proxy = await proxy_to(peer)
    proxy.record = True
    await logged_in(proxy, security="none").connect(NODES)
    sent = b"".join(proxy.requests)
    assert USER.encode() in sent
    assert PASSWORD.encode() not in sent
    assert "pompe" not in caplog.text


async def test_an_open_server_is_not_settled_for(simulate, plant_at):
    sim = await simulate()
    with pytest.raises(LinkError, match=r"does not offer Aes256.* \(it offers None/None\)"):
        await plant_at(sim, security="best").connect(NODES)
    assert sim.session_count == 0


async def test_a_policy_struck_from_the_open_list_on_the_way_is_noticed(peer, proxy_to, logged_in):
    proxy = await proxy_to(peer)
    proxy.rewrite_reply = lambda message: message.replace(b"#Aes256_Sha256_RsaPss", b"#Aes256_Sha256_Struck")
    with pytest.raises(LinkError, match="offers Aes256_Sha256_RsaPss, but that was missing"):
        await logged_in(proxy).connect(NODES)


@pytest.mark.parametrize("security", ["best", "Basic256Sha256"])
def test_signing_alone_and_old_policies_are_never_chosen(security):
    offers = [offer("None", "None_"), offer("Basic256Sha256", "Sign"), offer("Basic256", "SignAndEncrypt")]
    with pytest.raises(LinkError, match="does not offer"):
        choose(offers, security)


def test_on_an_open_channel_a_password_goes_well_encrypted_or_not_at_all():
    login = Credentials(USER, PASSWORD)
    with pytest.raises(LinkError, match="the login was not sent"):
        choose_token(offer("None", "None_", None, "None", "Basic128Rsa15"), login)
    assert choose_token(offer("None", "None_", "None", "Basic256Sha256"), login).PolicyId == "Basic256Sha256"
    with pytest.raises(LinkError, match=r"no anonymous login here \(it accepts: user name\)"):
        choose_token(offer("None", "None_", "None"), Credentials())


async def test_a_user_certificate_logs_in_to_node_opcua_once_it_is_trusted(peer, logged_in, tmp_path):
    load_identity(tmp_path / "user")
    files = {"user_certificate": "user/certificates/client.der", "user_key": "user/certificates/client.key"}
    plant = logged_in(user=None, password_env=None, **files)
    with pytest.raises(LinkError, match="refused the login"):
        await plant.connect(NODES)
    peer.ask(trustUser=certificate_path(tmp_path / "user"))
    await plant.connect(NODES)
    assert await plant.read() == [40]
    assert plant.certificate_expiry().keys() == {"client", "server", "user"}


async def test_the_secured_simulator_admits_a_certificate_made_on_first_need(simulate, plant_at, state, tmp_path):
    shutil.rmtree(state)
    sim = await simulate(security=Security(tmp_path / "pki", USER, PASSWORD))
    TrustList(state).pin(sim.endpoint, x509.load_der_x509_certificate((tmp_path / "pki/server.der").read_bytes()))
    plant = plant_at(sim, security="best", user=USER, password_env="PLC_PASSWORD")
    with pytest.raises(LinkError, match="does not accept this gateway's certificate"):
        await plant.connect([])
    shutil.copy(certificate_path(state), tmp_path / "pki/trusted")
    for _ in range(2):
        await plant.connect([])
    assert sim.session_count == 1
    if os.name == "posix":
        assert certificate_path(state).with_suffix(".key").stat().st_mode & 0o077 == 0


def test_a_pin_holds_for_its_own_address_and_while_in_date(state, keys):
    trusted, certificate = TrustList(state), issue("plc", keys[0])
    trusted.pin(PLC, certificate)
    trusted.check(PLC.lower(), [certificate])
    for other in ("opc.tcp://plc8:4840", "opc.tcp://plc7:4841"):
        with pytest.raises(LinkError, match="not trusted yet"):
            trusted.check(other, [certificate])
    trusted.pin(PLC, expired := issue("plc", keys[0], until=NOW - DAY))
    with pytest.raises(LinkError, match="expired on"):
        trusted.check(PLC, [expired])


def test_an_authority_vouches_for_the_hosts_it_named_until_it_revokes(state, keys):
    root = issue("root", keys[0], ca=True)
    middle = issue("middle", keys[1], root, keys[0], ca=True)
    chain = [issue("plc", keys[2], middle, keys[1]), middle]
    trusted = TrustList(state)
    trusted.add_authority(root)
    trusted.check(PLC, chain)
    trusted.check("opc.tcp://10.0.0.7:4840", chain)
    with pytest.raises(LinkError, match="not issued for plc8"):
        trusted.check("opc.tcp://plc8:4840", chain)
    not_an_authority = issue("middle", keys[1], root, keys[0])
    for forged in ([issue("plc", keys[2], root, keys[2])], [chain[0], not_an_authority]):
        with pytest.raises(LinkError, match="not trusted yet"):
            trusted.check(PLC, forged)

    entry = x509.RevokedCertificateBuilder().serial_number(middle.serial_number).revocation_date(NOW).build()
    revoked = x509.CertificateRevocationListBuilder().issuer_name(root.subject).last_update(NOW).next_update(NOW + DAY)
    content = revoked.add_revoked_certificate(entry).sign(keys[0], hashes.SHA256()).public_bytes(Encoding.PEM)
    harmless = revoked.sign(keys[0], hashes.SHA256()).public_bytes(Encoding.PEM)
    bundle = parse_authorities(root.public_bytes(Encoding.PEM) + harmless + content.replace(b"\n", b"\r\n"))
    assert (len(bundle), bundle[0]) == (3, root)
    for item in bundle:
        trusted.add_authority(item)
    with pytest.raises(LinkError, match="revoked"):
        trusted.check(PLC, chain)
    with pytest.raises(ValueError, match="not the certificate of an authority"):
        parse_authorities(chain[0].public_bytes(Encoding.DER))


@pytest.mark.parametrize("saved", ["{}", "{}\n", "\ufeff{}\r\n \r\n"])
def test_a_password_file_as_editors_save_it(saved, tmp_path):
    (tmp_path / "secret").write_bytes(saved.format(PASSWORD).encode())
    spec = PlantSpec(endpoint=PLC, heartbeat="none", user=USER, password_file="secret")
    login = load_login("rig", spec, tmp_path / "site.toml")
    assert login.password == PASSWORD
    assert PASSWORD not in repr(login)


def test_credential_problems_name_the_key_and_no_secret(tmp_path, keys):
    def problems(**settings):
        found = credential_problems("rig", PlantSpec(endpoint=PLC, heartbeat="none", **settings), tmp_path / "s.toml")
        return "\n".join(f"{problem.key}: {problem.cause}" for problem in found)

    (tmp_path / "utf16").write_text(PASSWORD, encoding="utf-16")
    (tmp_path / "user.pem").write_bytes(issue("user", keys[0]).public_bytes(Encoding.PEM))
    for name, protection in (("other", NoEncryption()), ("locked", BestAvailableEncryption(b"x"))):
        (tmp_path / name).write_bytes(keys[1].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, protection))
    assert problems(password_env="hunter2") == "plants.rig.password_env: the environment variable named here is not set"
    assert "password_file: absent cannot be read" in problems(password_file="absent")
    assert "is not UTF-8" in problems(password_file="utf16")
    assert "is not the key of user_certificate" in problems(user_certificate="user.pem", user_key="other")
    assert problems(user_certificate="other", user_key="locked").splitlines() == [
        "plants.rig.user_certificate: other is not a certificate",
        "plants.rig.user_key: locked has a passphrase",
    ]


def test_two_gateways_on_one_host_have_different_uris_that_outlast_a_renewal(tmp_path):
    first, second = load_identity(tmp_path / "first"), load_identity(tmp_path / "second")
    assert second.uri != first.uri == load_identity(tmp_path / "first", renew=True).uri


def test_an_expired_revocation_list_is_refused_until_a_current_one_is_added(state, keys):
    root = issue("root", keys[0], ca=True)
    chain, trusted = [issue("plc", keys[1], root, keys[0])], TrustList(state)
    trusted.add_authority(root)
    lists = x509.CertificateRevocationListBuilder().issuer_name(root.subject)
    trusted.add_authority(
        lists.last_update(NOW - 900 * DAY).next_update(NOW - 800 * DAY).sign(keys[0], hashes.SHA256())
    )
    with pytest.raises(LinkError, match=r"revocation list .* expired on"):
        trusted.check(PLC, chain)
    trusted.add_authority(lists.last_update(NOW).next_update(NOW + DAY).sign(keys[0], hashes.SHA256()))
    assert trusted.check(PLC, chain) == (NOW + DAY).replace(microsecond=0)


async def test_a_server_that_is_not_the_application_in_its_certificate_is_refused(peer, proxy_to, logged_in):
    proxy, uri = await proxy_to(peer), b"\x19\x00\x00\x00urn:plantgate:peer:server"  # as a string, not as in DER
    proxy.rewrite_reply = lambda message: message.replace(uri, uri.replace(b"server", b"second"))
    with pytest.raises(LinkError, match="calls itself urn:plantgate:peer:second, but its certificate is for"):
        await logged_in(proxy).connect(NODES)


async def test_a_user_certificate_is_sent_with_its_chain(peer, proxy_to, logged_in, tmp_path, keys):
    root = issue("root", keys[0], ca=True)
    chain = b"".join(item.public_bytes(Encoding.DER) for item in (issue("user", keys[1], root, keys[0]), root))
    (tmp_path / "user.der").write_bytes(chain)
    (tmp_path / "user.key").write_bytes(keys[1].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    proxy = await proxy_to(peer)
    proxy.record = True
    files = {"user_certificate": "user.der", "user_key": "user.key"}
    with pytest.raises(LinkError):  # the peer does not know this authority
        await logged_in(proxy, security="none", user=None, password_env=None, **files).connect(NODES)
    assert chain in b"".join(proxy.requests)


def test_a_certificate_that_spells_out_a_default_is_refused_for_its_encoding(keys):
    strict = issue("plc", keys[0]).public_bytes(Encoding.DER)
    critical = b"\x06\x03\x55\x1d\x13\x01\x01"  # of the basic constraints
    with pytest.raises(LinkError, match="not encoded in strict DER"):
        server_chain(strict.replace(critical + b"\xff", critical + b"\x00"))
