"""Logging in to the console, and out."""

import logging
import math
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from plantgate.web.auth import Caller, Viewer
from plantgate.web.context import Context, Here
from plantgate.web.ports import AccountPort
from plantgate.web.schemas import Body, Json, Refusal

log = logging.getLogger("plantgate")
router = APIRouter(tags=["session"])


class Login(Body):
    name: Annotated[str, Field(max_length=100, examples=["omar"])]
    password: Annotated[str, Field(max_length=1000, examples=["the password"])]


class Session(TypedDict):
    name: str
    role: str
    csrf_token: Annotated[str, Field(description="With the cookie, send it as `X-CSRF-Token` on all but GET.")]
    site: str
    demo: bool
    rehearsal: Annotated[bool, Field(description="The plant is a simulator that stands in for the real one.")]


def give_cookie(here: Context, request: Request, response: Response, secret: str) -> Response:
    response.set_cookie(here.cookie, secret, httponly=True, samesite="strict", secure=request.url.scheme == "https")
    return response


def _session(here: Context, caller: Caller) -> Json:
    site = ", ".join(here.gateway.scanners)
    rehearsal = here.gateway.loaded.site.rehearsal
    return Json(
        Session(
            name=caller.name,
            role=caller.role,
            csrf_token=caller.csrf_token,
            site=site,
            demo=here.demo,
            rehearsal=rehearsal,
        )
    )


_REFUSED_LOGINS: dict[int | str, dict[str, object]] = {
    401: {"model": Refusal, "description": "The name or the password is wrong."},
    403: {"model": Refusal, "description": "A page of another site sent it."},
}


@router.post("/session", response_model=Session, responses=_REFUSED_LOGINS)
async def log_in(here: Here, request: Request, login: Login) -> Response:
    """For the console. It needs no token, and sets a cookie. Failures are throttled."""
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "Log in from the console's own page.")
    user = await _verified(here, request.client.host if request.client else "", login)
    secret = await here.sessions.log_in(user.name, user.hash)
    return give_cookie(here, request, _session(here, Caller(user.name, user.role, secret, by_cookie=True)), secret)


@router.get("/session", response_model=Session)
async def who_am_i(here: Here, caller: Viewer) -> Response:
    """The caller's name and role."""
    return _session(here, caller)


@router.delete("/session", status_code=204)
async def log_out(here: Here, caller: Viewer) -> Response:
    """End the cookie's session. A token is ended with `plantgate token revoke`."""
    await here.sessions.log_out(caller.secret)
    response = Response(status_code=204)
    response.delete_cookie(here.cookie, httponly=True, samesite="strict")
    return response


async def _verified(here: Context, address: str, login: Login) -> AccountPort:
    name = login.name.strip().casefold()
    if wait_s := math.ceil(here.logins.attempt(address, name)):
        raise HTTPException(429, f"Too many failed logins. Try again in {wait_s} s.", {"Retry-After": str(wait_s)})
    await here.accounts.refresh()
    if not (user := await here.hasher.run(lambda: here.accounts.verify(name, login.password))):
        # An unknown name is not logged: it is often a password typed in the wrong box.
        known = here.accounts.user(name)
        log.warning("failed login as %s from %.64r", known.name if known else "an unknown user", address)
        raise HTTPException(401, "The name or the password is wrong.")
    here.logins.succeeded(address, name)
    log.info("%s logged in from %.64r", user.name, address)
    return user
