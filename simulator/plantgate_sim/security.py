"""The secured simulator's certificate, and its checks of clients and users."""

import hmac
import ipaddress
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from asyncua.crypto import cert_gen
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.user_managers import UserManager
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from plantgate_common.simulator_identity import SIMULATOR_URI
from plantgate_sim.options import Security

CERTIFICATE_FILE, KEY_FILE = "server.der", "server.key"
MAX_REJECTED = 100

_log = logging.getLogger(__name__)


class OpenDoor(UserManager):
    """Admits anyone, but never as asyncua's administrator, whom no access level binds."""

    def get_user(self, iserver: Any, username: Any = None, password: Any = None, certificate: Any = None) -> User:
        return User(UserRole.User, username)


class Doorkeeper(UserManager):
    """Reads its folders at each connection, so that trust is given and taken away with no restart.

    It also knows the server's own certificate: whoever can read the key may work the simulator's switches.
    """

    def __init__(self, security: Security) -> None:
        self._security = security
        folder = security.folder
        self._trusted = security.trust_folder or folder / "trusted"
        self._users, self._rejected = folder / "users", folder / "rejected"
        for each in (self._trusted, self._users, self._rejected):
            each.mkdir(parents=True, exist_ok=True)
        if not (folder / CERTIFICATE_FILE).exists() and not (folder / KEY_FILE).exists():
            _make_certificate(security)
        self.certificate = (folder / CERTIFICATE_FILE).read_bytes()
        self.key = (folder / KEY_FILE).read_bytes()

    def trusts_client(self, certificate: bytes) -> bool:
        if certificate == self.certificate or certificate in _certificates(self._trusted):
            return True
        fingerprint = x509.load_der_x509_certificate(certificate).fingerprint(hashes.SHA256()).hex()
        copy = self._rejected / f"{fingerprint[:16]}.der"
        with suppress(OSError):  # the folder may be read-only
            if not copy.exists() and len(list(self._rejected.iterdir())) < MAX_REJECTED:
                copy.write_bytes(certificate)
                _log.warning("Refused a client's certificate. To trust it, move %s to %s.", copy, self._trusted)
        return False

    def get_user(
        self, iserver: Any, username: str | None = None, password: str | None = None, certificate: Any = None
    ) -> User | None:
        if username is None and password is None:
            known = certificate == self.certificate or certificate in _certificates(self._users)
        else:
            expected = self._security.password or ""
            known = bool(expected) and hmac.compare_digest((password or "").encode(), expected.encode())
            known = known and username == self._security.user
        if not known:
            _log.warning("Refused a user: wrong name, password or certificate.")
        return User(UserRole.User, username) if known else None


def _certificates(folder: Path) -> Iterator[bytes]:
    """The certificates in a folder, DER or PEM, as DER. Any other file is passed over."""
    for path in folder.glob("*"):
        with suppress(OSError, ValueError):
            data = path.read_bytes()
            yield data
            yield from (each.public_bytes(Encoding.DER) for each in x509.load_pem_x509_certificates(data))


def _make_certificate(security: Security) -> None:
    hosts = dict.fromkeys(("localhost", "127.0.0.1", socket.gethostname(), *security.hostnames))
    names = [x509.UniformResourceIdentifier(SIMULATOR_URI), *map(_host_name, hosts)]
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    key = cert_gen.generate_private_key()
    certificate = cert_gen.generate_self_signed_app_certificate(key, "plantgate simulator", {}, names, uses, days=3650)
    descriptor = os.open(security.folder / KEY_FILE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        file.write(cert_gen.dump_private_key_as_pem(key))
    # Another process may be waiting for this file, and must never find half of it.
    unfinished = security.folder / f"{CERTIFICATE_FILE}.new"
    unfinished.write_bytes(certificate.public_bytes(Encoding.DER))
    unfinished.replace(security.folder / CERTIFICATE_FILE)


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
