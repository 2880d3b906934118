"""One socket and its secure channel. Requests go one at a time, each with a deadline, and a failure ends it.

asyncua's own reconnection and health probe are never started: the first writes to old namespace indexes, and the
second has a deadline of its own.
"""

import asyncio
import logging
import os
import socket
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto.security_policies import SecurityPolicy
from asyncua.ua.uaerrors._base import UaStatusCodeError

from plantgate.opcua import hosts
from plantgate.opcua.stalls import StallMeter
from plantgate.runtime.ports import LinkError

# Every failure reaches users as a LinkError. asyncua's log repeats it with a traceback, and at DEBUG shows logins.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)

T = TypeVar("T")

_LINGER = struct.Struct("HH" if sys.platform == "win32" else "ii")
_CHUNK_OVERHEAD = 128  # bytes of headers, padding and signature, at most. Some servers count them as the message's.

_DISTRUST = (
    "the server does not accept this gateway's certificate",
    "Trust it on the server, and check the server's clock. `plantgate cert show` says where the certificate is.",
)
_LOGIN = ("the server refused the login", "Check the user's rights, and the password (spaces count) or certificate.")
_SESSION = ("the server ended the session", "")
_MEANINGS = {
    "BadCertificate": _DISTRUST,
    "BadSecurityChecksFailed": _DISTRUST,
    "BadIdentityToken": _LOGIN,
    "BadUser": _LOGIN,
    "BadTooManySessions": ("the server has no session free", "Close another client, or raise the server's limit."),
    "BadSession": _SESSION,
    "BadSecureChannel": _SESSION,
}


class RequestRefusedError(LinkError):
    """The server answered that it will not serve this request. The channel is still open."""

    def __init__(self, status: str) -> None:
        meanings = (meaning for start, meaning in _MEANINGS.items() if status.startswith(start))
        cause, remedy = next(meanings, ("the server refused a request", "See the server's log."))
        super().__init__(f"{cause} ({status})", remedy)
        self.status, self.refuses_login = status, (cause, remedy) == _LOGIN


class TooLargeError(RequestRefusedError):
    """Not sent, since it is over the size that the server acknowledged. Only `share` of it would fit."""

    def __init__(self, share: float) -> None:
        super().__init__("BadRequestTooLarge")
        self.share = share


class SilenceError(LinkError):
    """No answer came. `greeted`: the server had answered on this connection before. `hung_up`: it was cut off."""

    def __init__(self, cause: str, remedy: str, *, greeted: bool, hung_up: bool) -> None:
        super().__init__(cause, remedy)
        self.greeted, self.hung_up = greeted, hung_up


