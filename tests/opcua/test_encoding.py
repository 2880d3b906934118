"""The scan's own encoding, against asyncua's."""

import random
import struct
from datetime import UTC, datetime

import pytest
from asyncua import ua
from asyncua.common.utils import NotEnoughData
from asyncua.ua.ua_binary import struct_to_binary

from plantgate.opcua.encoding import NUMBER_FORMATS, results_of, write_item
from plantgate.opcua.values import KINDS, Slot, reading, write_request
from plantgate.runtime.ports import Poll

NODE = ua.NodeId("Tag", 2)
STATUSES = [None, 0, 0, 0x0700, ua.StatusCodes.GoodLocalOverride, ua.StatusCodes.Uncertain, ua.StatusCodes.BadNoData]


def any_number(chance, kind):
    return NUMBER_FORMATS[kind].unpack(chance.randbytes(NUMBER_FORMATS[kind].size))[0]


def any_result(chance):
    kind, status = chance.choice(list(NUMBER_FORMATS)), chance.choice(STATUSES)
    number = any_number(chance, kind)
    values = [ua.Variant(number, kind)] * 4 + [ua.Variant([number] * 2, kind), ua.Variant("on"), ua.Variant()]
    times = [chance.choice([None, time]) for time in (*[datetime(2026, 1, 1, tzinfo=UTC)] * 2, 7, 7)]
    return ua.DataValue(chance.choice(values), None if status is None else ua.StatusCode(status), *times)


def test_every_result_reads_as_asyncua_has_it_whatever_its_type_status_and_times():
    chance = random.Random(0)
    given = [any_result(chance) for _ in range(1000)]
    results = results_of(len(given), b"".join(map(struct_to_binary, given)))
    assert {type(result) for result in results} == {bool, int, float, ua.DataValue}
    parts = [("Float", None, None), ("Int16", None, 3), ("Int32", 1, None), ("String", None, None)]
    for slot in [Slot.of(NODE, KINDS[name], element, bit) for name, element, bit in parts]:
        for poll in (Poll.LIVE, Poll.ANY_GOOD):
            assert [repr(reading(each, slot, poll)) for each in results] == [
                repr(reading(each, slot, poll)) for each in given
            ]


def test_an_answer_that_is_cut_short_gives_no_results():
    whole = struct_to_binary(ua.DataValue(ua.Variant(1.5, ua.VariantType.Double))) * 2
    for length in range(len(whole)):
        with pytest.raises((struct.error, NotEnoughData)):
            results_of(2, whole[:length])


@pytest.mark.parametrize("element", [None, 12])
def test_a_number_is_written_in_the_bytes_that_asyncua_would_send(element):
    chance = random.Random(0)
    for kind in NUMBER_FORMATS:
        number = any_number(chance, kind)
        assert write_request(Slot.of(NODE, kind, element), number) == write_item(NODE, kind, element, number)
