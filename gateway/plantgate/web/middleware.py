"""What holds for every request and reply: a size limit on the way in, and the browser's rules on the way out."""

import asyncio
import re
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plantgate.web.schemas import Json
from plantgate.web.throttle import Turnstile

MAX_BODY_BYTES = 16_384
BODY_WITHIN_S = 10
_LARGER_BODIES = {f"/api/v1/{verb}": 262_144 for verb in ("resume", "mode", "acknowledge")}  # thousands of loops
_OVER = "The body is larger than {:,} bytes."
TOO_LARGE = _OVER.format(MAX_BODY_BYTES)

_MAY_LOWER = re.compile(r"/api/v1/(stop|loops/[^/]+/mode)")
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Envelope:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._turnstile = app, Turnstile()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if message["status"] in (401, 429):
                    await self._turnstile.wait()
            await send(message)

        may_lower = _MAY_LOWER.fullmatch(scope["path"])
        most = _LARGER_BODIES.get(scope["path"], MAX_BODY_BYTES)
        body = await (_ends_of_body(receive) if may_lower else _whole_body(Headers(scope=scope), receive, most))
        if isinstance(body, Json):
            await body(scope, receive, send_marked)
            return
        if (headers := MutableHeaders(scope=scope)).get("authorization", "").lower().startswith("bearer "):
            headers["content-type"] = "application/json"  # `curl -d` calls its JSON a form
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send_marked)


async def _whole_body(headers: Headers, receive: Receive, most: int) -> bytes | Json:
    """The body, or the reply that refuses it."""
    body, more = b"", True
    try:
        async with asyncio.timeout(BODY_WITHIN_S):
            while max(len(body), int(headers.get("content-length", 0))) <= most:
                if not more:
                    return body
                message = await receive()
                if message["type"] == "http.disconnect":
                    return _refusal(400, "The request was cut short.")
                body, more = body + message.get("body", b""), message.get("more_body", False)
    except TimeoutError:
        return _refusal(408, f"The body did not arrive within {BODY_WITHIN_S} s.")
    return _refusal(413, _OVER.format(most))


async def _ends_of_body(receive: Receive) -> bytes:
    """What came in time. One that is too large loses its middle, where a long reason is, and stays over the limit."""
    body, more, half = b"", True, MAX_BODY_BYTES // 2 + 1
    with suppress(TimeoutError):
        async with asyncio.timeout(BODY_WITHIN_S):
            while more:
                message = await receive()
                body, more = body + message.get("body", b""), message.get("more_body", False)
                body = body[:half] + body[half:][-half:]
            if message["type"] == "http.request":
                return body
    return body + b"..."  # no longer JSON, so that a request which was cut short raises nothing


def _refusal(status: int, why: str) -> Json:
    return Json({"detail": why}, status, {"Connection": "close"})
