"""Tokens for programs and users for the console. A running gateway sees each change at once."""

import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from plantgate.cli.arguments import SiteFile

if TYPE_CHECKING:
    from plantgate.storage.accounts.store import Account, AccountStore

tokens = typer.Typer(no_args_is_help=True, help="Tokens for the REST API.")
users = typer.Typer(no_args_is_help=True, help="Users of the console.")
commands = typer.Typer()
commands.add_typer(tokens, name="token")
commands.add_typer(users, name="user")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The journal records commands under this name.")]
Existing = Annotated[str, typer.Argument(metavar="NAME", help="As `list` shows it.")]
RoleOption = Annotated[
    Literal["viewer", "operator", "engineer"],
    typer.Option(case_sensitive=False, help="Viewers read, operators run loops, engineers also change policies."),
]


@tokens.command("add")
def add_token(site: SiteFile, name: Name, role: RoleOption) -> None:
    """Make a token and print it. Only its hash is kept, so it cannot be shown again."""
    print(_store(site).add_token(name, role))


@tokens.command("list")
def list_tokens(site: SiteFile) -> None:
    """Show each token's name and role."""
    _show(_store(site).read().tokens, "tokens")


@tokens.command("revoke")
def revoke_token(site: SiteFile, name: Existing) -> None:
    """End a token."""
    _store(site).revoke_token(name)
    print(f"Revoked the token {name}.")


@users.command("add")
def add_user(site: SiteFile, name: Name, role: RoleOption) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    _store(site).add_user(name, role, _password())
    print(f"Added {name} as {role}.")


@users.command("list")
def list_users(site: SiteFile) -> None:
    """Show each user's name and role."""
    _show(_store(site).read().users, "users")


@users.command("passwd")
def change_password(site: SiteFile, name: Existing) -> None:
    """Set a user's password, and log them out everywhere."""
    _store(site).set_password(name, _password())
    print(f"Changed the password of {name}.")


@users.command("remove")
def remove_user(site: SiteFile, name: Existing) -> None:
    """Remove a user, and log them out everywhere."""
    _store(site).remove_user(name)
    print(f"Removed {name}.")


def _store(site: Path) -> "AccountStore":
    from plantgate.service.state_folder import state_dir_of
    from plantgate.storage.accounts.store import AccountStore

    return AccountStore(state_dir_of(site))


def _password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n").removeprefix("\ufeff")


def _show(accounts: Iterable["Account"], kind: str) -> None:
    listed = sorted(accounts, key=lambda account: account.name.casefold())
    width = max((len(account.name) for account in listed), default=0)
    for account in listed:
        added = datetime.fromtimestamp(account.added_at, UTC)
        print(f"{account.name:{width}}  {account.role:8}  added {added:%Y-%m-%d %H:%M} UTC")
    if not listed:
        print(f"There are no {kind} yet.", file=sys.stderr)
