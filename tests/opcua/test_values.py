"""Reading, writing and describing nodes, against node-opcua."""

import math

import pytest

from plantgate.config.nodes import parse_node
from plantgate.core.records import Text
from plantgate.opcua import session
from plantgate.runtime.ports import LinkError, NodeFacts, Poll
from support.peer import NAMESPACE

EXTREMES = {
    "SByte": -128,
    "Byte": 255,
    "Int16": -32768,
    "UInt16": 65535,
    "Int32": -(2**31),
    "UInt32": 2**32 - 1,
    "Int64": -(2**53),
    "UInt64": 2**53,
    "Float": 0.10000000149011612,
    "Double": 0.1,
    "Boolean": 1,
}


def odd(*names):
    return [parse_node(f"s=Odd.{name}", NAMESPACE) for name in names]


async def test_every_numeric_type_is_written_as_itself(logged_in):
    plant = logged_in()
    facts = await plant.connect(odd(*EXTREMES))
    assert [fact.data_type for fact in facts] == list(EXTREMES)
    assert await plant.write(list(enumerate(map(float, EXTREMES.values())))) == [""] * len(EXTREMES)
    assert await plant.read() == list(EXTREMES.values())


async def test_a_derived_or_abstract_type_is_written_as_its_built_in_one(logged_in):
    plant = logged_in()
    assert [fact.data_type for fact in await plant.connect(odd("Word", "Number"))] == ["UInt16", "Int32"]
    assert await plant.write([(0, 7.0), (1, 8.0)]) == ["", ""]
    assert await plant.read() == [7, 8]


async def test_a_value_that_the_type_cannot_hold_is_never_sent(logged_in):
    plant = logged_in()
    await plant.connect(odd("Int16", "Float", "Boolean", "Byte"))
    before = await plant.read()
    values = [(0, 40000.0), (0, 2.7), (1, math.nan), (1, math.inf), (1, 1e39), (2, 2.0), (3, -1.0)]
    assert await plant.write(values) == ["BadOutOfRange"] * len(values)
    assert await plant.read() == before


async def test_good_sub_codes_are_good_and_uncertain_is_not(logged_in):
    plant = logged_in()
    await plant.connect(
        odd("GoodLocalOverride", "GoodClamped", "UncertainSensorNotAccurate", "BadSensorFailure", "NaN")
    )
    *readings, nan = await plant.read()
    assert readings == [1.5, 1.5, "UncertainSensorNotAccurate", "BadSensorFailure"]
    assert math.isnan(nan)


def test_a_status_keeps_its_name_whatever_its_limit_bits():
    assert session.status_name(session.ua.StatusCode(0x808C0000 | 0x0600)) == "BadSensorFailure"


@pytest.mark.parametrize(
    ("poll", "readings"),
    [
        (Poll.LIVE, ["GoodLocalOverride", "GoodConstant", "GoodNoData", 1.5]),
        (Poll.ANY_GOOD, [1.5, 1.5, "GoodNoData", 1.5]),
    ],
)
async def test_a_forced_value_is_no_measurement_but_will_do_for_what_a_person_enters(logged_in, poll, readings):
    plant = logged_in()
    await plant.connect(odd("GoodLocalOverride", "Constant", "GoodNoData", "GoodClamped"), lambda *_: poll)
    assert await plant.read() == readings


async def test_each_write_of_a_batch_has_its_own_result(logged_in):
    plant = logged_in()
    await plant.connect(odd("Double", "GoodClamped", "Missing", "Text", "Int32"))
    results = await plant.write([(place, 5.0) for place in range(5)])
    assert results == ["", "BadNotWritable", "BadNodeIdUnknown", "BadTypeMismatch", ""]
    assert await plant.read() == [5, 1.5, "BadNodeIdUnknown", Text("12 [red]\\U0000001B[2J"), 5]


async def test_facts_give_type_shape_access_and_unit(logged_in):
    others = [parse_node(text, NAMESPACE) for text in ("s=P101.RemoteSP", "s=Odd", "nsu=urn:other;s=X", "ns=9;i=1")]
    *usable, missing, setpoint, folder, no_uri, no_index = await logged_in().connect(
        odd("Array", "NotForThisUser", "Text", "Missing") + others
    )
    assert usable == [
        NodeFacts(data_type="Double", scalar=False, writable=True, shape=(None,)),
        NodeFacts(data_type="Float", writable=False),
        NodeFacts(data_type="String", writable=True),
    ]
    assert setpoint == NodeFacts(data_type="Float", writable=True, unit="Hz")
    assert (missing.cause, folder.cause) == ("does not exist", "is not a variable")
    assert no_uri.cause == no_index.cause == "is in a namespace that the server does not have"
    assert f"2 = {NAMESPACE}" in no_uri.remedy


async def test_ids_work_as_people_copy_them(logged_in):
    plant = logged_in()
    ids = ['ns=2;s="DB1"."SP"', "NS2|Numeric|70000", "g={09087E75-8E5E-499B-954F-F2A9603DB28A}", "b=AQID"]
    await plant.connect([parse_node(text, NAMESPACE) for text in ids])
    assert await plant.read() == [1, 2, 3, 4]


async def test_a_writable_node_under_a_second_spelling_is_refused(logged_in):
    plant = logged_in()
    first, second = await plant.connect([*odd("Float"), parse_node("ns=2;s=Odd.Float")])
    assert (first.cause, second.cause) == ("", f"is the same node as nsu={NAMESPACE};s=Odd.Float")
    assert await plant.write([(1, 1.0)]) == ["BadNodeIdUnknown"]


async def test_nodes_that_are_not_polled_are_written_but_not_read(logged_in):
    plant = logged_in()
    await plant.connect(odd("GoodClamped", "Float"), lambda place, _: Poll.NEVER if place else Poll.ANY_GOOD)
    assert (await plant.write([(1, 2.0)]), await plant.read()) == ([""], [1.5, "BadTypeMismatch"])


async def test_25_tags_pass_an_operation_limit_of_10(logged_in):
    plant = logged_in()
    await plant.connect(odd("Int32") * 25)
    assert plant.max_writes == 10
    assert await plant.write([(place, float(place)) for place in range(25)]) == [""] * 25
    assert await plant.read() == [24] * 25


async def test_a_limit_that_the_server_does_not_state_is_found(logged_in, monkeypatch):
    monkeypatch.setattr(session, "_LIMIT_NODES", dict.fromkeys(session._LIMIT_NODES, 999_999))
    plant = logged_in()
    await plant.connect(odd("Int32") * 25)
    assert plant.max_writes > 10
    assert await plant.write([(place, float(place)) for place in range(25)]) == [""] * 25
    assert await plant.read() == [24] * 25
    assert plant.max_writes <= 10


async def test_nothing_is_sent_before_a_connect_or_after_a_close(logged_in):
    plant = logged_in()
    with pytest.raises(LinkError, match="not connected"):
        await plant.read()
    await plant.connect(odd("Float"))
    await plant.close()
    with pytest.raises(LinkError, match="not connected"):
        await plant.write([(0, 1.0)])
