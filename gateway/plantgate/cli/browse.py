"""Find a server's tags with `browse`, and forget their namespaces with `untie`."""

from typing import TYPE_CHECKING, Annotated

import typer

from plantgate.cli.arguments import SiteFile
from plantgate.cli.server_arguments import (
    PlantName,
    StateDir,
    Target,
    choose_state_dir,
    each_server,
    is_address,
    login_for,
    plan_visit,
    plant_table,
    refuse,
)
from plantgate_common.problems import BadValueError

if TYPE_CHECKING:
    from plantgate.config.nodes import Node
    from plantgate.opcua.credentials import Credentials
    from plantgate.opcua.survey import Visit

commands = typer.Typer()


@commands.command()
def browse(
    target: Target,
    find: Annotated[str, typer.Option(help="Only nodes with this text in path or id.")] = "",
    start: Annotated[str | None, typer.Option("--from", help="The id of the node to start from.")] = None,
    max_nodes: Annotated[int, typer.Option(min=1, max=1_000_000, help="Stop after this many nodes.")] = 10_000,
    security: Annotated[str | None, typer.Option(help="A security policy, or none. Left out: the strongest.")] = None,
    user: Annotated[str | None, typer.Option(help="With no other source, the password is asked for.")] = None,
    password_env: Annotated[str | None, typer.Option(help="The variable that holds the password.")] = None,
    password_file: Annotated[str | None, typer.Option(help="The file that holds the password.")] = None,
    user_certificate: Annotated[str | None, typer.Option(help="Log in with this certificate.")] = None,
    user_key: Annotated[str | None, typer.Option(help="The key of the user certificate.")] = None,
    timeout_s: Annotated[float | None, typer.Option(help="For each request. Left out: 2.")] = None,
    plant: PlantName = None,
    state_dir: StateDir = None,
) -> None:
    """Show a server's endpoints and tags. Gives lines to paste into a site file, and writes nothing to the server."""
    from plantgate.config.nodes import parse_node

    logins = {"user": user, "user_certificate": user_certificate, "user_key": user_key}
    passwords = {"password_env": password_env, "password_file": password_file}
    visit = plan_visit(target, plant, state_dir, security=security, timeout_s=timeout_s, **logins, **passwords)
    try:
        top = parse_node(start, visit.spec.namespace) if start else None
    except BadValueError as error:
        refuse("--from", error.cause, error.remedy)
    login = login_for(visit, target)

    def show(server: "Visit") -> None:
        if visit.spec.standby_endpoints:
            print(f"\nThe server at {server.spec.endpoint}:", flush=True)
        _show_server(server, login, top, find, max_nodes, by_address=is_address(target), security=security)

    each_server(visit, show)


def _show_server(
    visit: "Visit",
    login: "Credentials",
    top: "Node | None",
    find: str,
    max_nodes: int,
    *,
    by_address: bool,
    security: str | None,
) -> None:
    import asyncio
    from dataclasses import replace

    from plantgate.opcua import listing
    from plantgate.opcua.credentials import Credentials
    from plantgate.opcua.survey import can_do_without, can_encrypt
    from plantgate.opcua.trust import TrustList

    offers = asyncio.run(visit.offers())
    print(*listing.endpoint_lines(offers), "", sep="\n", flush=True)
    if by_address and not security and can_do_without(offers):
        known = TrustList(visit.state_dir).pinned(visit.spec.endpoint)
        if can_encrypt(offers) or known or login != Credentials():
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
    if by_address:
        print(f"\n{listing.plant_table(visit.spec)}")


@commands.command()
def untie(
    site: SiteFile,
    plant: Annotated[str | None, typer.Argument(metavar="[PLANT]", help="Which plant, if it has several.")] = None,
) -> None:
    """Forget which namespaces a plant's bare ns= indexes meant. The next connect takes them as they then stand."""
    from plantgate.opcua.namespace_pins import ties_path
    from plantgate.storage.state_dir import exclusive

    state_dir = choose_state_dir(site, None)
    name, _ = plant_table(site, plant)
    with exclusive(state_dir):
        path = ties_path(state_dir, name)
        if not path.exists():
            print(f"Plant {name} has no ties.")
            return
        path.replace(path.with_suffix(".forgotten"))
    print(f"Forgot the ties of plant {name}. Check each ns= index with `plantgate browse` before you run it.")
