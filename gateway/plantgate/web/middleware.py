"""What holds for every request and reply: a size limit on the way in, and the browser's rules on the way out."""

import asyncio

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plantgate.web.schemas import Json
from plantgate.web.throttle import Turnstile

MAX_BODY_BYTES = 16_384
BODY_WITHIN_S = 10

_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # Plotly adds an empty <style>, and fills it by script
_CONTENT_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; img-src 'self'; connect-src 'self'; "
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

        body = await _whole_body(Headers(scope=scope), receive)
        if isinstance(body, Json):
            await body(scope, receive, send_marked)
            return
        if (headers := MutableHeaders(scope=scope)).get("authorization", "").lower().startswith("bearer "):
            headers["content-type"] = "application/json"  # `curl -d` calls its JSON a form
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send_marked)


async def _whole_body(headers: Headers, receive: Receive) -> bytes | Json:
    """The body, or the reply that refuses it."""
    body, more = b"", True
    try:
        async with asyncio.timeout(BODY_WITHIN_S):
            while max(len(body), int(headers.get("content-length", 0))) <= MAX_BODY_BYTES:
                if not more:
                    return body
                message = await receive()
                if message["type"] == "http.disconnect":
                    return _refusal(400, "The request was cut short.")
                body, more = body + message.get("body", b""), message.get("more_body", False)
    except TimeoutError:
        return _refusal(408, f"The body did not arrive within {BODY_WITHIN_S} s.")
    return _refusal(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes.")


def _refusal(status: int, why: str) -> Json:
    return Json({"detail": why}, status, {"Connection": "close"})
