import asyncio
import tomllib
from itertools import islice

import pytest

from plantgate.commissioning.check import live_problems
from plantgate.config.tags import tags
from plantgate.demo.starter import EXAMPLES, write_starter
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.twins.binding import bind, read_loop
from plantgate.design.twins.loading import open_twin
from plantgate.service.site_file import load_rehearsal, load_site
from plantgate_sim.blocks.kinds import BlockKind
from plantgate_sim.options import Options
from plantgate_sim.plants import TWINS
from plantgate_sim.rig import Rig
from plantgate_sim.server import Simulator
from plantgate_sim.tags import rig_tags

UPSETS = {
    "reactor": ({"concentration": 0.9}, {"feed_temperature": 352}, 0.003),
    "heaters": ({"temperature1": 52, "temperature2": 36}, {}, 0.4),
    "column": ({"top": 1, "bottom": 0}, {}, 0.1),
    "level": ({"level": 55}, {"inflow": 72}, 0.6),
    "dead-time": ({"temperature": 70}, {}, 0.3),
}


@pytest.mark.parametrize("site", sorted(EXAMPLES.glob("*/site.toml")), ids=lambda site: site.parent.name)
def test_every_starter_says_which_input_is_steered_to_which(site):
    for loop in tomllib.loads(site.read_text(encoding="utf-8"))["loops"].values():
        assert any("target" in spec for spec in loop["inputs"].values())


@pytest.mark.parametrize("plant", UPSETS)
def test_a_starters_pi_follows_its_targets_through_a_load(tmp_path, plant):
    site, (targets, loads, near) = write_starter(tmp_path, plant), UPSETS[plant]
    binding = bind(open_twin(plant), read_loop(site))
    twin = binding.start()
    loop = ClosedLoop(binding.loop.spec, load_site(site).policies[plant], twin, binding.held, shadow_decisions=3)
    loop.held |= {f"{name}_target": value for name, value in targets.items()}
    twin.set_loads(loads)
    *_, last = islice(loop, 200)
    assert {name: last.true[name] for name in targets} == pytest.approx(targets, abs=near)


@pytest.mark.parametrize("plant", UPSETS)
def test_the_dcss_own_pi_does_the_same(plant):
    rig, (targets, loads, near) = Rig(Options(plant=plant, fallback="pi", time_scale=4)), UPSETS[plant]
    (unit,) = rig.units.values()
    unit.handshake.grants = 1
    unit.process.targets |= targets
    unit.process.set_loads(loads)
    for _ in range(round(130 * unit.process.interval_s)):
        rig.scan(0.25)
    assert {name: unit.process.true_values()[name] for name in targets} == pytest.approx(targets, abs=2 * near)


@pytest.mark.parametrize("block", list(BlockKind)[1:])
def test_each_recipes_starter_names_only_tags_that_its_simulator_has(tmp_path, block):
    for plant in TWINS:
        options = Options(plant=plant, block=block)
        served = {f"s={tag.name}": bool(tag.write) for tag in rig_tags(Rig(options), options)}
        site = write_starter(tmp_path / plant, plant, block)
        assert all(served[tag.node] >= tag.use.writes for tag in tags(read_loop(site).spec))
        assert f"--block {block}`" in site.read_text(encoding="utf-8")


async def test_each_starter_passes_its_check_against_its_simulator(tmp_path):
    async def problems(plant):
        async with Simulator(Options(plant=plant)) as simulator:
            return await live_problems(load_rehearsal(write_starter(tmp_path / plant, plant), simulator.port, None))

    assert await asyncio.gather(*map(problems, UPSETS)) == [[]] * len(UPSETS)
