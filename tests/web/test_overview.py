from msgspec.structs import replace

from plantgate.core.records import Mode
from plantgate.web.overview import Board
from support.rigs import running_rig
from support.waiting import eventually


async def test_trips_lead_then_recommendations_then_warnings_then_the_lowest_value(tmp_path):
    async with running_rig(tmp_path, pumps=5) as rig:
        await rig.gateway.set_input("pump", "target", 17.5, "ada")  # on target, where the value is highest
        await rig.engage(Mode.ADVISORY, "pump4")
        await rig.engage(Mode.AUTO, "pump5")
        rig.sim.set_fault("bad-sensor", "P105")
        await rig.tripped("pump5")
        await eventually(lambda: rig.state("pump4").recommendation and rig.view().decided.scan.inputs[1] == 17.5)
        rig.gateway.loops["pump3"].view = replace(rig.view("pump3"), early_warning="The plant surprises the policy.")

        board = Board(rig.gateway, now=lambda: 0)
        assert board.matching("", "all") == ["pump5", "pump4", "pump3", "pump2", "pump"]
        assert board.matching("", "attention") == ["pump5", "pump4", "pump3"]
        assert board.matching("", "trips") == ["pump5"]
        assert board.matching("", "advisory") == board.matching("", "recommendations") == ["pump4"]
        assert board.matching("RIG 2", "shadow") == ["pump2"]
        assert board.summary()["waiting"] == [rig.state("pump4").recommendation.id]
