"""Who is calling, and whether their role allows it. Everything here is answered from memory."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from plantgate.web.context import Context, Here

ROLES = ("viewer", "operator", "engineer")
CSRF_HEADER = "X-CSRF-Token"
KNOWN_CALLER = "plantgate.known_caller"  # set in the scope of a request with a good token or cookie

_bearer = HTTPBearer(auto_error=False, scheme_name="token", description="From `plantgate token add`.")
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


class Caller(NamedTuple):
    name: str
    role: str
    secret: str
    by_cookie: bool

    @property
    def csrf_token(self) -> str:
        """Another site can make a browser send the cookie, but cannot read this."""
        return hashlib.sha256(f"csrf {self.secret}".encode()).hexdigest()


async def identify(here: Context, secret: str, *, by_cookie: bool) -> Caller | None:
    await here.accounts.refresh()
    account = here.sessions.user(secret) if by_cookie else here.accounts.token(secret)
    return Caller(account.name, account.role, secret, by_cookie) if account else None


async def _caller(here: Here, request: Request, bearer: _Bearer) -> Caller:
    secret = bearer.credentials if bearer else request.cookies.get(here.cookie, "")
    if not (caller := await identify(here, secret, by_cookie=not bearer)):
        why = "That token is unknown or revoked." if bearer else "Log in, or send `Authorization: Bearer TOKEN`."
        if secret and not bearer:
            why = f"Your login has ended. {here.sessions.why_ended(secret)}"
        raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})
    request.scope[KNOWN_CALLER] = True
    if caller.by_cookie and request.method != "GET":
        given = request.headers.get(CSRF_HEADER, "")
        if not secrets.compare_digest(given.encode(), caller.csrf_token.encode()):
            raise HTTPException(403, f"The {CSRF_HEADER} header is missing or wrong. Reload the page.")
    return caller


def _at_least(role: str) -> Callable[[Caller], Awaitable[Caller]]:
    async def allowed(caller: Annotated[Caller, Depends(_caller)]) -> Caller:
        if ROLES.index(caller.role) < ROLES.index(role):
            raise HTTPException(403, f"This needs the {role} role, and {caller.name} has the {caller.role} role.")
        return caller

    return allowed


def _is_local(here: Context, request: Request) -> bool:
    """A proxy on this machine may have forwarded it from another."""
    forwarded = "x-forwarded-for" in request.headers or "forwarded" in request.headers
    return here.gateway.loaded.site.service.on_loopback and not forwarded


async def admit_scraper(here: Here, request: Request, bearer: _Bearer) -> None:
    """The metrics hold process values, so a caller from another machine must be a viewer."""
    if not (_is_local(here, request) or here.gateway.loaded.site.service.public_metrics):
        await _caller(here, request, bearer)


async def is_local_or_viewer(here: Here, request: Request) -> bool:
    """For a route that refuses nobody, but tells a stranger less."""
    with suppress(HTTPException):
        return _is_local(here, request) or bool(await _caller(here, request, await _bearer(request)))
    return False


# The scope only names the role in the API's description.
Viewer = Annotated[Caller, Security(_caller, scopes=["viewer"])]
Operator = Annotated[Caller, Security(_at_least("operator"), scopes=["operator"])]
Engineer = Annotated[Caller, Security(_at_least("engineer"), scopes=["engineer"])]
