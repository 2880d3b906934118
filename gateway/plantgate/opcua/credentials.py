"""Who the gateway logs in as. Secrets are read afresh at every connect, so they can be changed while it runs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from plantgate.config.site import PlantSpec
from plantgate_common.files import read_file
from plantgate_common.problems import BadValueError, Problem, ProblemError

MAX_FILE_BYTES = 4_000_000
PEM_MARK = b"-----BEGIN "
NOT_STRICT_DER = "is not encoded in strict DER: it spells out a default, such as critical = FALSE"

T = TypeVar("T")


@dataclass(frozen=True)
class Credentials:
    """A user name, a user certificate, or neither for an anonymous login."""

    user: str | None = None
    password: str | None = field(default=None, repr=False)
    certificate: x509.Certificate | None = None
    key: RSAPrivateKey | None = field(default=None, repr=False)
    issuers: tuple[x509.Certificate, ...] = ()  # of the certificate, as far as its file lists them


def credential_problems(name: str, spec: PlantSpec, site_file: Path) -> list[Problem]:
    try:
        load_login(name, spec, site_file)
    except ProblemError as error:
        return list(error.problems)
    return []


def load_login(name: str, spec: PlantSpec, site_file: Path) -> Credentials:
    problems: list[Problem] = []

    def report(key: str, cause: str, remedy: str) -> None:
        problems.append(Problem(str(site_file), f"plants.{name}.{key}", cause, remedy))

    def load(key: str, parse: Callable[[bytes], T]) -> T | None:
        path = getattr(spec, key)
        try:
            return parse_file(site_file.parent / path, parse) if path else None
        except ProblemError as error:
            (problem,) = error.problems
            report(key, f"{path} {problem.cause}", problem.remedy)
            return None

    password = load("password_file", parse_password)
    if spec.password_env and not (password := os.environ.get(spec.password_env)):
        # The name is not repeated, since people put the password itself here by mistake.
        report("password_env", "the environment variable named here is not set", "Set it to the user's password.")
    certificate, key = load("user_certificate", parse_certificates), load("user_key", parse_key)
    if certificate and key and certificate[0].public_key() != key.public_key():
        report("user_key", "is not the key of user_certificate", "Give the key that the certificate was made for.")
    if problems:
        raise ProblemError(*problems)
    return Credentials(
        spec.user, password, certificate[0] if certificate else None, key, tuple((certificate or ())[1:])
    )


def parse_file(path: Path, parse: Callable[[bytes], T]) -> T:
    """`parse` raises `BadValueError`, and never quotes the content."""
    try:
        return parse(read_file(path, MAX_FILE_BYTES))
    except BadValueError as error:
        raise ProblemError(error.at(path)) from None


def parse_password(content: bytes) -> str:
    try:
        lines = [line for line in content.decode("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise BadValueError("is not UTF-8 text", "Save it as UTF-8.") from None
    if len(lines) != 1:
        raise BadValueError("does not hold one line", "Put the password in it, and nothing else.")
    return lines[0]


def parse_certificates(content: bytes) -> list[x509.Certificate]:
    """PEM, or DER one after another as OPC UA sends a chain. The subject's own certificate is first."""
    try:
        if PEM_MARK in content:
            return x509.load_pem_x509_certificates(content)
        chain: list[x509.Certificate] = []
        while content or not chain:
            size = 4 + int.from_bytes(content[2:4])  # a SEQUENCE with a two-byte length
            chain.append(x509.load_der_x509_certificate(content[:size]))
            content = content[size:]
        return chain
    except (ValueError, x509.InvalidVersion) as error:
        if "EncodedDefault" in str(error):
            remedy = "Have one made with another tool, such as OpenSSL, and install that."
            raise BadValueError(NOT_STRICT_DER, remedy) from None
        raise BadValueError("is not a certificate", "Export it as DER or PEM.") from None


@lru_cache(maxsize=16)  # checking an RSA key takes longer than all the rest of a reconnection
def parse_key(content: bytes) -> RSAPrivateKey:
    load = serialization.load_pem_private_key if PEM_MARK in content else serialization.load_der_private_key
    try:
        key = load(content, password=None)
    except TypeError:
        raise BadValueError(
            "has a passphrase", "Save it without one, in a file that only its owner can read."
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise BadValueError("is not a private key", "Export it as PEM or DER.") from None
    if not isinstance(key, RSAPrivateKey):
        raise BadValueError("is not an RSA key", "Use RSA with 2048 to 4096 bits.")
    return key
