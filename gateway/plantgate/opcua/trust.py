"""Which servers are who they say they are.

A certificate is trusted for one address only, so that two controllers with the same program cannot be mixed up:
either a person pinned it for that address, or a trusted authority issued it for that host.
"""

import os
import re
import shlex
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import verification

from plantgate.opcua.credentials import PEM_MARK, parse_certificates, parse_file
from plantgate.opcua.identity import alternative_names
from plantgate.opcua.state_files import save
from plantgate.runtime.ports import LinkError
from plantgate.text import printable
from plantgate_common.problems import BadValueError

Authority = x509.Certificate | x509.CertificateRevocationList

_PEM_BLOCK = re.compile(rb"-----BEGIN (?:CERTIFICATE|X509 CRL)-----[^-]*-----END [A-Z0-9 ]+-----")


def fingerprint(item: Authority) -> str:
    return item.fingerprint(hashes.SHA256()).hex()


def thumbprint(certificate: x509.Certificate) -> str:
    """SHA-1, which is what controllers' own tools show."""
    return certificate.fingerprint(hashes.SHA1()).hex()


def command_line(*words: str | Path) -> str:
    """A plantgate command that can be pasted into this machine's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["plantgate", *map(str, words)])


class TrustList:
    """Read at every check, so that a running gateway picks up a change at its next attempt."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._servers = state_dir / "certificates" / "servers"
        self._authorities = state_dir / "certificates" / "authorities"

    def pinned(self, endpoint: str) -> x509.Certificate | None:
        path = self.pin_path(endpoint)
        return parse_file(path, parse_certificates)[0] if path.exists() else None

    def pin(self, endpoint: str, certificate: x509.Certificate) -> None:
        save(self.pin_path(endpoint), certificate.public_bytes(Encoding.DER))

    def pin_path(self, endpoint: str) -> Path:
        address = urlsplit(endpoint)
        return self._servers / f"{quote(address.hostname or '', safe='')}_{address.port}.der"

    def authorities(self) -> list[Authority]:
        paths = sorted(self._authorities.glob("[!.]*"))
        return [item for path in paths for item in parse_file(path, parse_authorities)]

    def add_authority(self, item: Authority) -> Path:
        path = self._authorities / f"{fingerprint(item)[:16]}.{'der' if isinstance(item, x509.Certificate) else 'crl'}"
        save(path, item.public_bytes(Encoding.DER))
        return path

    def check(self, endpoint: str, chain: list[x509.Certificate]) -> datetime | None:
        """Raise `LinkError` unless this is the server that belongs at `endpoint`.

        If that rests on revocation lists, return when the first of them expires.
        """
        certificate, pinned, authorities = chain[0], self.pinned(endpoint), self.authorities()
        check_dates(certificate, "the server's certificate", "Renew it on the server, or set this machine's clock.")
        issued = _path_to_authority(chain, authorities)
        if any(_revoked(link, authorities) for link in issued or chain):
            raise LinkError("the server's certificate has been revoked", "Have a new one issued for the server.")
        host = urlsplit(endpoint).hostname or ""
        if certificate == pinned:
            return None
        if issued and host in _hosts(certificate):
            if (due := _lists_due(issued, authorities)) and due < datetime.now(UTC):
                cause = f"the revocation list for the server's certificate expired on {due:%Y-%m-%d}"
                raise LinkError(cause, "Add the authority's current one with `plantgate cert trust-ca`.")
            return due
        if issued:
            cause = f"is from a trusted authority, but was not issued for {host}"
        else:
            cause = "has CHANGED since it was trusted" if pinned else "is not trusted yet"
        found = fingerprint(certificate)
        command = command_line("cert", "trust", endpoint, "--state-dir", self._state_dir, "--fingerprint", found)
        raise LinkError(
            f"the server's certificate {cause} (SHA-256 fingerprint {found}, SHA-1 {thumbprint(certificate)})",
            f"If the server's own tools show the same, run: {command}",
        )


def check_application_uri(certificate: x509.Certificate, claimed: str | None) -> None:
    """Part 4, 6.1.3. One host can run several servers, and an authority's word for the host covers them all."""
    named = alternative_names(certificate).get_values_for_type(x509.UniformResourceIdentifier)
    if named and unquote(claimed or "") not in map(unquote, named):
        cause = printable(f"the server calls itself {claimed or 'nothing'}, but its certificate is for {named[0]}")
        raise LinkError(cause, "Make a new certificate on the server, as is needed after its host is renamed.")


def check_dates(certificate: x509.Certificate, what: str, remedy: str) -> None:
    start, end, now = certificate.not_valid_before_utc, certificate.not_valid_after_utc, datetime.now(UTC)
    if now > end:
        raise LinkError(f"{what} expired on {end:%Y-%m-%d}", remedy)
    if now < start:
        raise LinkError(f"{what} is not valid until {start:%Y-%m-%d %H:%M} UTC", remedy)


def parse_authorities(content: bytes) -> list[Authority]:
    """Revocation lists and certificates of authorities. One PEM file may hold several of each."""
    return [item for block in _PEM_BLOCK.findall(content) or [content] for item in _parse_block(block)]


def _parse_block(content: bytes) -> list[Authority]:
    try:
        return [x509.load_pem_x509_crl(content) if PEM_MARK in content else x509.load_der_x509_crl(content)]
    except ValueError:
        certificates = parse_certificates(content)
    for certificate in certificates:
        if not any(isinstance(e.value, x509.BasicConstraints) and e.value.ca for e in certificate.extensions):
            raise BadValueError("is not the certificate of an authority", "Trust a server with `plantgate cert trust`.")
    return list(certificates)


def _path_to_authority(chain: list[x509.Certificate], authorities: list[Authority]) -> list[x509.Certificate]:
    anchors = [item for item in authorities if isinstance(item, x509.Certificate)]
    if not anchors:
        return []
    # The web's rules for extensions do not fit OPC UA certificates. Signatures, dates and CA flags are still checked.
    anything = verification.ExtensionPolicy.permit_all()
    an_authority = anything.require_present(x509.BasicConstraints, verification.Criticality.AGNOSTIC, None)
    builder = verification.PolicyBuilder().extension_policies(ca_policy=an_authority, ee_policy=anything)
    try:
        return builder.store(verification.Store(anchors)).build_client_verifier().verify(chain[0], chain[1:]).chain
    except verification.VerificationError:
        return []


def _revoked(certificate: x509.Certificate, authorities: list[Authority]) -> bool:
    return any(
        isinstance(item, x509.CertificateRevocationList)
        and item.issuer == certificate.issuer
        and item.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None
        for item in authorities
    )


def _lists_due(path: list[x509.Certificate], authorities: list[Authority]) -> datetime | None:
    """Only each issuer's latest list counts. An issuer that has none revokes nothing."""
    lists = [item for item in authorities if isinstance(item, x509.CertificateRevocationList)]
    latest = {item.issuer: item.next_update_utc for item in sorted(lists, key=lambda item: item.last_update_utc)}
    return min(filter(None, (latest.get(certificate.issuer) for certificate in path)), default=None)


def _hosts(certificate: x509.Certificate) -> set[str]:
    names = alternative_names(certificate)
    hosts = [*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress)]
    return {str(host).lower() for host in hosts}
