"""The calculator's numbers. They are fractions, so they stay exact until a step has no exact result."""

import decimal
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from treadle.core.text import counted
from treadle.tools.base import ToolError

MOST_DIGITS = 3_000
CONSTANTS = {
    "pi": Fraction("3.14159265358979323846264338327950288419716939937510582097494"),
    "e": Fraction("2.71828182845904523536028747135266249775724709369995957496697"),
}
_PI = CONSTANTS["pi"]
_LARGEST = 10**MOST_DIGITS
_WORKING_DIGITS = 60
_SHOWN_DIGITS = 15  # what a float can vouch for
_DECIMAL_NOISE, _FLOAT_NOISE = Fraction(1, 10**50), Fraction(5, 10**16)  # as a share of the value
_OPERATORS: dict[str, Callable[[Fraction, Fraction], Fraction | int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}


def _context(digits: int) -> decimal.Context:
    traps: list[type[decimal.DecimalException]] = [decimal.InvalidOperation, decimal.Overflow, decimal.Underflow]
    return decimal.Context(digits, Emax=MOST_DIGITS - 1, Emin=-MOST_DIGITS, traps=traps)


def _decimal(value: Fraction, context: decimal.Context) -> Decimal:
    return context.divide(value.numerator, value.denominator)


def _whole(value: Fraction) -> int:
    if value.denominator != 1:
        raise ToolError("That function takes whole numbers.")
    return value.numerator


def _round(value: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    """Halves go away from zero, as on an invoice."""
    scale = Fraction(10) ** max(min(_whole(places), MOST_DIGITS), -MOST_DIGITS)
    return math.floor(abs(value) * scale + Fraction(1, 2)) / scale * (-1 if value < 0 else 1)


def _factorial(value: Fraction) -> int:
    if value > MOST_DIGITS:
        raise OverflowError
    return math.factorial(_whole(value))


def _combinations(total: Fraction, chosen: Fraction) -> int:
    if min(chosen, total - chosen) * _whole(total).bit_length() > 50 * MOST_DIGITS:
        raise OverflowError
    return math.comb(_whole(total), _whole(chosen))


def _sine(angle: Fraction) -> float:
    """Whole half turns come off exactly, so sin(pi) is 0 and tan(pi/2) has no value."""
    if abs(angle) > 10**30:
        raise ValueError
    half_turns = round(angle / _PI)
    return math.sin(angle - half_turns * _PI) * (-1 if half_turns % 2 else 1)


class Arithmetic:
    """The steps of one calculation, which remembers whether any of them was rounded."""

    def __init__(self) -> None:
        self._exact, self._noise = True, _DECIMAL_NOISE
        self.functions: dict[str, Callable[..., Fraction | float]] = {
            "abs": abs,
            "round": _round,
            "floor": math.floor,
            "ceil": math.ceil,
            "min": lambda *values: min(values),
            "max": lambda *values: max(values),
            "sum": lambda *values: sum(values),
            "mean": lambda *values: sum(values) / len(values),
            "sqrt": lambda value: self._in_decimal(decimal.Context.sqrt, value),
            "pow": self._power,
            "exp": lambda value: self._in_decimal(decimal.Context.exp, value),
            "ln": lambda value: self._in_decimal(decimal.Context.ln, value),
            "log": self._logarithm,
            "log10": lambda value: self._in_decimal(decimal.Context.log10, value),
            "log2": lambda value: self._logarithm(value, Fraction(2)),
            "sin": _sine,
            "cos": lambda angle: _sine(angle + _PI / 2),
            "tan": lambda angle: _sine(angle) / _sine(angle + _PI / 2),
            "asin": math.asin,
            "acos": math.acos,
            "atan": math.atan,
            "radians": lambda angle: angle * self.constant("pi") / 180,
            "degrees": lambda angle: angle * 180 / self.constant("pi"),
            "factorial": _factorial,
            "comb": _combinations,
            "gcd": lambda first, second: math.gcd(_whole(first), _whole(second)),
            "lcm": lambda first, second: math.lcm(_whole(first), _whole(second)),
        }

    def number(self, digits: str) -> Fraction:
        return self._bounded(Fraction(_context(len(digits)).create_decimal(digits)))

    def constant(self, name: str) -> Fraction:
        self._exact = False
        return CONSTANTS[name]

    def operate(self, sign: str, left: Fraction, right: Fraction) -> Fraction:
        return self._bounded(self._power(left, right) if sign == "^" else _OPERATORS[sign](left, right))

    def call(self, name: str, values: list[Fraction]) -> Fraction:
        try:
            return self._bounded(self.functions[name](*values))
        except TypeError:
            raise ToolError(f"{name} does not take {counted(len(values), 'argument')}.") from None

    def written(self, value: Fraction) -> str:
        if not self._exact:
            rounded = _decimal(value, _context(_SHOWN_DIGITS)).normalize(_context(_SHOWN_DIGITS))
            return f"{rounded:{'f' if abs(rounded.adjusted()) < _SHOWN_DIGITS else 'e'}} (approximately)"
        context = _context(4 * MOST_DIGITS)  # room for any quotient that ends
        in_full = _decimal(value, context)
        if not context.flags[decimal.Inexact]:
            return f"{in_full:f}"
        rounded = _decimal(value, _context(2 * _SHOWN_DIGITS + max(in_full.adjusted(), 0)))
        return f"{rounded:f} (rounded; exactly {value})" if value.denominator < 10**30 else f"{rounded:f} (rounded)"

    def _bounded(self, result: Fraction | float) -> Fraction:
        if isinstance(result, float):
            self._exact, self._noise = False, _FLOAT_NOISE
        value = Fraction(result)
        if not self._exact and abs(value - (nearest := round(value))) < self._noise * abs(nearest):
            value = Fraction(nearest)  # or floor(log2(8)) would be 2
        if max(abs(value.numerator), value.denominator) < _LARGEST:
            return value
        return self._in_decimal(decimal.Context.plus, value)

    def _power(self, base: Fraction, exponent: Fraction) -> Fraction:
        bits = max(abs(base.numerator), base.denominator).bit_length() - 1
        if not base and exponent < 0:
            raise ZeroDivisionError
        if exponent.denominator == 1 and bits * abs(exponent) < _LARGEST.bit_length():
            return base**exponent.numerator
        if abs(exponent) > 10**30 and base:  # beyond this, rounding the base would spoil the result
            raise OverflowError
        return self._in_decimal(decimal.Context.power, base, exponent)

    def _logarithm(self, value: Fraction, base: Fraction | None = None) -> Fraction:
        if base is None:
            raise ToolError("Say which logarithm: ln(x), log10(x), log2(x) or log(x, base).")
        return self._in_decimal(decimal.Context.ln, value) / self._in_decimal(decimal.Context.ln, base)

    def _in_decimal(self, step: Callable[..., Decimal], *values: Fraction) -> Fraction:
        context = _context(_WORKING_DIGITS)
        result = step(context, *(_decimal(value, context) for value in values))
        if not result.is_finite():
            raise ValueError
        self._exact &= not context.flags[decimal.Inexact]
        return Fraction(result)
