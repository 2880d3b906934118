import pytest_asyncio

from support.policies import copy_policy
from support.sites import INTERVAL_S
from support.web import served


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_web(tmp_path_factory):
    """Two pumps. The second has no handshake, and reads its target from the DCS."""
    folder = tmp_path_factory.mktemp("site")
    copy_policy(folder / "policies/greedy", interval_s=INTERVAL_S, selection="greedy")
    copy_policy(folder / "policies/slow", interval_s=60)

    def edit(site):
        site["plants"]["rig"]["stale_after_s"] = 1
        site["loops"]["pump"]["outputs"]["speed"]["max_move"] = 4
        site["loops"]["pump2"]["handshake"] = "none"
        site["loops"]["pump2"]["inputs"]["target"] = {"node": "s=PIC102.SP", "unit": "kPa", "valid": [0, 45]}

    async with served(folder, edit, pumps=2) as web:
        yield web


@pytest_asyncio.fixture(loop_scope="module")
async def web(shared_web):
    await shared_web.calm()
    return shared_web
