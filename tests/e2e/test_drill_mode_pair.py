"""A block with a mode and a mode attribute, both enumerations, of which a hand-back sets only the attribute."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from asyncua import ua
from asyncua.common.structures104 import new_enum

from plantgate.commissioning.drill.report import Result
from support.drills import drill
from support.tag_server import heaters_on, tag_server

pytestmark = pytest.mark.usefixtures("no_pauses")
MAN, AUTO, CAS = range(3)
OPERATOR, PROGRAM = range(2)
WATCHDOG_S = 2
HANDSHAKE = {
    "engage": [{"node": "s=MODE", "value": "AUTO"}, {"node": "s=ATTR", "value": "PROGRAM"}],
    "release": [{"node": "s=ATTR", "value": "OPERATOR"}],
    "in_control": [{"node": "s=MODE", "equals": "AUTO"}, {"node": "s=ATTR", "equals": "PROGRAM"}],
    "heartbeat": "s=Beat",
    "watchdog_s": WATCHDOG_S,
}


def state(number):
    return ua.Variant(number, ua.VariantType.Int32)


@asynccontextmanager
async def block_in_cascade(choices):
    """Its enumerations have their names only in their types' definitions. The operator picks what joins `choices`."""

    async def logic():
        beat, beat_at = 0, 0
        while True:
            await asyncio.sleep(0.02)
            if choices:
                await tags.nodes["MODE"].write_value(state(choices.pop()))
            if beat != (beat := await tags.get("Beat")):
                beat_at = time.monotonic()
            if time.monotonic() - beat_at > WATCHDOG_S:
                await tags.nodes["ATTR"].write_value(state(OPERATOR))

    async with tag_server(T=50.0, W=50.0, F=10.0, V=40.0, R=40.0, Beat=0) as tags:
        space = tags.nodes["T"].nodeid.NamespaceIndex
        for name, names, at in (("MODE", ["MAN", "AUTO", "CAS"], CAS), ("ATTR", ["OPERATOR", "PROGRAM"], OPERATOR)):
            kind = await new_enum(tags.server, space, f"{name}Type", names)
            add = tags.server.nodes.objects.add_variable
            tags.nodes[name] = await add(ua.NodeId(name, space), name, state(at), datatype=kind.nodeid)
            await tags.nodes[name].set_writable()
        running = asyncio.create_task(logic())
        try:
            yield tags
        finally:
            running.cancel()
            await asyncio.wait([running])


async def test_the_drill_puts_back_a_mode_that_no_release_names_but_never_over_an_operators(tmp_path):
    async def drilled(name, *, manual_after=None):
        def operator(line):
            if manual_after and line.startswith(manual_after):
                choices.append(MAN)

        choices = []
        (tmp_path / name).mkdir()
        async with block_in_cascade(choices) as tags:
            loop = {"handshake": HANDSHAKE, "readback_wait_s": 0.5}
            report = await drill(heaters_on(tmp_path / name, tags.endpoint, heater=loop), show=operator)
            return report, await tags.get("MODE"), await tags.get("ATTR")

    (quiet, *left), (taken, *chosen) = await asyncio.gather(
        drilled("quiet"), drilled("taken", manual_after="Stop the heartbeat")
    )
    assert (quiet.result, quiet.not_as_found, left) == (Result.PASS, "", [CAS, OPERATOR]), quiet.text()
    assert (taken.result, chosen) == (Result.FAIL, [MAN, OPERATOR]), taken.text()
