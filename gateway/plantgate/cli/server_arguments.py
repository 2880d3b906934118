"""From an ENDPOINT|SITE argument and its flags to a server, a login and a state folder."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from plantgate.cli.arguments import site_file
from plantgate.cli.prompts import has_terminal
from plantgate_common.files import read_toml
from plantgate_common.problems import Problem, ProblemError, validation_problems

if TYPE_CHECKING:
    from plantgate.opcua.credentials import Credentials
    from plantgate.opcua.survey import Visit

TARGET_HELP = "An address such as opc.tcp://plc:4840, or a site file."
Target = Annotated[str, typer.Argument(metavar="ENDPOINT|SITE", help=TARGET_HELP)]
PlantName = Annotated[str | None, typer.Option("--plant", help="Which of the site file's plants, if it has several.")]
StateDir = Annotated[
    Path | None, typer.Option(help="With no site file: the state folder, for certificates. Left out: ./state.")
]


def is_address(target: str) -> bool:
    return "://" in target or not (target.lower().endswith(".toml") or Path(target).is_file())


def choose_state_dir(site: Path | None, given: Path | None) -> Path:
    if site is None:
        from plantgate.config.site import ServiceSpec

        return given or Path(ServiceSpec().state_dir)
    if given:
        refuse("--state-dir", "is not needed with a site file, which names its own", "Leave it out.")
    from plantgate.service.state_folder import state_dir_of

    return state_dir_of(site_file(site))


def plant_table(site: Path, name: str | None) -> tuple[str, dict[str, Any]]:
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


def plan_visit(target: str, plant: str | None, state_dir: Path | None, **flags: str | float | None) -> "Visit":
    from pydantic import ValidationError

    from plantgate.config.site import PlantSpec
    from plantgate.opcua.survey import Visit

    table: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    site, place = None, ""
    if is_address(target):
        table["endpoint"] = target
    elif table:
        refuse(_flag(next(iter(table))), "is not needed with a site file", "Set it there, or give the address.")
    else:
        site = Path(target)
        name, table = plant_table(site, plant)
        place = f"plants.{name}."
    try:
        return Visit(PlantSpec.model_validate({"heartbeat": "none"} | table), choose_state_dir(site, state_dir))
    except ValidationError as error:
        found = validation_problems(Path(), error, PlantSpec)
        problems = [Problem(str(site or ""), place + p.key if site else _flag(p.key), p.cause, p.remedy) for p in found]
        raise ProblemError(*problems) from None


def each_server(visit: "Visit", act: Callable[["Visit"], None]) -> None:
    """Act on a plant's endpoint and on each standby. One that fails does not keep the others from their turn."""
    if not visit.spec.standby_endpoints:
        act(visit)
        return
    problems: list[Problem] = []
    for endpoint in visit.spec.endpoints:
        try:
            act(replace(visit, spec=visit.spec.model_copy(update={"endpoint": endpoint, "standby_endpoints": ()})))
        except ProblemError as error:
            problems += [Problem(p.file, p.key or endpoint, p.cause, p.remedy) for p in error.problems]
    if problems:
        raise ProblemError(*problems)


def login_for(visit: "Visit", target: str) -> "Credentials":
    from plantgate.config.rules import plant_breaches
    from plantgate.opcua.credentials import Credentials, load_login

    spec = visit.spec
    if spec.user and not (spec.password_env or spec.password_file or spec.user_certificate):
        if has_terminal():
            return Credentials(spec.user, typer.prompt(f"Password of {spec.user}", hide_input=True, err=True))
        if is_address(target):
            refuse("--user", "has no password, and no terminal to ask on", "Give --password-env or --password-file.")
    try:
        if breaches := [Problem("", *breach) for breach in plant_breaches("", spec)]:
            raise ProblemError(*breaches)
        return load_login("", spec, Path("here" if is_address(target) else target))
    except ProblemError as error:
        keys = [problem.key.rpartition(".")[2] for problem in error.problems]
        file, keys = ("", list(map(_flag, keys))) if is_address(target) else (target, keys)
        problems = [Problem(file, key, p.cause, p.remedy) for key, p in zip(keys, error.problems, strict=True)]
        raise ProblemError(*problems) from None


def _flag(key: str) -> str:
    return "ENDPOINT" if key == "endpoint" else f"--{key.replace('_', '-')}" if key else "the login"


def refuse(key: str, cause: str, remedy: str) -> NoReturn:
    raise ProblemError(Problem("", key, cause, remedy))
