"""Who is calling, and whether their role allows it. Everything here is answered from memory."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from plantgate.web.context import Here
from plantgate.web.ports import Account

ROLES = ("viewer", "operator", "engineer")

_bearer = HTTPBearer(auto_error=False, scheme_name="token", description="From `plantgate token add`.")


async def _caller(here: Here, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> Account:
    await here.accounts.refresh()
    if not (account := bearer and here.accounts.token(bearer.credentials)):
        why = "That token is unknown or revoked." if bearer else "Log in, or send `Authorization: Bearer TOKEN`."
        raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})
    return account


def _at_least(role: str) -> Callable[[Account], Awaitable[Account]]:
    async def allowed(account: Annotated[Account, Depends(_caller)]) -> Account:
        if ROLES.index(account.role) < ROLES.index(role):
            raise HTTPException(403, f"This needs the {role} role, and {account.name} has the {account.role} role.")
        return account

    return allowed


Viewer = Annotated[Account, Depends(_caller)]
Operator = Annotated[Account, Depends(_at_least("operator"))]
Engineer = Annotated[Account, Depends(_at_least("engineer"))]
