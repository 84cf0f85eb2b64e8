"""The calculator tool. It reads arithmetic as people and small models write it, and refuses ambiguous input."""

import math
import operator
import re
import sys
from collections.abc import Callable
from fractions import Fraction

from mas_runtime import tool

# A Fraction is exact. A float is not, and only its first 15 digits are trusted.
Number = Fraction | float

MAX_LENGTH = 1000
MAX_DEPTH = 50
MAX_DIGITS = 1000
_LIMIT = 10**MAX_DIGITS
_TOO_LARGE = f"the number is too large: the limit is {MAX_DIGITS} digits, or 1e308 when it is not whole"
_TOO_SMALL = "the number is too close to zero: the limit is 1e-307"
_NO_SEPARATORS = "a comma could part thousands or arguments here; write the numbers with no thousands separators"


@tool(effect="read")
def calculator(expression: str) -> dict[str, int | float]:
    """Work out an arithmetic expression exactly.

    Args:
        expression: Numbers, + - * / ^, brackets, and functions such as sqrt, round and ln. No words or units.
    """
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than {MAX_LENGTH} characters; work it out in parts")
    try:
        found = _ExpressionParser(_normalised(expression)).parse()
        value = _rounded_to_fraction(found)
        every_digit_is_known = isinstance(found, Fraction) or _abs(found) < 1e15
        return {"result": int(value) if value.denominator == 1 and every_digit_is_known else _to_float(value)}
    except ZeroDivisionError:
        raise ValueError("division by zero has no result") from None
    except OverflowError:
        raise ValueError(_TOO_LARGE) from None


def _rounded_to_fraction(value: Number) -> Fraction:
    """The value as a fraction. A float is rounded to 15 digits, which removes its rounding error."""
    return value if isinstance(value, Fraction) else Fraction(f"{value:.15g}")


def _to_float(value: Number) -> float:
    if value and abs(float(value)) < sys.float_info.min:
        raise ValueError(_TOO_SMALL)
    return float(value)


def _bounded(value: Number) -> Number:
    if isinstance(value, Fraction):
        return value if max(abs(value.numerator), value.denominator) < _LIMIT else _to_float(value)
    if not math.isfinite(value):
        raise ValueError(_TOO_LARGE)
    return _to_float(value)


def _abs(value: Number) -> Number:
    return -value if value < 0 else value


def _add(left: Number, right: Number) -> Number:
    total = left + right
    only_noise_is_left = isinstance(total, float) and abs(total) < _abs(left) * 2e-15
    return 0.0 if only_noise_is_left else total


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        bits = max(abs(base.numerator), base.denominator).bit_length() - 1
        if bits * abs(exponent) <= _LIMIT.bit_length():
            return base**exponent.numerator
    if base < 0 and exponent != int(exponent):
        raise ValueError("a negative number to a fractional power has no real result; for a cube root use cbrt")
    result: float = _to_float(base) ** float(exponent)
    if base and not result:
        raise ValueError(_TOO_SMALL)
    return result


def _sqrt(value: Number) -> Number:
    if value < 0:
        raise ValueError("a negative number has no real square root")
    if isinstance(value, Fraction):
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
        if root * root == value:
            return root
    return math.sqrt(_to_float(value))


def _round(value: Number, digits: Number = 0) -> Number:
    """Halves go away from zero, as taught in school."""
    if digits != int(digits) or _abs(digits) > 100:
        raise ValueError("round takes a whole number of digits, at most 100")
    scale = Fraction(10) ** int(digits)
    return math.floor(abs(_rounded_to_fraction(value)) * scale + Fraction(1, 2)) / scale * (1 if value > 0 else -1)


def _log(value: Number, base: Number | None = None) -> Number:
    if base is None:
        raise ValueError("log needs a base: write ln(x), log10(x) or log(x, base)")
    return _real(math.log)(value) / _real(math.log)(base)


