"""Make the simulator say what a redundant server says of itself."""

from asyncua import ua


async def set_level(sim, level):
    """None for a server that keeps no ServiceLevel."""
    await _set(sim, ua.ObjectIds.Server_ServiceLevel, None if level is None else ua.Variant(level, ua.VariantType.Byte))


async def set_state(sim, name):
    await _set(sim, ua.ObjectIds.Server_ServerStatus_State, ua.Variant(ua.ServerState[name], ua.VariantType.Int32))


async def _set(sim, node, variant):
    sim._server.aspace[ua.NodeId(node)].attributes[ua.AttributeIds.Value].value = ua.DataValue(variant or ua.Variant())
