"""How the simulator names itself to an OPC UA client. A rehearsal opens a session with no other server."""

SIMULATOR_URI = "urn:plantgate:sim:server"
