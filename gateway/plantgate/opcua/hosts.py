"""From a host's name to a connection, without one plant's name server holding up anything else."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from ipaddress import ip_address


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


async def look_up(host: str) -> list[str]:
    """In a thread of its own. A look-up cannot be cancelled, and retries would fill the event loop's few threads."""
    answer: Future[list[str]] = Future()
    answer.set_running_or_notify_cancel()

    def ask() -> None:
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            answer.set_result([socket.getnameinfo(address, socket.NI_NUMERICHOST)[0] for *_, address in found])
        except (OSError, UnicodeError) as error:
            answer.set_exception(error)

    threading.Thread(target=ask, name="plantgate-look-up", daemon=True).start()
    return await asyncio.wrap_future(answer)


async def connect(addresses: list[str], port: int) -> asyncio.Transport:
    """To the first of them that accepts."""
    *earlier, last = addresses
    loop = asyncio.get_running_loop()
    for address in earlier:
        with suppress(OSError):
            return (await loop.create_connection(asyncio.Protocol, address, port))[0]
    return (await loop.create_connection(asyncio.Protocol, last, port))[0]
