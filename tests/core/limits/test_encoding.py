import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plantgate.config.site import Scale
from plantgate.core.limits.encoding import NUMBERS, Encoding

COUNTS = Scale(raw=(0, 27648), value=(0, 60))


@given(st.sampled_from(sorted(NUMBERS)), st.sampled_from([None, COUNTS]), st.floats(-1e6, 1e6))
def test_a_value_lies_between_its_neighbours_and_both_can_be_held(data_type, scale, value):
    encoding = Encoding(data_type, scale)
    below, above = encoding.around(value)
    assert below <= value <= above
    assert encoding.nearest(value) in (below, above)
    for neighbour in filter(math.isfinite, (below, above)):
        assert encoding.nearest(neighbour) == neighbour


@pytest.mark.parametrize("value", [0.1, -0.1, 60.1, 1e-50, -1e-50])
def test_float_neighbours_are_adjacent_singles(value):
    below, above = Encoding("Float").around(value)
    assert below < value < above
    assert float(np.nextafter(np.float32(below), np.float32(1e9))) == above


def test_there_is_no_neighbour_past_the_end_of_a_type():
    assert Encoding("Int16").around(40000) == (32767, math.inf)
    assert Encoding("Byte").around(-1) == (-math.inf, 0)
    assert Encoding("Float").around(1e300)[1] == math.inf


def test_raw_counts_scale_both_ways():
    encoding = Encoding("Int16", COUNTS)
    assert encoding.raw(30) == 13824
    assert encoding.nearest(30.0001) == 30
    assert encoding.count == pytest.approx(60 / 27648)
    assert Encoding("Float").count == 0
