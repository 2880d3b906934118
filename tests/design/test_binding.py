import pytest

from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate_common.problems import ProblemError

SITE = """
[plants.dcs]
endpoint = "opc.tcp://127.0.0.1:4840"
namespace = "urn:works"
heartbeat = "none"

[loops.tank]
plant = "dcs"
policy = "not/yet"
interval_s = 5
handshake = "none"
constraints = { model = "not-yet.toml", limits = { level = { max = 90 } } }

[loops.tank.inputs]
level = { node = "s=L", unit = "%", valid = [0, 100], target = "wanted" }
wanted = { node = "s=W", unit = "%", valid = [55, 80] }
inflow = { node = "s=F", unit = "%", valid = [0, 100] }
bearing = { node = "s=B", unit = "degC", valid = [0, 200], trip_above = 80 }

[loops.tank.outputs]
valve = { node = "s=V", readback = "s=R", unit = "%", range = [10, 90], max_move = 10 }
"""


def bound(tmp_path, text=SITE, plant="level", loop=None):
    (tmp_path / "site.toml").write_text(text)
    return bind(open_twin(plant), read_loop(tmp_path / "site.toml", loop))


def test_a_site_with_no_policy_or_model_yet_binds_by_name(tmp_path):
    binding = bound(tmp_path)
    assert (binding.measured, binding.loads, binding.held) == (("level",), ("inflow",), {"wanted": 55, "bearing": 40})
    assert binding.notes == ("The twin does not simulate bearing, so it stands at 40 degC.",)
    assert binding.start().true_values() == {"level": 55, "inflow": 50}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("valve =", "drain =", r"outputs.drain: the twin has no setpoint .* valve \(%\)"),
        ("level =", "height =", "inputs.height: has a target, but the twin has no measurement"),
        ('"s=F", unit = "%"', '"s=F", unit = "t/h"', "inputs.inflow.unit: is 't/h', but the twin's inflow is in '%'"),
        ("[10, 90]", "[10, 120]", "outputs.valve.range: goes beyond the 0 to 100"),
    ],
)
def test_a_misfit_names_its_key(tmp_path, old, new, said):
    with pytest.raises(ProblemError, match=said):
        bound(tmp_path, SITE.replace(old, new))


def test_an_unknown_loop_or_plant_lists_the_choices(tmp_path):
    with pytest.raises(ProblemError, match="one of them: tank"):
        bound(tmp_path, loop="pump")
    with pytest.raises(ProblemError, match="reactor"):
        bound(tmp_path, plant="kiln")
