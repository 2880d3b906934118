"""The gateway's own application certificate: what a server's administrator is asked to trust."""

import re
import socket
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from filelock import FileLock

from plantgate.opcua.credentials import parse_certificates, parse_file, parse_key
from plantgate.opcua.state_files import UNWRITABLE, save
from plantgate_common.problems import Problem, ProblemError, file_errors

LIFETIME = timedelta(days=5 * 365)
CLOCK_SLACK = timedelta(days=2)  # a controller's clock is often behind, or set to local time


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    issuers: list[x509.Certificate]
    key: rsa.RSAPrivateKey = field(repr=False)
    uri: str  # servers refuse a client that names another application URI than its certificate does


def certificate_path(state_dir: Path) -> Path:
    return state_dir / "certificates" / "client.der"


def load_identity(state_dir: Path, *, renew: bool = False) -> Identity:
    """Made on first need. Renewing keeps the key, and keeps the old certificate beside the new one."""
    path = certificate_path(state_dir)
    key_path = path.with_suffix(".key")
    if renew or not path.exists():
        with file_errors(path, *UNWRITABLE):
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(state_dir / "certificates.lock"):  # several plants may connect for the first time at once
                if renew or not path.exists():
                    _make(path, key_path)
    (certificate, *issuers), key = parse_file(path, parse_certificates), parse_file(key_path, parse_key)
    uris = alternative_names(certificate).get_values_for_type(x509.UniformResourceIdentifier)
    if certificate.public_key() != key.public_key() or not uris:
        cause = f"was not made for {key_path.name}" if uris else "names no application URI"
        raise ProblemError(Problem(str(path), "", cause, "Replace it, or run `plantgate cert make --renew`."))
    return Identity(certificate, issuers, key, uris[0])


def alternative_names(certificate: x509.Certificate) -> x509.SubjectAlternativeName:
    try:
        return certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (x509.ExtensionNotFound, ValueError):
        return x509.SubjectAlternativeName([])


def _make(path: Path, key_path: Path) -> None:
    if not key_path.exists():
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        save(key_path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    certificate = _self_signed(parse_file(key_path, parse_key))
    if path.exists():
        save(path.with_stem(f"client-until-{datetime.now(UTC):%Y%m%dT%H%M%S}"), path.read_bytes())
    save(path, certificate.public_bytes(Encoding.DER))


def _self_signed(key: rsa.RSAPrivateKey) -> x509.Certificate:
    """With the fields that OPC 10000-6, 6.2.2 asks of an application instance certificate."""
    host = re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())
    name = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, f"plantgate@{host}"[:64]),
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, "plantgate"),
        ]
    )
    # The URI must be unique, and gateways can share a host name. A renewal keeps the key, and so the URI.
    own = x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest[:4].hex()
    names = [x509.UniformResourceIdentifier(f"urn:{host}:plantgate:{own}"), x509.DNSName(host)]
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=True,
        key_encipherment=True,
        data_encipherment=True,
        key_cert_sign=True,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    purposes = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH])
    public, now = key.public_key(), datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SLACK)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(purposes, critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(key, hashes.SHA256())
    )
