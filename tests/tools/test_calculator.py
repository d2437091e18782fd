import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.calls import call

from treadle.tools.arithmetic import Arithmetic
from treadle.tools.base import ToolError
from treadle.tools.calculator import Calculator


def result(expression):
    return call(Calculator(), expression=expression).text


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("(17+25)*3", "126"),
        ("0.1 + 0.2", "0.3"),
        ("1/3*3", "1"),
        ("2^100", str(2**100)),
        ("2**-2", "0.25"),
        ("-2^2", "-4"),
        ("2^3^2", "512"),
        ("7 // 2 + 7 % 2", "4"),
        ("200 * 15%", "30"),
        ("1e3 + .5 + 007", "1007.5"),
        ("round(2.675, 2) + round(-0.5)", "1.68"),
        ("round(1250, -2)", "1300"),
        ("sqrt(1.44) + √16", "5.2"),
        ("5! + comb(5, 2) + gcd(12, 18)", "136"),
        ("mean(1, 2) + MAX(1, 5)", "6.5"),
        ("（１７＋２５）×３＝？", "126"),
        ("１０÷４－１．５", "1"),
        ("٣ + 2² − 10⁻¹", "6.9"),
        ("123456789012345678901234567890.1 * 10", "1234567890123456789012345678901"),
        ("1/3", "0.333333333333333333333333333333 (rounded; exactly 1/3)"),
        ("sqrt(2)", "1.4142135623731 (approximately)"),
        ("sin(π) + cos(pi/2)", "0 (approximately)"),
        ("sin(radians(30))", "0.5 (approximately)"),
        ("floor(log2(8)) + floor(1000^(1/3))", "13 (approximately)"),
        ("floor(degrees(atan(1))) + floor(asin(1) * 2 / pi)", "46 (approximately)"),
        ("exp(100)", "2.68811714181614e+43 (approximately)"),
        ("round((1 + 0.05/365)^(365*30), 4)", "4.4812 (approximately)"),
    ],
)
def test_results(expression, expected):
    assert result(expression) == expected


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        *((huge, "too large") for huge in ("9**9**9", "1e999999999", "10^3000", "99999!", "comb(10^9, 10^8)")),
        *((huge, "too large") for huge in ("exp(10^9)", "0.5^(10^12)", "10^2000 * 10^2000", "1e" + "9" * 30)),
        *((zero, "by zero") for zero in ("1/0", "1 % 0", "0^-1", "tan(pi/2)", "log(2, 1)")),
        *((unreal, "no real result") for unreal in ("sqrt(-1)", "ln(0)", "asin(2)", "(-8)^0.5", "(-1)!")),
        ("1,000 + 1", "no separators"),
        ("sum(1,500, 2,300)", "1,500 could be read in two ways"),
        ("1 000", "Expected an operator"),
        ("7 % -3", "percentage or a remainder"),
        ("log(100)", "which logarithm"),
        ("sqr(4)", "Did you mean 'sqrt'"),
        ("sqrt(1, 2)", "does not take 2"),
        ("2.5!", "whole numbers"),
        ("__import__('os')", "Expected a number"),
        ("", "found the end"),
        ("(" * 1500 + "1" + ")" * 1500, "too deeply"),
        ("1+" * 5000, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_say_why(expression, reason):
    with pytest.raises(ToolError, match=reason):
        result(expression)


@given(st.decimals(-1000, 1000, places=6), st.decimals(-1000, 1000, places=6), st.decimals(-1000, 1000, places=3))
def test_decimal_sums_and_products_are_exact(a, b, c):
    assert Fraction(result(f"{a} - {b} * {c}")) == Fraction(a) - Fraction(b) * Fraction(c)


@given(st.sampled_from(["sin", "cos", "tan", "atan", "exp"]), st.integers(-400, 400))
def test_functions_agree_with_the_standard_library(name, eighths):
    assert float(result(f"{name}({eighths}/8)").split()[0]) == pytest.approx(getattr(math, name)(eighths / 8), 1e-13)


NUMBERS = st.sampled_from(["0", "1", "-1", "0.5", "3", "1e2999", "1e-2999", "9" * 40, "pi"])
EXPRESSIONS = st.recursive(
    NUMBERS,
    lambda inner: (
        st.builds("({}){}({})".format, inner, st.sampled_from(["+", "*", "/", "//", "%", "^"]), inner)
        | st.builds("{}({})".format, st.sampled_from(list(Arithmetic().functions)), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(list(Arithmetic().functions)), inner, inner)
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(EXPRESSIONS | st.text() | st.text("0123456789.e+-*/%^!(), √²π"))
def test_any_input_gives_a_number_or_a_refusal(expression):
    try:
        text = result(expression)
    except ToolError as refusal:
        assert str(refusal)
    else:
        Fraction(text.split()[0])
