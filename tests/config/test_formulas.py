import math

import numpy as np
import pytest

from plantgate.config.formulas import parse_formula
from plantgate_common.problems import BadValueError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.16 * flow * (TI1.PV - 25)", 1.16 * 4 * 45),
        ("max(0, flow - 5, -3) + min(flow, 2)\n + sqrt(flow) ** 3 / abs(-2)", 6),
        ("log(exp(flow)) + log10(100) + flow ** -1", 6.25),
    ],
)
def test_floats_and_arrays_give_the_same_value(text, expected):
    formula = parse_formula(text)
    assert formula({"flow": 4, "TI1.PV": 70.0}) == pytest.approx(expected)
    assert type(formula({"flow": 4, "TI1.PV": 70.0})) is float
    assert formula({"flow": np.full(3, 4.0), "TI1.PV": 70.0}) == pytest.approx([expected] * 3)


@pytest.mark.parametrize("text", ["1 / (a - 9)", "sqrt(-a)", "a ** a ** a ** a", "(-a) ** 0.5", "max(log(-a), 1)"])
def test_arithmetic_with_no_answer_is_not_finite(text):
    assert not math.isfinite(parse_formula(text)({"a": 9}))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[(text, "not arithmetic") for text in ("", "a +", "a = 1", "a; b", "round(a)", "a.real()", "'a' * 3", "a[0]")],
        *[(text, "not arithmetic") for text in ("a if a else 1", "a > 1", "True", "1j", "max(*a, 1)", "(a + 1).real")],
        ("a ^ 2", "'\\^'"),
        ("a # note\n + 1", "'#'"),
        ("9 ** 9 ** 9", "power"),
        ("a * 1" + "0" * 400, "finite"),
        ("a / (1 - 1)", "zero"),
        ("min(a)", "is given 1"),
        ("-" * 900 + "a", "inside one another"),
        ("(" * 400 + "a" + ")" * 400, "not arithmetic"),
        ("a + " * 300 + "a", "longer"),
    ],
)
def test_what_is_not_bounded_arithmetic_is_refused(text, cause):
    with pytest.raises(BadValueError, match=cause):
        parse_formula(text)


@pytest.mark.parametrize(
    ("text", "remedy"), [("2 * prise", "Did you mean price"), ("steam-flow", "Rename steam-flow"), ("z", "Use these")]
)
def test_an_unknown_name_gets_a_next_step(text, remedy):
    with pytest.raises(BadValueError, match=remedy):
        parse_formula(text).check_names(["price", "steam-flow"])
