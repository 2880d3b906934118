"""The services of a logged-in session, in batches that the server accepts."""

# asyncua declares subclasses of int, str and bool for its fields, and takes the plain ones.
# mypy: disable-error-code="arg-type"

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds

from plantgate.opcua import encoding
from plantgate.opcua.channel import Channel, RequestRefusedError, TooLargeError
from plantgate.runtime.ports import LinkError

MAX_BATCH = 1000  # also where the server has no limit: coding one batch holds up other plants for milliseconds only
REFERENCES_PER_ANSWER = 1000

_LIMIT_NODES = {
    "read": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    "write": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite,
    "browse": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
    "translate": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerTranslateBrowsePathsToNodeIds,
}
# The server did nothing with the request, and a smaller one may do.
_TOO_LARGE = {"BadTooManyOperations", "BadRequestTooLarge"}
_ANSWER_TOO_LARGE = {"BadResponseTooLarge", "BadEncodingLimitsExceeded"}

Item = TypeVar("Item")
Reply = TypeVar("Reply")


def attribute(node: ua.NodeId, which: int = AttributeIds.Value) -> ua.ReadValueId:
    return ua.ReadValueId(NodeId=node, AttributeId=which)


def good_value(result: encoding.Result) -> Any:
    if not isinstance(result, ua.DataValue):
        return result
    good = result.StatusCode is None or result.StatusCode.is_good()
    return result.Value.Value if good and result.Value else None


def status_name(status: ua.StatusCode) -> str:
    return ua.StatusCode(status.value & 0xFFFF0000).name  # the low bits are flags, such as "at its high limit"


class PlantSession:
    def __init__(self, channel: Channel, *, follows_on: bool = False) -> None:
        self.channel = channel
        self.follows_on = follows_on  # the server still held the session before this one, so it has not restarted
        self.limits = dict.fromkeys(_LIMIT_NODES, MAX_BATCH)
        self._services = channel.client.uaclient.session
        self._upkeep: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._upkeep = asyncio.create_task(self._keep_up(), name="OPC UA upkeep")
        results = await self.read([attribute(ua.NodeId(node)) for node in _LIMIT_NODES.values()])
        for service, limit in zip(_LIMIT_NODES, map(good_value, results), strict=True):
            if isinstance(limit, int) and limit > 0:
                self.limits[service] = min(limit, MAX_BATCH)

    async def drop(self) -> None:
        self.channel.drop()
        if self._upkeep:
            self._upkeep.cancel()
            await asyncio.wait([self._upkeep])

    async def ping(self) -> None:
        await self.read([attribute(ua.NodeId(ObjectIds.Server_ServerStatus_State))])

    async def namespaces(self) -> list[str]:
        (result,) = await self.read([attribute(ua.NodeId(ObjectIds.Server_NamespaceArray))])
        if not isinstance(uris := good_value(result), list):
            raise LinkError("the server does not list its namespaces", "Let this user read the Server object.")
        return [uri or "" for uri in uris]

    async def read(self, items: Sequence[ua.ReadValueId]) -> list[ua.DataValue]:
        return await self._in_batches("read", items, lambda batch: self._services.read(encoding.how_to_read(batch)))

    async def read_values(self, items: Sequence[bytes], deadline: float | None = None) -> list[encoding.Result]:
        """For what is read again and again. Each item is a `read_item`."""
        return await self._in_batches("read", items, partial(encoding.read, self._services), deadline)

    async def write(self, items: Sequence[bytes], deadline: float) -> list[ua.StatusCode]:
        """Each item is a `write_item`. All batches share one deadline, so that the last cannot leave late."""

        async def send(batch: list[bytes]) -> list[ua.StatusCode]:
            try:
                return await encoding.write(self._services, batch)
            except (ua.uaerrors.BadUserAccessDenied, ua.uaerrors.BadWriteNotSupported) as error:
                return [ua.StatusCode(error.code)] * len(batch)

        return await self._in_batches("write", items, send, deadline)

    async def translate(self, paths: Sequence[ua.BrowsePath]) -> list[ua.BrowsePathResult]:
        return await self._in_batches("translate", paths, self._services.translate_browsepaths_to_nodeids)

    async def browse(self, items: Sequence[ua.BrowseDescription]) -> list[ua.BrowseResult]:
        # The default view has a null timestamp, where asyncua would put the time now.
        view = ua.ViewDescription(Timestamp=ua.get_win_epoch())
        request = partial(ua.BrowseParameters, View=view, RequestedMaxReferencesPerNode=REFERENCES_PER_ANSWER)
        send = self._services.browse
        return await self._in_batches("browse", items, lambda batch: send(request(NodesToBrowse=batch)))

    async def browse_next(self, point: bytes) -> list[ua.BrowseResult]:
        request = ua.BrowseNextParameters(ReleaseContinuationPoints=False, ContinuationPoints=[point])
        return await self.channel.call(lambda: self._services.browse_next(request)) or []

    async def _in_batches(
        self,
        service: str,
        items: Sequence[Item],
        send: Callable[[list[Item]], Awaitable[list[Reply]]],
        deadline: float | None = None,
    ) -> list[Reply]:
        results: list[Reply] = []
        while batch := list(items[len(results) : len(results) + self.limits[service]]):
            try:
                answer = await self.channel.call(partial(send, batch), deadline)
            except RequestRefusedError as error:
                untouched = error.status in _TOO_LARGE or (error.status in _ANSWER_TOO_LARGE and service != "write")
                if not untouched or len(batch) == 1:
                    raise
                share = 0.95 * error.share if isinstance(error, TooLargeError) else 0.5  # a limit that is not stated
                self.limits[service] = max(1, int(share * len(batch)))
                continue
            if len(answer or ()) != len(batch):
                raise LinkError(f"the server gave the wrong number of results to a {service}", "See the server's log.")
            results += answer
        return results

    async def _keep_up(self) -> None:
        """Renew the channel, and keep the session from timing out between slow scans."""
        channel, now = self.channel, asyncio.get_running_loop().time
        idle_s = max(channel.client.session_timeout / 3000, 0.05)
        try:
            while True:
                await asyncio.sleep(max(min(channel.renewal_due_at, channel.used_at + idle_s) - now(), 0.05))
                if now() >= channel.renewal_due_at:
                    await channel.renew()
                    await self.ping()  # the server keeps to the old token until it sees the new one in use
                elif now() >= channel.used_at + idle_s:
                    await self.ping()
        except LinkError as error:
            channel.drop(error)
