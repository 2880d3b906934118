import pytest

from plantgate_common.units import same_unit


@pytest.mark.parametrize(
    "pair", [("kPa", " KPA "), ("MPa", "MPA"), ("rpm", "RPM"), ("L/min", "L/MIN"), ("m3/h", "M3/H"), ("mA", "ma")]
)
def test_letter_case_does_not_make_another_unit(pair):
    assert same_unit(*pair)
    assert same_unit(*reversed(pair))


@pytest.mark.parametrize(
    "pair", [("mPa", "MPa"), ("mW", "MW"), ("mΩ", "MΩ"), ("kg/mL", "kg/ML"), ("mJ/kg", "MJ/KG"), ("kPa", "bar")]
)
def test_milli_is_not_mega_anywhere_in_a_unit(pair):
    assert not same_unit(*pair)
    assert not same_unit(*reversed(pair))
