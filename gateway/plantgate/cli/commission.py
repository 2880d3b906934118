"""First contact with a server: `browse`, `cert` and `untie`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from plantgate.cli.asking import confirm, has_terminal
from plantgate_policies.problems import Problem, ProblemError, read_toml, validation_problems

if TYPE_CHECKING:
    from plantgate.opcua.credentials import Login
    from plantgate.opcua.visits import Visit

commands = typer.Typer()
cert = typer.Typer(no_args_is_help=True, help="This gateway's certificate, and the servers that it trusts.")
commands.add_typer(cert, name="cert")

_TARGET = "An address such as opc.tcp://plc:4840, or a site file."
Target = Annotated[str, typer.Argument(metavar="ENDPOINT|SITE", help=_TARGET)]
Site = Annotated[Path | None, typer.Argument(metavar="[SITE]", help="The site file, if there is one yet.")]
PlantName = Annotated[str | None, typer.Option("--plant", help="Which of the site file's plants, if it has several.")]
StateDir = Annotated[
    Path | None, typer.Option(help="With no site file: the state folder, for certificates. Left out: ./state.")
]


@commands.command()
def browse(
    target: Target,
    find: Annotated[str, typer.Option("--find", "--search", help="Only nodes with this text in path or id.")] = "",
    start: Annotated[str | None, typer.Option("--from", help="The id of the node to start from.")] = None,
    max_nodes: Annotated[int, typer.Option(min=1, max=1_000_000, help="Stop after this many nodes.")] = 10_000,
    security: Annotated[str | None, typer.Option(help="A policy, or none. Left out: the strongest.")] = None,
    user: Annotated[str | None, typer.Option(help="With no other source, the password is asked for.")] = None,
    password_env: Annotated[str | None, typer.Option(help="The variable that holds the password.")] = None,
    password_file: Annotated[str | None, typer.Option(help="The file that holds the password.")] = None,
    user_certificate: Annotated[str | None, typer.Option(help="Log in with this certificate.")] = None,
    user_key: Annotated[str | None, typer.Option(help="The key of the user certificate.")] = None,
    timeout_s: Annotated[float | None, typer.Option(help="For each request. Left out: 2.")] = None,
    plant: PlantName = None,
    state_dir: StateDir = None,
) -> None:
    """Show a server's endpoints and tags, with lines to paste into a site file. Writes nothing to it."""
    import asyncio
    from dataclasses import replace

    from plantgate.core.nodes import parse_node
    from plantgate.opcua import listing
    from plantgate.opcua.credentials import Login
    from plantgate.opcua.trust import TrustList
    from plantgate.opcua.visits import can_do_without, can_encrypt

    logins = {"user": user, "user_certificate": user_certificate, "user_key": user_key}
    passwords = {"password_env": password_env, "password_file": password_file}
    visit = _visit(target, plant, state_dir, security=security, timeout_s=timeout_s, **logins, **passwords)
    try:
        top = parse_node(start, visit.spec.namespace) if start else None
    except ValueError as error:
        _refuse("--from", *str(error).split(". ", 1))
    login = _login(visit, target)

    offers = asyncio.run(visit.offers())
    print(*listing.endpoint_lines(offers), "", sep="\n", flush=True)
    if _is_address(target) and not security and can_do_without(offers):
        known = TrustList(visit.state_dir).pinned(visit.spec.endpoint)
        if can_encrypt(offers) or known or login != Login():
            print("To look without security instead, add --security none.\n", flush=True)
        else:  # there is no secret to lose, nothing to write, and no secure way to fall from
            print("This server offers no security, so what follows is neither signed nor encrypted.\n")
            visit = replace(visit, spec=visit.spec.model_copy(update={"security": "none"}))

    tree = asyncio.run(visit.browse(login, top, find, max_nodes))
    print(*listing.tree_lines(tree), sep="\n")
    if find and not tree.top.children:
        print(f"\nNothing below it matches {find!r}.")
    if tree.unlisted:
        print(f"\nThe server would not list the children of {tree.unlisted} node(s).")
    if not tree.complete:
        print("\nThere is more, which was not searched. Start lower down with --from, or raise --max-nodes.")
    if _is_address(target):
        print(f"\n{listing.plant_table(visit.spec)}")


