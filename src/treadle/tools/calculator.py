"""The `calculator` tool: reads an arithmetic expression and works it out. Nothing is ever run as code."""

import decimal
import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

from treadle.core.events import Json, ToolSpec
from treadle.core.text import suggest
from treadle.tools.arithmetic import CONSTANTS, MOST_DIGITS, Arithmetic
from treadle.tools.base import Tool, ToolContext, ToolError, ToolResult

_LONGEST_EXPRESSION = 4_000
_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|[a-z][a-z0-9]*|\*\*|//|\S")
_SIGNS = str.maketrans(
    {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # the full-width forms
    | dict(zip("×✕·⋅÷∕−–。、[]【】", "****//--.,()()", strict=True))
    | {"π": " pi "}
)
_SUPERSCRIPTS = re.compile("[⁺⁻⁰¹²³⁴-⁹]+")
_GROUPED = re.compile(r"(?<![\w.])\d{1,3},\d{3}(?!\d)")  # in sum(1,500) it could be one number or two
_COMMA_HINT = "Write numbers with a decimal point and no separators, as in 1234.5, and arguments as in max(1, 500)."


class Calculator(Tool):
    read_only = True
    spec = ToolSpec(
        "calculator",
        "Work out an arithmetic expression exactly. It knows + - * / // % ^ ! and brackets, percentages such as 15%, "
        f"{', '.join(CONSTANTS)}, and the functions {', '.join(Arithmetic().functions)}. Angles are in radians.",
        {
            "type": "object",
            "properties": {"expression": {"type": "string", "description": "For example: round(19.99 * 1.07, 2)"}},
            "required": ["expression"],
            "additionalProperties": False,
        },
    )

    def run(self, arguments: Json, context: ToolContext) -> ToolResult:
        return ToolResult(calculate(arguments["expression"]))


def calculate(expression: str) -> str:
    """The result, which says so if it is not exact. Raises `ToolError`."""
    if len(expression) > _LONGEST_EXPRESSION:
        raise ToolError(f"The expression is longer than {_LONGEST_EXPRESSION:,} characters. Work it out in parts.")
    arithmetic = Arithmetic()
    try:
        return arithmetic.written(_Reader(_tokens(expression), arithmetic).whole())
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except (OverflowError, decimal.Overflow, decimal.Underflow):
        raise ToolError(f"A number is too large or too small. The limit is {MOST_DIGITS:,} digits.") from None
    except (ValueError, decimal.InvalidOperation):
        raise ToolError("There is no real result: an argument is out of range, as in sqrt(-1) or ln(0).") from None
    except RecursionError:
        raise ToolError("The expression is nested too deeply. Work it out in parts.") from None


def _tokens(expression: str) -> list[str]:
    if grouped := _GROUPED.search(expression):
        raise ToolError(f"{grouped[0]} could be read in two ways. {_COMMA_HINT}")
    # Normalising the whole text would read 2² as 22.
    text = _SUPERSCRIPTS.sub(lambda run: f"^({unicodedata.normalize('NFKC', run[0])})", expression).translate(_SIGNS)
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    return _TOKEN.findall(text.lower().strip().rstrip("=? "))


def _starts_value(token: str) -> bool:
    return token[:1].isalnum() or token[:1] in ("(", ".", "√")


class _Reader:
    """Recursive descent, with one method for each level of precedence, the loosest first."""

    def __init__(self, tokens: list[str], arithmetic: Arithmetic) -> None:
        self._rest = ["", "", *reversed(tokens)]
        self._arithmetic = arithmetic

    def whole(self) -> Fraction:
        value = self._sum()
        self._expect("")
        return value

    def _sum(self) -> Fraction:
        return self._chain(self._product, "+", "-")

    def _product(self) -> Fraction:
        return self._chain(self._signed, "*", "/", "//", "%")

    def _chain(self, operand: Callable[[], Fraction], *signs: str) -> Fraction:
        value = operand()
        while sign := self._take(*signs):
            value = self._arithmetic.operate(sign, value, operand())
        return value

    def _signed(self) -> Fraction:
        if sign := self._take("+", "-"):
            return self._signed() if sign == "+" else -self._signed()
        value = self._suffixed()
        return self._arithmetic.operate("^", value, self._signed()) if self._take("^", "**") else value

    def _suffixed(self) -> Fraction:
        value = self._value()
        if self._take("!"):
            value = self._arithmetic.call("factorial", [value])
        if self._rest[-1] == "%" and self._rest[-2] in ("+", "-"):
            raise ToolError("A % before a sign could be a percentage or a remainder. Write (10%) - 3 or 10 % (-3).")
        if self._rest[-1] == "%" and not _starts_value(self._rest[-2]):
            self._rest.pop()
            value /= 100
        return value

    def _value(self) -> Fraction:
        if self._take("("):
            value = self._sum()
            self._expect(")")
            return value
        if self._take("√"):
            return self._arithmetic.call("sqrt", [self._value()])
        token = self._rest[-1]
        if re.match(r"\.?[0-9]", token):
            return self._arithmetic.number(self._rest.pop())
        if token in CONSTANTS:
            return self._arithmetic.constant(self._rest.pop())
        if token in self._arithmetic.functions:
            return self._arithmetic.call(self._rest.pop(), self._arguments())
        if token[:1].isalpha():
            raise ToolError(f"Unknown name {token!r}. {suggest(token, [*CONSTANTS, *self._arithmetic.functions])}")
        raise self._surprise("a number")

    def _arguments(self) -> list[Fraction]:
        self._expect("(")
        values = [self._sum()]
        while self._take(","):
            values.append(self._sum())
        self._expect(")")
        return values

    def _take(self, *tokens: str) -> str:
        return self._rest.pop() if self._rest[-1] in tokens else ""

    def _expect(self, token: str) -> None:
        if self._rest[-1] != token:
            raise self._surprise(repr(token) if token else "an operator")
        self._rest.pop()

    def _surprise(self, wanted: str) -> ToolError:
        found = self._rest[-1]
        hint = f" {_COMMA_HINT}" if found == "," else ""
        return ToolError(f"Expected {wanted}, but found {repr(found) if found else 'the end'}.{hint}")
