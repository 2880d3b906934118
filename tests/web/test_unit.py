from plantgate.core.records import Mode
from support.waiting import eventually
from support.web import served


async def test_each_loop_gets_its_own_result_and_what_the_caller_has_not_seen_wins(tmp_path):
    async with served(tmp_path, pumps=2) as web:
        rig = web.rig

        async def post(verb, **body):
            reply = await web.operator.post(f"/api/v1/{verb}", json={"loops": ["pump", "pump2", "lost"]} | body)
            return [(result["mode"], result["detail"] is None) for result in reply.raise_for_status().json()]

        stale = {"expected_revisions": {"pump2": 99}}
        assert await post("mode", mode="auto", **stale) == [("auto", True), ("shadow", False), (None, False)]
        assert await post("mode", mode="off", **stale) == [("off", True), ("off", True), (None, False)]

        await post("mode", mode="auto")
        await eventually(lambda: rig.view().in_control and rig.view("pump2").in_control)
        rig.sim.set_fault("bad-sensor")
        await eventually(lambda: rig.state().trip and rig.state("pump2").trip)
        assert await post("acknowledge", **stale) == [("shadow", True), ("shadow", False), (None, False)]
        assert (rig.state().trip, rig.state().resume_mode) == (None, Mode.AUTO)
        assert rig.state("pump2").trip

        asked = {"loops": ["pump", "lost", *["x" * 64] * 1000], "expected_revisions": {"pump": 0}}
        answers = (await web.operator.post("/api/v1/resume", json=asked)).json()
        assert [(answer["resumed"], answer["mode"]) for answer in answers[:2]] == [(False, "shadow"), (False, None)]
