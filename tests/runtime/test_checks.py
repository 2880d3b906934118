import pytest

from plantgate.config.site import Site
from plantgate.core.records import Feedback, Writes
from plantgate.core.setup import Setup
from plantgate.runtime import checks
from plantgate.runtime.ports import NodeFacts, Poll
from plantgate.runtime.wiring import Wiring
from support.sites import pump_site

COUNTS = {"raw": [0, 27648], "value": [0, 60]}


def wired(**speed):
    document = pump_site()
    document["plants"]["rig"] |= {"user": "apc", "password_env": "PASSWORD"}
    document["loops"]["pump"]["outputs"]["speed"] |= speed
    site = Site.model_validate(document)
    return site.plants["rig"], site.loops["pump"], Wiring(site.plants["rig"], site.loops)


def problems(name, speed=None, **facts):
    plant, loop, wiring = wired(**speed or {})
    usual = NodeFacts(data_type="Float", writable=True)
    flags = dict.fromkeys(["P101.Request", "P101.InControl"], usual._replace(data_type="Boolean"))
    given = [flags.get(node.name, usual)._replace(**facts if node.name == name else {}) for node in wiring.nodes]
    found = checks.heartbeat_breaches("rig", plant, given)
    found += checks.node_breaches("pump", loop, plant, wiring.loops["pump"], given)
    return [f"{breach.key}: {breach.cause}. {breach.remedy}" for breach in found]


@pytest.mark.parametrize(
    ("name", "facts", "told"),
    [
        ("DCS.Heartbeat", {"cause": "does not exist"}, "plants.rig.heartbeat: node s=DCS.Heartbeat does not exist"),
        (
            "P101.RemoteSP",
            {"writable": False},
            'outputs.speed: node s=P101.RemoteSP is read-only for user "apc". Grant',
        ),
        ("PT101.PV", {"readable": False}, "cannot be read"),
        ("PT101.PV", {"scalar": False}, "is an array"),
        ("PT101.PV", {"data_type": "String"}, "of type String"),
        ("PT101.PV", {"unit": "bar"}, "is in bar on the server, not kPa"),
        ("P101.RemoteSP", {"data_type": "Boolean"}, "cannot serve as a setpoint"),
        ("P101.RemoteSP", {"data_type": "Boolean", "speed": {"values": [0, 1, 2]}}, "cannot hold the value 2"),
        ("P101.WorkingSP", {"data_type": "Int16", "speed": {"values": [20, 22.5]}}, "cannot hold the value 22.5"),
        ("P101.Request", {"data_type": "Float"}, "Use a Boolean node, or an integer one that holds only 0 and 1"),
        ("P101.InControl", {"data_type": "Double"}, "cannot serve as in_control"),
        ("P101.Heartbeat", {"data_type": "String"}, "a heartbeat"),
        ("P101.RemoteSP", {"data_type": "Int16", "speed": {"max_move": 0.5}}, "more than max_move"),
        ("P101.RemoteSP", {"data_type": "Byte", "speed": {"scale": COUNTS}}, "cannot hold all of the range"),
        ("P101.WorkingSP", {"unit": "MHz", "speed": {"unit": "mHz"}}, "is in MHz"),
    ],
)
def test_a_node_that_does_not_fit_is_named_with_its_remedy(name, facts, told):
    (problem,) = problems(name, **facts)
    assert told in problem


@pytest.mark.parametrize(
    "facts",
    [
        {"unit": "HZ"},
        {"unit": "1/s", "speed": {"server_unit": "1/s"}},
        {"unit": "counts", "data_type": "Int16", "speed": {"scale": COUNTS}},
        {"data_type": "UInt64"},
    ],
)
def test_other_spellings_and_types_pass(facts):
    assert problems("P101.RemoteSP", **facts) == []


@pytest.mark.parametrize(("keys", "readback"), [({}, 30), ({"readback_scale": "none"}, 13824)])
def test_raw_counts_are_scaled_on_the_way_in_and_out(keys, readback):
    _, loop, wiring = wired(scale=COUNTS, **keys)
    pump = wiring.loops["pump"]
    (feedback,) = pump.sense([13824.0] * len(wiring.nodes), {"target": 30}).outputs
    assert feedback == Feedback(readback, readback, readback, 13824, 13824)
    setup = Setup("pump", loop, 1, "pump", "", (True,), (("Int16", "Int16"),))
    writes = [*pump.raw_writes(setup, Writes(7, (45,))), pump.raw_step(0)]
    written = [(wiring.nodes[at].name, raw) for at, raw in writes]
    assert written == [("P101.RemoteSP", 20736), ("P101.Heartbeat", 7), ("P101.Request", 1)]


@pytest.mark.parametrize(("data_type", "polled"), [("Boolean", Poll.NEVER), ("Int32", Poll.ANY_GOOD)])
def test_the_request_is_read_only_where_it_could_hold_a_third_value(data_type, polled):
    *_, wiring = wired()
    place = wiring.loops["pump"].places["handshake.request"]
    assert wiring.polled(place, NodeFacts(data_type=data_type)) is polled


def test_only_a_measurement_must_be_live():
    document = pump_site()
    document["loops"]["pump"]["inputs"] |= {
        "target": {"node": "s=SP", "unit": "kPa", "valid": [0, 45]},
        "price": {"node": "s=Price", "unit": "EUR", "valid": [0, 9], "entered": True},
    }
    site = Site.model_validate(document)
    wiring = Wiring(site.plants["rig"], site.loops)
    live = [node.name for place, node in enumerate(wiring.nodes) if wiring.polled(place, NodeFacts()) is Poll.LIVE]
    assert live == ["PT101.PV"]
