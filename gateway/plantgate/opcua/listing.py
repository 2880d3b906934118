"""Endpoints, tags and certificates as plain lines that can be searched and pasted."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

import tomli_w
from cryptography import x509

from plantgate.config.site import PlantSpec
from plantgate.opcua.browse import Branch, Tree
from plantgate.opcua.endpoints import login_names, mode_name, policy_name
from plantgate.opcua.identity import alternative_names
from plantgate.opcua.survey import Offers, can_encrypt
from plantgate.opcua.trust import fingerprint, thumbprint
from plantgate.opcua.values import WIDTHS
from plantgate.runtime.ports import TEXTS, NodeFacts
from plantgate.text import printable

_WIDEST_COLUMN = 40  # a longer cell pushes only its own row along
_NAMES_SHOWN = 32
_PLANT_KEYS = ("endpoint", "security", "user", "password_env", "password_file", "user_certificate", "user_key")


def endpoint_lines(offers: Offers) -> Iterator[str]:
    rows = [("Security", "Mode", "Logins", "In a site file")]
    for offer in offers:
        policy, mode = policy_name(offer.SecurityPolicyUri), mode_name(offer)
        setting = f'security = "{policy}"' if can_encrypt([offer]) else "(not supported: too weak)"
        rows.append((policy, mode, ", ".join(login_names(offer)), 'security = "none"' if mode == "None" else setting))
    return _columns(list(dict.fromkeys(rows)))


def tree_lines(tree: Tree) -> Iterator[str]:
    rows = [("Name", "Type", "Unit", "Access", "Value", "In a site file")]
    rows += [("  " * depth + branch.name, *_cells(branch)) for depth, branch in tree.top.descend()]
    yield from _columns(rows)
    if notes := list(_naming_notes(branch for _, branch in tree.top.descend())):
        yield from ("", *map(printable, notes))


def plant_table(spec: PlantSpec) -> str:
    given = {key: value for key in _PLANT_KEYS if (value := getattr(spec, key)) not in (None, "best")}
    return tomli_w.dumps({"plants": {"plc": given}}).rstrip()


def certificate_lines(certificate: x509.Certificate) -> Iterator[str]:
    end = certificate.not_valid_after_utc
    days = (end - datetime.now(UTC)).days
    rows = [
        ("  Subject", certificate.subject.rfc4514_string()),
        ("  Issuer", "itself" if certificate.issuer == certificate.subject else certificate.issuer.rfc4514_string()),
        ("  Names", ", ".join(str(name.value) for name in alternative_names(certificate))),
        ("  Valid until", f"{end:%Y-%m-%d} ({f'{days} days left' if days >= 0 else 'EXPIRED'})"),
        ("  SHA-256", fingerprint(certificate)),
        ("  SHA-1", thumbprint(certificate)),
    ]
    return _columns(rows)


def _cells(branch: Branch) -> tuple[str, str, str, str, str]:
    facts = branch.facts
    if facts is None:
        return "", "", "", "", ""
    line = _pasted(branch, facts)
    if facts.cause:
        return "", "", "", facts.cause, line
    access = "/".join(word for word, granted in (("read", facts.readable), ("write", facts.writable)) if granted)
    shape = "" if facts.scalar else f"[{','.join(str(length or '') for length in facts.shape)}]"
    if facts.names:
        listed = [f'{number} "{name}"' for number, name in facts.names]
        line += f"  # {', '.join(listed[:_NAMES_SHOWN])}{', ...' * (len(listed) > _NAMES_SHOWN)}"
    return facts.data_type + shape, facts.unit or "", access or "none", branch.value, line


def _pasted(branch: Branch, facts: NodeFacts, bit: str = "") -> str:
    text = str(branch.node)
    # Ids from TIA Portal are full of double quotes, and read better between single ones.
    literal = '"' in text and "'" not in text and text.isprintable()
    quoted = f"'{text}'" if literal else tomli_w.dumps({"id": text}).removeprefix("id = ").rstrip()
    part = ("" if facts.scalar or len(facts.shape) > 1 else ", index = 0") + bit
    return f"node = {{ id = {quoted}{part} }}" if part else f"node = {quoted}"


def _naming_notes(branches: Iterable[Branch]) -> Iterator[str]:
    """For the kinds of tag that the listing holds."""
    found = [(branch, branch.facts) for branch in branches if branch.facts and len(branch.facts.shape) < 2]
    if any(not facts.scalar for _, facts in found):
        yield "An array's elements are named one at a time, by an index that starts at 0."
    for branch, facts in [(b, facts) for b, facts in found if facts.data_type in WIDTHS and not facts.names][:1]:
        yield f"An integer's bits, from 0 for the lowest, are named like this: {_pasted(branch, facts, ', bit = 0')}"
    if any(facts.names or facts.data_type in TEXTS for _, facts in found):
        yield 'A text, or the name of an enumeration\'s number, is tested like this: equals = "AUTO"'


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