@commands.command()
def untie(
    site: Annotated[Path, typer.Argument(metavar="SITE", help="The site file.")],
    plant: Annotated[str | None, typer.Argument(metavar="[PLANT]", help="Which plant, if it has several.")] = None,
) -> None:
    """Forget which namespaces a plant's bare ns= indexes meant. The next connect takes them as they then stand."""
    from plantgate.opcua.ties import ties_path
    from plantgate.storage.state_dir import exclusive

    state_dir = _state_dir(site, None)
    name, _ = _plant_table(site, plant)
    with exclusive(state_dir):
        path = ties_path(state_dir, name)
        if not path.exists():
            print(f"Plant {name} has no ties.")
            return
        path.replace(path.with_suffix(".forgotten"))
    print(f"Forgot the ties of plant {name}. Check each ns= index with `plantgate browse` before you run it.")


@cert.command()
def make(
    site: Site = None,
    renew: Annotated[bool, typer.Option("--renew", help="Replace it. Every server must trust the new one.")] = False,
    state_dir: StateDir = None,
) -> None:
    """Make this gateway's certificate, unless it has one, and show it."""
    _show_own(_state_dir(site, state_dir), renew=renew)


@cert.command()
def show(
    target: Annotated[str | None, typer.Argument(metavar="[ENDPOINT|SITE]", help=_TARGET)] = None,
    plant: PlantName = None,
    state_dir: StateDir = None,
) -> None:
    """Show this gateway's certificate, the trusted authorities, and a server's certificate."""
    import asyncio

    from cryptography import x509

    from plantgate.opcua import listing
    from plantgate.opcua.text import printable
    from plantgate.opcua.trust import TrustList

    visit = _visit(target, plant, state_dir) if target else None
    folder = visit.state_dir if visit else _state_dir(None, state_dir)
    _show_own(folder)
    for item in TrustList(folder).authorities():
        if isinstance(item, x509.Certificate):
            print("\nA trusted authority:", *listing.certificate_lines(item), sep="\n")
        else:
            print(f"\nRevoked: {len(item)} certificate(s), by {printable(item.issuer.rfc4514_string())}")
    if visit:
        sys.stdout.flush()
        chain = asyncio.run(visit.certificates())
        print(f"\nThe server at {visit.spec.endpoint}:", *listing.certificate_lines(chain[0]), sep="\n")
        distrust = visit.distrust(chain)
        print(f"Not trusted: {distrust}" if distrust else "Trusted.")


@cert.command()
def trust(
    target: Target,
    fingerprint: Annotated[
        str | None, typer.Option(help="SHA-256 or SHA-1, as the server's own tools show it. Left out: you are asked.")
    ] = None,
    plant: PlantName = None,
    state_dir: StateDir = None,
) -> None:
    """Trust the certificate that a server shows now, for that address only, in place of any earlier one."""
    import asyncio

    from plantgate.opcua import listing
    from plantgate.opcua import trust as trusting

    visit = _visit(target, plant, state_dir)
    endpoint, trusted = visit.spec.endpoint, trusting.TrustList(visit.state_dir)
    chain = asyncio.run(visit.certificates())
    print(f"The server at {endpoint}:", *listing.certificate_lines(chain[0]), sep="\n", flush=True)
    if trusted.pin_path(endpoint).exists() and visit.distrust(chain):
        print("It is not the certificate that was trusted for this address, or is no longer valid.", flush=True)
    if fingerprint is None:
        remedy = "Give the fingerprint that the server's own tools show, with --fingerprint."
        confirm("Do the server's own tools show the same fingerprint?", remedy)
    elif re.sub(r"[\s:-]", "", fingerprint).lower() not in (
        trusting.fingerprint(chain[0]),
        trusting.thumbprint(chain[0]),
    ):
        _refuse("--fingerprint", "is not that of the certificate above, so nothing was trusted", "Check the address.")
    trusted.pin(endpoint, chain[0])
    if distrust := visit.distrust(chain):
        _refuse("", f"It is on the trust list, but {distrust.cause}", distrust.remedy)
    print(f"Trusted for {endpoint}.")


@cert.command()
def distrust(target: Target, plant: PlantName = None, state_dir: StateDir = None) -> None:
    """Forget the certificate that was trusted for an address. It counts from the next connect."""
    from plantgate.opcua.trust import TrustList

    visit = _visit(target, plant, state_dir)
    path = TrustList(visit.state_dir).pin_path(visit.spec.endpoint)
    if not path.exists():
        _refuse("", f"no certificate is trusted for {visit.spec.endpoint}", "Check the address and the state folder.")
    path.unlink()
    print(f"Forgot the certificate of {visit.spec.endpoint}.")


