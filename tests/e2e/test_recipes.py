"""Each recipe's starter site, against node-opcua with block logic of its own: a level, a dead time and a pump."""

import asyncio
import signal
import tomllib

import pytest
import tomli_w

from plantgate.commissioning.check import live_problems
from plantgate.commissioning.drill.report import Result
from plantgate.demo.starter import write_starter
from plantgate.service.site_file import load_site
from plantgate_sim.blocks.kinds import BlockKind
from support.drills import drill
from support.peer import NAMESPACE, Peer
from support.policies import edit_manifest
from support.processes import add_token, gateway_process
from support.waiting import wait_until

PLANTS = {"rcas": "level", "plantpax": "dead-time", "mtp": "pump"}
TARGETS = {"rcas": 54, "plantpax": 64, "mtp": 25}
WATCHDOG_S, INTERVAL_S = 2, 0.2


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    with Peer(folder, blocks=True, watchdog_s=WATCHDOG_S, time_scale=5 / INTERVAL_S) as peer:
        yield peer


def starter(folder, peer, recipe):
    """Only the server and the times differ from what `init` wrote, and the pump's limit tags, which the peer lacks."""
    site = tomllib.loads(write_starter(folder / recipe, PLANTS[recipe], BlockKind(recipe)).read_text(encoding="utf-8"))
    (loop,) = site["loops"].values()
    edit_manifest(policy := folder / recipe / loop["policy"], "^interval_s = .*", f"interval_s = {INTERVAL_S}")
    loop |= {"plant": recipe, "policy": str(policy), "interval_s": INTERVAL_S, "max_hold_s": 20}
    loop["handshake"]["watchdog_s"] = WATCHDOG_S
    for name, output in loop["outputs"].items():
        loop["outputs"][name] = {key: value for key, value in output.items() if not key.endswith("_node")}
    server = {"endpoint": peer.endpoint, "namespace": f"{NAMESPACE}:{recipe}", "scan_s": 0.1, "policy_deadline_s": 1}
    return site["plants"]["rig"] | server, loop


def site_of(folder, peer, *recipes):
    plants, loops = zip(*(starter(folder, peer, recipe) for recipe in recipes), strict=True)
    tables = {"plants": dict(zip(recipes, plants, strict=True)), "loops": dict(zip(recipes, loops, strict=True))}
    (path := folder / "site.toml").write_text(tomli_w.dumps({"service": {"listen": "127.0.0.1:0"}} | tables))
    return path


def blocks(peer, key, **orders):
    loops = peer.ask(blocks=orders)["blocks"]
    return {recipe: loops[recipe][key] for recipe in PLANTS}


def each(value):
    return dict.fromkeys(PLANTS, value)


@pytest.mark.usefixtures("no_pauses")
async def test_each_recipe_passes_its_check_and_its_drill_unless_its_block_returns_by_itself(tmp_path, peer):
    sites = [site_of(tmp_path / recipe, peer, recipe) for recipe in PLANTS]
    writes, tags, working = blocks(peer, "writes"), blocks(peer, "tags"), blocks(peer, "working")
    assert await asyncio.gather(*(live_problems(load_site(site)) for site in sites)) == [[]] * 3
    assert blocks(peer, "writes") == writes

    returning = site_of(tmp_path / "returning", peer, "rcas")
    returning.write_text(returning.read_text().replace(f"{NAMESPACE}:rcas", f"{NAMESPACE}:returning"))
    failed, *passed = await asyncio.gather(*map(drill, [returning, *sites]))
    assert (failed.result, failed.handed_back) == (Result.FAIL, True)
    assert "can return to remote by itself" in failed.text()
    assert peer.ask()["blocks"]["returning"]["tags"] == tags["rcas"]
    for report in passed:
        assert report.result is Result.PASS, report.text()
    unwatched = {"Watchdog": None, "WatchdogTimer": None}
    for recipe, left in blocks(peer, "tags").items():
        assert left | unwatched == tags[recipe] | unwatched
    assert blocks(peer, "working") == working


@pytest.mark.long
def test_each_recipe_steers_yields_to_the_operator_and_sheds_when_the_gateway_is_killed(tmp_path, peer):
    site = site_of(tmp_path, peer, *PLANTS)
    with gateway_process(site, add_token(site)) as (gateway, api):

        def loops():
            return [api.get(f"/api/v1/loops/{recipe}").json() for recipe in PLANTS]

        def engage():
            for recipe in PLANTS:
                wait_until(lambda r=recipe: api.put(f"/api/v1/loops/{r}/mode", json={"mode": "auto"}).is_success)
            wait_until(lambda: all(loop["phase"] == "engaged" for loop in loops()), "the grants")

        engage()
        blocks(peer, "target", **{recipe: {"target": target} for recipe, target in TARGETS.items()})
        wait_until(lambda: blocks(peer, "value") == pytest.approx(TARGETS, abs=0.3), "the new targets")

        commands = blocks(peer, "commands", **each({"takeOver": True}))
        wait_until(lambda: all(loop["trip"] and loop["phase"] == "idle" for loop in loops()), "the trips")
        assert {loop["trip"]["condition"] for loop in loops()} == {"control_lost"}
        tags = blocks(peer, "tags")
        assert (tags["rcas"]["MODE.TARGET"], tags["plantpax"]["Sts_Hand"], tags["mtp"]["StateAutAct"]) == (8, 1, 0)
        assert (blocks(peer, "commands"), blocks(peer, "inRemote")) == (commands, each(False))

        for recipe in PLANTS:
            api.post(f"/api/v1/loops/{recipe}/acknowledge").raise_for_status()
        engage()
        assert blocks(peer, "inRemote") == each(True)
        commands = blocks(peer, "commands")
        gateway.end(signal.SIGKILL)
    wait_until(lambda: blocks(peer, "inRemote") == each(False), "the sheds", within_s=2 * WATCHDOG_S)
    assert blocks(peer, "commands") == commands
