"""The OPC UA client: the only place in the gateway that imports asyncua."""
