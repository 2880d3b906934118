"""A loopback TCP proxy that does to OPC UA messages what a bad network does."""

import asyncio
from contextlib import suppress

WRITE_REQUEST = b"\x01\x00\xa1\x02"  # its type id, which an unsecured message has at offset 24


class _Connection:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.dark = False  # nothing passes any more, and neither end hears of the other's going
        self.replied = asyncio.Event()

    def cut(self):
        self.client.transport.abort()
        self.server.transport.abort()


class Proxy:
    def __init__(self, server_port):
        self.server_port = server_port  # None while the server is down, since another may take its port
        self.accepted = 0
        self.reply_delay_s = self.next_reply_delay_s = 0
        self.requests = []  # every message from a client, if `record` is set
        self.record = False
        self.rewrite_reply = None
        self._dark = False
        self._hold_marker = None
        self._held = None
        self._connections = set()
        self._tasks = set()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._port = self._listener.sockets[0].getsockname()[1]
        self.endpoint = f"opc.tcp://127.0.0.1:{self._port}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.heal()
        while self._tasks:
            self.cut()
            await asyncio.wait(self._tasks, timeout=0.05)
        await self._listener.wait_closed()

    def cut(self):
        for connection in list(self._connections):
            self._forget(connection)

    async def stop_listening(self, for_s):
        self._listener.close()
        self.cut()
        await asyncio.sleep(for_s)
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", self._port)

    def black_hole(self):
        """Swallow everything. Connections that it touches stay dead after `heal`."""
        self._dark = True
        for connection in self._connections:
            connection.dark = True

    def heal(self):
        self._dark, self.reply_delay_s, self._hold_marker = False, 0, None

    def hold_write(self, containing=b""):
        """Keep back the next unsecured write that holds these bytes. Its connection goes dark."""
        self._hold_marker, self._held = containing, None

    @property
    def holding(self):
        return self._held is not None

    async def release_write(self):
        """Deliver it on its old connection. Returns once the server has answered or hung up."""
        (connection, message), self._held = self._held, None
        connection.replied.clear()
        if not connection.server.is_closing():
            connection.server.write(message)
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.replied.wait(), 5)
        self._forget(connection)

    def _forget(self, connection):
        self._connections.discard(connection)
        connection.cut()

    async def _serve(self, from_client, client):
        self._tasks.add(task := asyncio.current_task())
        task.add_done_callback(self._tasks.discard)
        self.accepted += 1
        try:
            if self.server_port is None:
                raise ConnectionRefusedError
            from_server, server = await asyncio.open_connection("127.0.0.1", self.server_port)
        except OSError:
            client.transport.abort()
            return
        connection = _Connection(client, server)
        connection.dark = self._dark
        self._connections.add(connection)
        await asyncio.gather(self._pass_requests(connection, from_client), self._pass_replies(connection, from_server))
        self._forget(connection)

    async def _pass_requests(self, connection, reader):
        async for message in _messages(reader):
            if self.record:
                self.requests.append(message)
            marker = self._hold_marker
            if marker is not None and not connection.dark and message[24:28] == WRITE_REQUEST and marker in message:
                self._hold_marker, self._held, connection.dark = None, (connection, message), True
            if not connection.dark and not connection.server.is_closing():
                connection.server.write(message)
        if not connection.dark:
            connection.server.close()

    async def _pass_replies(self, connection, reader):
        async for message in _messages(reader):
            connection.replied.set()
            delay_s, self.next_reply_delay_s = self.reply_delay_s + self.next_reply_delay_s, 0
            if delay_s:
                await asyncio.sleep(delay_s)
            reply = self.rewrite_reply(message) if self.rewrite_reply else message
            if not connection.dark and not connection.client.is_closing():
                connection.client.write(reply)
        connection.replied.set()
        if not connection.dark:
            connection.client.close()


async def _messages(reader):
    with suppress(asyncio.IncompleteReadError, OSError):
        while True:
            header = await reader.readexactly(8)
            yield header + await reader.readexactly(int.from_bytes(header[4:], "little") - 8)