class Channel:
    def __init__(self, endpoint: str, timeout_s: float, security: SecurityPolicy | None = None) -> None:
        self.client = Client(endpoint, timeout=timeout_s)
        if security:
            self.client.security_policy = security  # type: ignore[assignment]
            self.client.uaclient.set_security(security)
        self.timeout_s = timeout_s
        self.used_at = self.renewed_at = 0.0
        self._endpoint = endpoint
        self._host = self.client.server_url.hostname or ""
        self._addresses = [self._host] if hosts.is_address(self._host) else []
        self._transport: asyncio.Transport | None = None
        self._failure: LinkError | None = None
        self._greeted = False
        # Some controllers count operations across all outstanding requests. And asyncua judges a reply under the
        # channel's previous token by the server's clock, so none may be outstanding during a renewal.
        self._turn = asyncio.Lock()

    async def open(self) -> None:
        try:
            await self.call(self._open_socket)
            await self.call(self._say_hello)
            await self.call(self._open_secure_channel)
        except BaseException:
            self.drop()
            raise
        self.renewed_at = self.used_at

    @property
    def renewal_due_at(self) -> float:
        # At half of the lifetime, not the usual three quarters, since a renewal may have to wait its turn.
        return self.renewed_at + self.client.secure_channel_timeout / 2000

    async def renew(self) -> None:
        await self.call(lambda: self.client.open_secure_channel(renew=True))
        self.renewed_at = self.used_at

    async def call(self, request: Callable[[], Awaitable[T]], deadline: float | None = None) -> T:
        """The deadline, on the event loop's clock, covers the wait for earlier requests too."""
        loop = asyncio.get_running_loop()
        deadline = deadline or loop.time() + self.timeout_s
        meter = StallMeter()
        try:
            async with asyncio.timeout_at(deadline), self._turn:
                if self._failure:
                    raise LinkError(self._failure.cause, self._failure.remedy)
                self.used_at = loop.time()
                if self.used_at >= deadline:  # the timer cannot fire until the request has left
                    raise TimeoutError
                try:
                    return await request()
                except asyncio.CancelledError:
                    # If the answer arrives as the deadline passes, asyncua raises a subclass. Python 3.11's timeout
                    # does not know that for its own, and the caller's task would end without a word.
                    raise asyncio.CancelledError from None
        except UaStatusCodeError as error:
            raise RequestRefusedError(ua.StatusCode(error.code).name) from None
        except TooLargeError:
            raise
        except Exception as error:  # asyncua lets through whatever its decoder or the cryptography raises
            # An answer that waited out a pause in the socket goes with it. Its values are as old as the pause, and
            # what became of a write is settled by reading afresh.
            failure = self._explain(error, max(meter.stalled_s, loop.time() - deadline))
            self.drop(failure)
            raise failure from None
        finally:
            meter.stop()

    def drop(self, why: LinkError | None = None) -> None:
        """Reset the connection. Whatever has not left this machine yet never will."""
        self._failure = self._failure or why or LinkError("the link is closed")
        if self._transport:
            self._transport.abort()

    def set_timeout(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        if self._failure or not (protocol := self.client.uaclient.protocol):
            return
        protocol.timeout = timeout_s
        if option := getattr(socket, "TCP_USER_TIMEOUT", None):  # Linux: holds while this process is frozen, too
            self._set_option(socket.IPPROTO_TCP, option, struct.pack("i", min(int(timeout_s * 1000), 2**31 - 1)))

    async def close(self) -> None:
        with suppress(LinkError):
            await self.call(self._say_goodbye)
        self.drop()

    async def _open_socket(self) -> None:
        # Not with asyncua's connect_socket, which on Python 3.11 can swallow a cancellation.
        self._addresses = self._addresses or await hosts.look_up(self._host)
        self._transport = await hosts.connect(self._addresses, self.client.server_url.port or 0)
        self.client.uaclient.attach_socket(self._transport)
        # A plain close, even of a killed process, leaves the kernel resending a write long after it was given up.
        self._set_option(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER.pack(1, 0))
        self.set_timeout(self.timeout_s)

    async def _say_hello(self) -> None:
        """asyncua does not hold requests to the acknowledged size, and a server hangs up on one that is over it."""
        acknowledge = await self.client.uaclient.send_hello(self._endpoint)
        self._greeted = True
        if not (room := _room_for_a_request(acknowledge)) or not (protocol := self.client.uaclient.protocol):
            return
        frame = protocol._connection.message_to_binary

        def frame_if_it_fits(message: bytes, **how: Any) -> bytes:
            if len(message) > room:
                raise TooLargeError(room / len(message))
            return frame(message, **how)

        protocol._connection.message_to_binary = frame_if_it_fits  # type: ignore[method-assign,assignment]

    async def _open_secure_channel(self) -> None:
        try:
            await self.client.open_secure_channel()
        except UaStatusCodeError as error:
            if self.client.security_policy.host_certificate:
                raise
            cause = f"{self._endpoint} refused an unsecured channel ({ua.StatusCode(error.code).name})"
            raise LinkError(cause, "Check the address and its path. Even a secure link starts with one.") from None
        except ConnectionError:
            if not self.client.security_policy.host_certificate:
                raise
            # Many servers give no reason that a client can read.
            raise LinkError(f"{_DISTRUST[0]}, it seems: it hung up on seeing it", _DISTRUST[1]) from None

    async def _say_goodbye(self) -> None:
        await self.client.close_secure_channel()
        self._set_option(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER.pack(0, 0))  # a reset would alarm the server

    def _set_option(self, level: int, option: int, value: bytes) -> None:
        if self._transport:
            self._transport.get_extra_info("socket").setsockopt(level, option, value)

    def _explain(self, error: Exception, stalled_s: float) -> LinkError:
        if isinstance(error, LinkError):
            return error
        if not isinstance(error, OSError | UnicodeError) or (isinstance(error, UnicodeError) and self._transport):
            cause = f"{self._endpoint} gave an answer that is not valid ({type(error).__name__})"
            return LinkError(cause, "Check that this is the right OPC UA server.")
        hung_up = self._transport is not None and not isinstance(error, TimeoutError)
        return SilenceError(*self._explain_silence(error, stalled_s), greeted=self._greeted, hung_up=hung_up)

    def _explain_silence(self, error: Exception, stalled_s: float) -> tuple[str, str]:
        if isinstance(error, TimeoutError) and stalled_s > max(self.timeout_s / 2, 0.2):
            cause = f"the gateway was paused or starved of CPU for {stalled_s:.1f} s, and missed its own deadline"
            return cause, "Check this machine's load, swapping, CPU quota and snapshots."
        if isinstance(error, TimeoutError) and not self._addresses:
            cause = f"the host of {self._endpoint} was not looked up within {self.timeout_s:g} s"
            return cause, "Check this machine's name servers, or use the host's address."
        if isinstance(error, TimeoutError):
            cause = f"{self._endpoint} did not answer within {self.timeout_s:g} s"
            return cause, "Check the network and the server. If it is only slow, raise timeout_s."
        if isinstance(error, socket.gaierror | UnicodeError) and not self._transport:
            return f"the host of {self._endpoint} is not known", "Check its spelling, or use its address."
        if isinstance(error, OSError) and not self._transport:
            reason = f" ({os.strerror(error.errno)})" if error.errno else ""
            return f"{self._endpoint} cannot be reached{reason}", "Check the address, port and firewall."
        return f"the connection to {self._endpoint} was lost", "Check the network and the server's log."


def _room_for_a_request(acknowledge: ua.Acknowledge) -> int:
    """In bytes, or 0 for no limit (Part 6, 7.1.2.4)."""
    chunk, size = max(acknowledge.ReceiveBufferSize, 2 * _CHUNK_OVERHEAD), acknowledge.MaxMessageSize
    by_size = size - _CHUNK_OVERHEAD * (size // chunk + 1)
    by_chunks = acknowledge.MaxChunkCount * (chunk - _CHUNK_OVERHEAD)
    return min((room for room in (by_size, by_chunks) if room > 0), default=0)
