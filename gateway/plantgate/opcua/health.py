"""What a server says of its own fitness: its state, and its ServiceLevel (Part 4, 6.6.2.4.2)."""

from collections.abc import Sequence
from typing import NamedTuple

from asyncua import ua
from asyncua.ua.object_ids import ObjectIds

from plantgate.opcua.encoding import Result, read_item
from plantgate.opcua.session import good_value
from plantgate.runtime.ports import LinkError

MAINTENANCE, NO_DATA, HEALTHY = 0, 1, 200
_STATES = {state.value: state.name for state in ua.ServerState}

HEALTH_READS = [
    read_item(ua.NodeId(node))  # type: ignore[arg-type]
    for node in (ObjectIds.Server_ServerStatus_State, ObjectIds.Server_ServiceLevel)
]


class UnfitError(LinkError):
    """The server answers, but says that it is not to be used."""


class Health(NamedTuple):
    state: str = "Running"
    level: int | None = None  # None from a server that does not keep one

    @classmethod
    def of(cls, results: Sequence[Result], *, use_level: bool) -> "Health":
        """From the answers to `HEALTH_READS`. A server that leaves one Bad or empty has said nothing against itself."""
        state, level = map(good_value, results)
        name = _STATES.get(state, f"number {state}") if isinstance(state, int) else "Running"
        return cls(name, level if use_level and isinstance(level, int) else None)

    @property
    def degraded(self) -> bool:
        return self.level is not None and self.level < HEALTHY

    @property
    def waits_as_a_spare(self) -> bool:
        """As the idle half of a pair may, until the other half fails."""
        return self == Health(level=NO_DATA)

    def require_fit(self) -> None:
        if self.state != "Running":
            raise UnfitError(f"the server is in the state {self.state}, not Running", "Put it back into service.")
        if self.level == NO_DATA:
            cause = "the server has no data from the plant (ServiceLevel 1)"
            raise UnfitError(cause, "Check its link to the controllers, or name its partner in standby_endpoints.")
        if self.level == MAINTENANCE:
            remedy = "Put it back into service. If it shows 0 even then, set use_service_level = false."
            raise UnfitError("the server is in maintenance (ServiceLevel 0)", remedy)
