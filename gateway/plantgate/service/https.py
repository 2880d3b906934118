"""The certificate with which the gateway serves HTTPS."""

import math
import ssl
from typing import NamedTuple

from cryptography import x509

from plantgate.runtime.gateway import LoadedSite
from plantgate_common.problems import Problem, ProblemError


class Https(NamedTuple):
    tls: ssl.SSLContext
    pem: bytes

    @property
    def expires_at(self) -> float:
        try:
            return x509.load_pem_x509_certificate(self.pem).not_valid_after_utc.timestamp()
        except ValueError:  # OpenSSL reads more than this parser, and a metric must not stop a start
            return math.nan


def load_https(loaded: LoadedSite) -> Https | None:
    service = loaded.site.service
    if not (service.tls_certificate and service.tls_key):
        return None
    certificate, key = (loaded.path.parent / name for name in (service.tls_certificate, service.tls_key))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        tls.load_cert_chain(certificate, key, password="")
        return Https(tls, certificate.read_bytes())
    except OSError as error:
        why = "they are not a matching pair" if isinstance(error, ssl.SSLError) else str(error.strerror).lower()
        cause = f"cannot use {service.tls_certificate} with {service.tls_key} ({why})"
        remedy = "Give a PEM certificate and its PEM key, with no passphrase."
        raise ProblemError(Problem(str(loaded.path), "service.tls_certificate", cause, remedy)) from None
