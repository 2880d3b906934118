"""`plantgate cert`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plantgate.cli.prompts import confirm
from plantgate.cli.server_arguments import (
    TARGET_HELP,
    PlantName,
    StateDir,
    Target,
    choose_state_dir,
    each_server,
    plan_visit,
    refuse,
)
from plantgate.private_files import sync_folder

if TYPE_CHECKING:
    from plantgate.opcua.survey import Visit

commands = typer.Typer()
cert = typer.Typer(no_args_is_help=True, help="This gateway's certificate, and the servers that it trusts.")
commands.add_typer(cert, name="cert")

Site = Annotated[Path | None, typer.Argument(metavar="[SITE]", help="The site file, if there is one yet.")]


@cert.command()
def make(
    site: Site = None,
    renew: Annotated[bool, typer.Option("--renew", help="Replace it. Every server must trust the new one.")] = False,
    state_dir: StateDir = None,
) -> None:
    """Make this gateway's certificate, unless it has one, and show it."""
    _show_own(choose_state_dir(site, state_dir), renew=renew)


@cert.command()
def show(
    target: Annotated[str | None, typer.Argument(metavar="[ENDPOINT|SITE]", help=TARGET_HELP)] = None,
    plant: PlantName = None,
    state_dir: StateDir = None,
) -> None:
    """Show certificates. They are this gateway's, the trusted authorities', and a server's."""
    from cryptography import x509

    from plantgate.opcua import listing
    from plantgate.opcua.trust import TrustList
    from plantgate.text import printable

    visit = plan_visit(target, plant, state_dir) if target else None
    folder = visit.state_dir if visit else choose_state_dir(None, state_dir)
    _show_own(folder)
    for item in TrustList(folder).authorities():
        if isinstance(item, x509.Certificate):
            print("\nA trusted authority:", *listing.certificate_lines(item), sep="\n")
        else:
            print(f"\nRevoked: {len(item)} certificate(s), by {printable(item.issuer.rfc4514_string())}")
    if visit:
        each_server(visit, _show_server)


def _show_server(visit: "Visit") -> None:
    import asyncio

    from plantgate.opcua import listing

    sys.stdout.flush()
    chain = asyncio.run(visit.certificates())
    print(f"\nThe server at {visit.spec.endpoint}:", *listing.certificate_lines(chain[0]), sep="\n")
    distrust = visit.distrust(chain)
    print(f"Not trusted: {distrust}" if distrust else "Trusted.")


@cert.command()
def trust(
    target: Target,
    fingerprint: Annotated[
        list[str] | None,
        typer.Option(
            help="SHA-256 or SHA-1, as the server's own tools show it; one for each. Left out: you are asked."
        ),
    ] = None,
    plant: PlantName = None,
    state_dir: StateDir = None,
) -> None:
    """Trust the certificate that a server shows now. It counts for that address only, in place of any earlier one."""
    each_server(plan_visit(target, plant, state_dir), lambda visit: _trust_server(visit, fingerprint))


def _trust_server(visit: "Visit", fingerprints: list[str] | None) -> None:
    import asyncio

    from plantgate.opcua import listing
    from plantgate.opcua import trust as trusting

    endpoint, trusted = visit.spec.endpoint, trusting.TrustList(visit.state_dir)
    chain = asyncio.run(visit.certificates())
    print(f"The server at {endpoint}:", *listing.certificate_lines(chain[0]), sep="\n", flush=True)
    if trusted.pin_path(endpoint).exists() and visit.distrust(chain):
        print("It is not the certificate that was trusted for this address, or is no longer valid.", flush=True)
    if not fingerprints:
        remedy = "Give the fingerprint that the server's own tools show, with --fingerprint."
        confirm("Do the server's own tools show the same fingerprint?", remedy)
    elif {trusting.fingerprint(chain[0]), trusting.thumbprint(chain[0])}.isdisjoint(
        re.sub(r"[\s:-]", "", given).lower() for given in fingerprints
    ):
        refuse("--fingerprint", "is not that of the certificate above, so nothing was trusted", "Check the address.")
    trusted.pin(endpoint, chain[0])
    if distrust := visit.distrust(chain):
        refuse("", f"It is on the trust list, but {distrust.cause}", distrust.remedy)
    print(f"Trusted for {endpoint}.")


@cert.command()
def distrust(target: Target, plant: PlantName = None, state_dir: StateDir = None) -> None:
    """Forget the certificate that was trusted for an address. It counts from the next connect."""
    each_server(plan_visit(target, plant, state_dir), _distrust_server)


def _distrust_server(visit: "Visit") -> None:
    from plantgate.opcua.trust import TrustList

    path = TrustList(visit.state_dir).pin_path(visit.spec.endpoint)
    if not path.exists():
        refuse("", f"no certificate is trusted for {visit.spec.endpoint}", "Check the address and the state folder.")
    path.unlink()
    sync_folder(path.parent)
    print(f"Forgot the certificate of {visit.spec.endpoint}.")


@cert.command("trust-ca")
def trust_ca(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An authority's certificate or revocation list.")],
    site: Site = None,
    state_dir: StateDir = None,
) -> None:
    """Trust a certificate authority. Each certificate that it issued then counts at the hosts which it names."""
    from plantgate.opcua.credentials import parse_file
    from plantgate.opcua.trust import TrustList, fingerprint, parse_authorities

    trusted = TrustList(choose_state_dir(site, state_dir))
    for item in parse_file(file, parse_authorities):
        print(f"Added {trusted.add_authority(item)} (SHA-256 {fingerprint(item)}).")


def _show_own(state_dir: Path, *, renew: bool = False) -> None:
    from plantgate.opcua.identity import certificate_path, load_identity
    from plantgate.opcua.listing import certificate_lines

    certificate = load_identity(state_dir, renew=renew).certificate
    heading = f"This gateway, for servers to trust: {certificate_path(state_dir)}"
    print(heading, *certificate_lines(certificate), sep="\n")
