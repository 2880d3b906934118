"""Elements, bits, text and enumerations, against node-opcua."""

import asyncio
from io import BytesIO

import pytest
from asyncua.ua.ua_binary import nodeid_from_binary

from plantgate.config.nodes import Node
from plantgate.core.records import Text
from plantgate.opcua.session import PlantSession
from plantgate.opcua.values import MAX_TEXT, WIDTHS
from support.peer import NAMESPACE


def odd(name, index=None, bit=None):
    return Node(NAMESPACE, "s", f"Odd.{name}", index, bit)


@pytest.fixture
def requests(monkeypatch):
    """The service and the plant's tags of each request that has any."""
    seen = []

    async def noted(self, service, items, *rest, original=PlantSession._in_batches):
        nodes = [nodeid_from_binary(BytesIO(item)) for item in items if isinstance(item, bytes)]
        if tags := [node.Identifier for node in nodes if node.NamespaceIndex]:
            seen.append((service, *(str(tag).removeprefix("Odd.") for tag in tags)))
        return await original(self, service, items, *rest)

    monkeypatch.setattr(PlantSession, "_in_batches", noted)
    return seen


async def test_each_part_is_a_single_value_and_its_variable_is_read_once(logged_in, requests):
    plant = logged_in()
    parts = [odd("Floats", 3), odd("Words", 1, 8), odd("Floats", 0), odd("Words", 1, 7), odd("Words", 2, 15)]
    facts = await plant.connect([*parts, odd("Flags", 1), odd("Texts", 1)])
    assert [fact.data_type for fact in facts] == ["Float", "Boolean", "Float", *["Boolean"] * 3, "String"]
    assert all(fact.scalar and fact.writable and not fact.only_whole for fact in facts)
    requests.clear()
    assert await plant.read() == [3.5, 1, 0.5, 0, 1, 1, Text("CAS")]
    assert requests == [("read", "Floats", "Words", "Flags", "Texts")]


async def test_a_part_that_cannot_be_is_explained(logged_in):
    expected = {
        odd("Floats", 4): "is past the end of the array, which has 4 elements",
        odd("Words", 3): "is past the end of the array, which has 3 elements",
        odd("Float", 0): "does not exist, as that node is no array",
        odd("Matrix", 0): "is in an array of 2 dimensions",
        odd("Word", bit=16): "is past the end of the UInt16, which has 16 bits",
        odd("Float", bit=0): "does not exist, as that node is of type Float",
        odd("Floats", 0, 0): "does not exist, as that node is of type Float",
        odd("Words", bit=0): "does not exist, as that node is an array",
        odd("Missing", 0, 0): "does not exist",
    }
    plant = logged_in()
    assert [fact.cause for fact in await plant.connect(list(expected))] == list(expected.values())
    assert set(await plant.read()) == set(await plant.write([(0, 1.0), (4, 1.0)])) == {"BadNodeIdUnknown"}


async def test_writing_an_element_or_its_bit_leaves_the_rest(logged_in):
    plant = logged_in()
    await plant.connect(
        [*(odd("Floats", n) for n in range(4)), *(odd("Words", n) for n in range(3)), odd("Words", 0, 3)]
    )
    assert await plant.write([(1, 9.0), (7, 1.0), (2, 8.0)]) == [""] * 3
    assert await plant.read() == [0.5, 9, 8, 3.5, 8, 0x0101, -1, 1]


@pytest.mark.parametrize("kind", WIDTHS)
async def test_the_highest_and_lowest_bits_of_each_integer_type_are_written_alone(logged_in, kind):
    plant, top = logged_in(), WIDTHS[kind] - 1
    await plant.connect([odd(kind), *(odd(kind, bit=bit) for bit in (top, 0, 1, 2))])
    assert await plant.write([(0, 2.0)]) == await plant.write([(1, 1.0)]) == await plant.write([(2, 1.0)]) == [""]
    sign = -1 if kind.startswith(("Int", "S")) else 1
    assert await plant.read() == [float(sign * 2**top + 3), 1, 1, 1, 0]
    assert await plant.write([(1, 0.0), (3, 0.0)]) == ["", ""]
    assert await plant.read() == [1, 0, 1, 0, 0]


async def test_bits_of_one_word_go_as_one_write_after_a_fresh_read_and_only_if_they_change(logged_in, requests):
    plant, other = logged_in(), logged_in()
    await plant.connect([odd("Word", bit=0), odd("Float"), odd("Word", bit=1)])
    await other.connect([odd("Word")])
    await plant.read()
    await other.write([(0, 64.0)])
    requests.clear()
    assert await plant.write([(0, 1.0), (1, 5.0), (2, 1.0)]) == [""] * 3
    assert await plant.write([(0, 1.0), (2, 2.0)]) == ["", "BadOutOfRange"]
    assert requests == [("read", "Word"), ("write", "Float", "Word"), ("read", "Word")]
    assert await other.read() == [67]


async def test_our_own_writes_to_one_word_take_turns(logged_in):
    plant = logged_in()
    await plant.connect([*(odd("Word", bit=bit) for bit in range(8)), odd("Word")])
    await plant.write([(8, 0.0)])
    await asyncio.gather(*(plant.write([(bit, 1.0)]) for bit in range(8)))
    assert (await plant.read())[8] == 255


async def test_text_is_read_and_written_as_text(logged_in):
    plant = logged_in()
    await plant.connect([odd("Mode"), odd("Localized"), odd("Texts", 0), odd("Float")])
    assert (await plant.read())[:3] == [Text("AUT"), Text("Läuft"), Text("MAN")]
    assert await plant.write([(0, "BadNews"), (1, "x" * 5000), (2, "RCAS\0\0"), (3, "5")]) == [
        *[""] * 3,
        "BadTypeMismatch",
    ]
    assert (await plant.read())[:3] == [Text("BadNews"), Text("x" * MAX_TEXT), Text("RCAS")]
    assert await plant.landed([(0, "BadNews"), (2, "MAN")], 0) == [True, False]


async def test_an_enumeration_is_a_number_with_names(logged_in):
    plant = logged_in()
    facts = await plant.connect([odd(name) for name in ("Sparse", "Dense", "States", "Valued", "Int32")])
    assert [fact.names for fact in facts] == [
        ((16, "AUTO"), (64, "RCAS")),
        ((0, "Off"), (1, "On")),
        ((0, "Shut"), (1, "Open")),
        ((2, "Slow"), (8, "Fast")),
        (),
    ]
    assert await plant.write([(0, 64.0)]) == [""]
    assert (await plant.read())[:4] == [64, 1, 1, 8]