@cert.command("trust-ca")
def trust_ca(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An authority's certificate or revocation list.")],
    site: Site = None,
    state_dir: StateDir = None,
) -> None:
    """Trust each server that an authority has issued a certificate for, at the hosts which that names."""
    from plantgate.opcua.credentials import read_file
    from plantgate.opcua.trust import TrustList, fingerprint, parse_authorities

    trusted = TrustList(_state_dir(site, state_dir))
    for item in read_file(file, parse_authorities):
        print(f"Added {trusted.add_authority(item)} (SHA-256 {fingerprint(item)}).")


def _show_own(state_dir: Path, *, renew: bool = False) -> None:
    from plantgate.opcua.identity import certificate_path, load_identity
    from plantgate.opcua.listing import certificate_lines

    certificate = load_identity(state_dir, renew=renew).certificate
    heading = f"This gateway, for servers to trust: {certificate_path(state_dir)}"
    print(heading, *certificate_lines(certificate), sep="\n")


def _is_address(target: str) -> bool:
    return "://" in target or not (target.lower().endswith(".toml") or Path(target).is_file())


def _state_dir(site: Path | None, given: Path | None) -> Path:
    if site is None:
        from plantgate.core.site import ServiceSpec

        return given or Path(ServiceSpec().state_dir)
    if given:
        _refuse("--state-dir", "is not needed with a site file, which names its own", "Leave it out.")
    from plantgate.service.loading import state_dir_of

    return state_dir_of(site)


def _plant_table(site: Path, name: str | None) -> tuple[str, dict[str, Any]]:
    """Only this table is read, so that a site file serves while its loops are still being written."""
    tables = read_toml(site).get("plants")
    plants = (
        {key: table for key, table in tables.items() if isinstance(table, dict)} if isinstance(tables, dict) else {}
    )
    name = name or (next(iter(plants)) if len(plants) == 1 else None)
    if name is None or name not in plants:
        cause = f"has no plant {name!r}" if name else f"has {len(plants)} plants"
        raise ProblemError(Problem(str(site), "", cause, f"Name one of them: {', '.join(plants)}."))
    return name, plants[name]


def _visit(target: str, plant: str | None, state_dir: Path | None, **flags: str | float | None) -> "Visit":
    from pydantic import ValidationError

    from plantgate.core.site import PlantSpec
    from plantgate.opcua.visits import Visit

    table: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    site, place = None, ""
    if _is_address(target):
        table["endpoint"] = target
    elif table:
        _refuse(_flag(next(iter(table))), "is not needed with a site file", "Set it there, or give the address.")
    else:
        site = Path(target)
        name, table = _plant_table(site, plant)
        place = f"plants.{name}."
    try:
        return Visit(PlantSpec.model_validate({"heartbeat": "none"} | table), _state_dir(site, state_dir))
    except ValidationError as error:
        found = validation_problems(Path(), error, PlantSpec.model_fields)
        problems = [Problem(str(site or ""), place + p.key if site else _flag(p.key), p.cause, p.remedy) for p in found]
        raise ProblemError(*problems) from None


def _login(visit: "Visit", target: str) -> "Login":
    from plantgate.core.site_rules import plant_breaches
    from plantgate.opcua.credentials import Login, load_login

    spec = visit.spec
    if spec.user and not (spec.password_env or spec.password_file or spec.user_certificate):
        if has_terminal():
            return Login(spec.user, typer.prompt(f"Password of {spec.user}", hide_input=True, err=True))
        if _is_address(target):
            _refuse("--user", "has no password, and no terminal to ask on", "Give --password-env or --password-file.")
    try:
        if breaches := [Problem("", *breach) for breach in plant_breaches("", spec)]:
            raise ProblemError(*breaches)
        return load_login("", spec, Path("here" if _is_address(target) else target))
    except ProblemError as error:
        keys = [problem.key.rpartition(".")[2] for problem in error.problems]
        file, keys = ("", list(map(_flag, keys))) if _is_address(target) else (target, keys)
        problems = [Problem(file, key, p.cause, p.remedy) for key, p in zip(keys, error.problems, strict=True)]
        raise ProblemError(*problems) from None


def _flag(key: str) -> str:
    return "ENDPOINT" if key == "endpoint" else f"--{key.replace('_', '-')}" if key else "the login"


def _refuse(key: str, cause: str, remedy: str) -> NoReturn:
    raise ProblemError(Problem("", key, cause, remedy))