def _real(function: Callable[[float], float]) -> Callable[[Number], Number]:
    def checked(value: Number) -> Number:
        argument = _to_float(value)
        try:
            return function(argument)
        except ValueError:
            raise ValueError(f"{function.__name__} has no real result for {argument:g}") from None

    return checked


def _trigonometric(function: Callable[[float], float]) -> Callable[[Number], Number]:
    def at(angle: Number) -> Number:
        if _abs(angle) > 10**6:
            raise ValueError("the angle is too large: the limit is a million radians")
        result = function(_to_float(angle))
        return 0.0 if abs(result) < _abs(angle) * 1e-15 else result

    return at


def _on_whole_numbers(function: Callable[..., int], limit: int = _LIMIT) -> Callable[..., Number]:
    def checked(*values: Number) -> Number:
        numbers = [_rounded_to_fraction(value) for value in values]
        if any(number < 0 or number.denominator != 1 for number in numbers):
            raise ValueError(f"{function.__name__} takes whole numbers that are not negative")
        # The work of a factorial or a combination grows with its smallest argument.
        if min(numbers) > limit or max(numbers) > limit**5:
            raise ValueError(f"the numbers are too large for {function.__name__}")
        return Fraction(function(*map(int, numbers)))

    return checked


_sin, _cos, _factorial = _trigonometric(math.sin), _trigonometric(math.cos), _on_whole_numbers(math.factorial, 1000)
_UNARY: dict[str, Callable[[Number], Number]] = {
    "sqrt": _sqrt,
    "abs": _abs,
    "floor": lambda value: Fraction(math.floor(_rounded_to_fraction(value))),
    "ceil": lambda value: Fraction(math.ceil(_rounded_to_fraction(value))),
    "trunc": lambda value: Fraction(math.trunc(_rounded_to_fraction(value))),
    "factorial": _factorial,
    "exp": lambda value: math.exp(value) or _power(math.e, value),
    "ln": _real(math.log),
    "sin": _sin,
    "cos": _cos,
    "tan": lambda angle: _sin(angle) / _cos(angle),
    **{name: _real(getattr(math, name)) for name in ("cbrt", "log10", "log2", "asin", "acos", "atan")},
    **{name: _real(getattr(math, name)) for name in ("sinh", "cosh", "tanh", "radians", "degrees")},
}
# Each function, with its minimum and maximum number of arguments.
_FUNCTIONS: dict[str, tuple[Callable[..., Number], int, int]] = {
    **{name: (function, 1, 1) for name, function in _UNARY.items()},
    "round": (_round, 1, 2),
    "log": (_log, 1, 2),
    "pow": (_power, 2, 2),
    "comb": (_on_whole_numbers(math.comb, 2000), 2, 2),
    "perm": (_on_whole_numbers(math.perm, 2000), 2, 2),
    "gcd": (_on_whole_numbers(math.gcd), 2, 20),
    "lcm": (_on_whole_numbers(math.lcm), 2, 20),
    "hypot": (math.hypot, 2, MAX_LENGTH),
    "min": (lambda *values: min(values), 1, MAX_LENGTH),
    "max": (lambda *values: max(values), 1, MAX_LENGTH),
    "sum": (lambda *values: sum(values), 1, MAX_LENGTH),
    "mean": (lambda *values: sum(values) / len(values), 1, MAX_LENGTH),
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_PRODUCTS: dict[str, Callable[[Number, Number], Number]] = {
    "*": operator.mul,
    "/": operator.truediv,
    "//": lambda left, right: Fraction(_rounded_to_fraction(left) // _rounded_to_fraction(right)),
    "mod": lambda left, right: _rounded_to_fraction(left) % _rounded_to_fraction(right),
}
_CURRENCY = r"[$€£¥₹₩₽₺₪]|(?<![a-z])(?:dollars?|euros?|usd|eur|gbp)\b"
_REWRITES = (
    (r"(?<![=<>!])=\s*(?:-?[0-9][0-9.,]*|\?)?$|\?$", ""),  # A small model often adds its own guess at the result.
    (r"\bmath\.log\(([^(),]*)\)", r"ln(\1)"),
    (r"\b(?:math|numpy|np)\.", ""),
    (r"\(\s*\[([^][]*)\]\s*\)", r"(\1)"),
    (r"\b(sin|cos|tan)\(\s*(-?[0-9.]+)\s*(?:°|deg|degrees?)\s*\)", r"\1(radians(\2))"),
    (r"(?:\bthe )?\bsquare root of ([0-9.,]+)\s*$", r"√\1"),
    (r"\*\*|\b(?:raised )?to the power(?: of)?\b", "^"),
    (r"²(?![²³])|\bsquared\b", "^2 "),
    (r"³(?![²³])|\bcubed\b", "^3 "),
    (r"[×·⋅∗]|\btimes\b|\bmultiplied by\b|(?<![a-z])(?<!\b0)x(?=\s*[0-9(.])", "*"),
    (r"[÷∕]|\bdivided by\b", "/"),
    (r"[−–]|\bminus\b", "-"),
    (r"\bplus\b", "+"),
    (r" ?\bper ?cent\b", "%"),
    (r"(?<!\s)%(?=[0-9(])|(?<=\s)%(?=\s*-?[0-9(.√]|\s*[a-z0-9]+\()|\bmodulo\b", " mod "),
    (r"\b(?:average|avg)\b", "mean"),
    ("π", " pi "),
)
_DECIMALS = r"(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?"
_PLAIN = rf"(?:[0-9]+(?:_[0-9]{{3}})*|(?=\.[0-9])){_DECIMALS}"
_GROUPED = rf"[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+(?![0-9]){_DECIMALS}"
_NAME = r"[a-z_][a-z0-9_]*"


def _normalised(expression: str) -> str:
    text = " ".join(expression.lower().split()).strip("`\"' ")
    if len({name.rstrip("s") for name in re.findall(_CURRENCY, text)}) > 1:
        raise ValueError("the amounts name more than one currency; write numbers only")
    text = re.sub(_CURRENCY, " ", text).strip()
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


class _ExpressionParser:
    """A recursive descent parser that evaluates as it reads. Each step is bounded, so the length limits the time."""

    def __init__(self, text: str) -> None:
        self.rest = text.strip()
        self.depth = 0
        self.commas_separate_arguments = False

    def take(self, pattern: str) -> str:
        found = re.match(pattern, self.rest)
        if not found:
            return ""
        self.rest = self.rest[found.end() :].lstrip()
        return found[0]

    def syntax_error(self, expected: str) -> ValueError:
        if word := re.match(r"[^\W\d]\w*", self.rest):
            cause = f"'{word[0][:30]}' is not a number or an operator; leave out words and units"
        elif self.rest.startswith(","):
            cause = "a comma is out of place; write decimals with a point, and one expression at a time"
        else:
            cause = f"expected {expected} " + (f"at {self.rest[:20]!r}" if self.rest else "at the end")
        return ValueError(f"{cause}. Only arithmetic works, such as (12.5 + 3) * 4")

    def parse(self) -> Number:
        value = self.sum()
        if self.rest:
            raise self.syntax_error("an operator")
        return value

    def sum(self) -> Number:
        total, is_percentage = self.term()
        while sign := self.take(r"[-+]"):
            value, adds_percentage = self.term()
            # 200 + 10% is 220 on a pocket calculator and 200.1 on paper. For 1 + 10% they agree.
            if adds_percentage != is_percentage and total != 1:
                raise ValueError("say what the percentage is of, as in 200 + 10% of 200, or 200 * 1.1")
            total, is_percentage = (
                _bounded(_add(total, value if sign == "+" else -value)),
                is_percentage and adds_percentage,
            )
        return total

    def term(self) -> tuple[Number, bool]:
        """The value of a product, and whether it is nothing but a percentage."""
        is_percentage = bool(re.match(r"-?[0-9.,]+ ?%\s*(?:[-+),]|$)", self.rest))
        value, symbol = self.signed(), "*"
        while True:
            if found := self.take(r"\*|//|/|mod\b"):
                symbol = found
            elif symbol == "/" and _abs(value) < 1 and self.take(r"of\b"):
                symbol = "*"
            elif not re.match(rf"\(|√|(?:pi|tau)\b|(?:{'|'.join(_FUNCTIONS)})\(", self.rest):
                return value, is_percentage
            elif symbol != "*":
                raise ValueError("a product after a division can be read two ways; write * and use brackets")
            value = _bounded(_PRODUCTS[symbol](value, self.signed()))

    def signed(self) -> Number:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ValueError(f"the expression nests more than {MAX_DEPTH} deep; work it out in parts")
        if sign := self.take(r"[-+√]"):
            value = self.signed()
            value = _sqrt(value) if sign == "√" else -value if sign == "-" else value
        else:
            value = self.suffixed()
            if self.take(r"\^"):
                value = _bounded(_power(value, self.signed()))
        self.depth -= 1
        return value

    def suffixed(self) -> Number:
        value = self.operand()
        while scale := self.take(rf"(?:{'|'.join(_SCALES)})s?\b"):
            value = _bounded(value * _SCALES[scale.removesuffix("s")])
        if self.take(r"!(?![!=])"):
            value = _bounded(_factorial(value))
        if self.take(r"%(?!\s*\()"):
            value = _bounded(value / 100 * (self.signed() if self.take(r"of\b") else 1))
        return value

    def operand(self) -> Number:
        if digits := self.take(_PLAIN if self.commas_separate_arguments else f"{_GROUPED}|{_PLAIN}"):
            if abs(int(digits.partition("e")[2] or 0)) > MAX_DIGITS:
                raise ValueError(_TOO_SMALL if "e-" in digits else _TOO_LARGE)
            return _bounded(Fraction(digits.replace(",", "")))
        if bracket := self.take(r"[(\[]"):
            return self.bracketed(")" if bracket == "(" else "]", several=False)[0]
        if name := self.take(rf"{_NAME}(?=\s*\()"):
            return _CONSTANTS[name] if name in _CONSTANTS else self.call(name)
        if name := self.take(rf"(?:{'|'.join(_CONSTANTS)})\b"):
            return _CONSTANTS[name]
        raise self.syntax_error("a number")

    def call(self, name: str) -> Number:
        if name not in _FUNCTIONS:
            raise ValueError(f"there is no function '{name[:30]}'; there are {', '.join(sorted(_FUNCTIONS))}")
        function, fewest, most = _FUNCTIONS[name]
        self.take(r"\(")
        before = self.rest
        arguments = self.bracketed(")", several=most > 1)
        written = before.removesuffix(self.rest)
        while (outer := re.sub(r"\([^()]*\)", "_", written)) != written:
            written = outer
        # max(1,299) is two arguments, but max(1,299, 5), max(1,000) and log(1,500) are more likely something else.
        doubtful = (most == 2 and fewest == 1) or ", " in written or re.search(r",0[0-9]{2}", written)
        if most > 1 and doubtful and re.search(rf"(?<![0-9.]){_GROUPED}", written):
            raise ValueError(_NO_SEPARATORS)
        if not fewest <= len(arguments) <= most:
            raise ValueError(f"{name} cannot take {len(arguments)} arguments; it needs {fewest}")
        return _bounded(function(*arguments))

    def bracketed(self, closing: str, several: bool) -> list[Number]:
        outside, self.commas_separate_arguments = self.commas_separate_arguments, several
        values = [self.sum()]
        while several and self.take(","):
            values.append(self.sum())
        if not self.take(re.escape(closing)):
            raise self.syntax_error(f"an operator or '{closing}'")
        self.commas_separate_arguments = outside
        return values
