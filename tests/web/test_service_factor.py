import asyncio

from plantgate.core.records import Mode
from support.web import PUMP, served


async def test_it_follows_a_running_gateway_and_refuses_a_range_that_is_none(tmp_path):
    async with served(tmp_path) as web:
        route = "/api/v1/service-factor"
        assert (await web.viewer.get(route)).json()["total"]["service_factor"] is None
        await web.rig.engage(Mode.AUTO)
        await web.operator.post("/api/v1/stop", json={})
        site, pump = (
            reply.json() for reply in await asyncio.gather(*map(web.viewer.get, (route, f"{PUMP}/service-factor")))
        )
        assert site["total"] == site["loops"]["pump"]
        assert 0 < pump["total"]["share_of_all_time"] < pump["total"]["service_factor"] < 1
        assert pump["total"]["interventions"] == {"lowered": 0, "stop_all": 1, "takeover": 0}
        assert [(each["cause"], each["text"]) for each in site["total"]["lost"]] == [("stop_all", "Stop all")]

        assert (await web.viewer.get(f"{route}?until=2020-01-01T00:00Z")).json()["loops"] == {}
        for query in ("since=2999-01-01T00:00Z", "days=0", "days=nan", "until=0001-01-01T00:00Z", "since=x"):
            assert (await web.viewer.get(f"{route}?{query}")).status_code == 422
        assert (await web.viewer.get("/api/v1/loops/none/service-factor")).status_code == 404
        assert (await web.anonymous.get(route)).status_code == 401
