"""Parse a contrast, such as `faces - (places + tools)/2`, into a weight for each condition."""

import re
import unicodedata
from collections.abc import Collection
from fractions import Fraction
from typing import NamedTuple

from tribe.core.errors import TribeError, prefix_errors

MAX_LENGTH = 5000  # in characters
MAX_NESTING = 20
LARGEST_WEIGHT = 10**6

Weights = dict[str, float]

_MINUS = "-\N{MINUS SIGN}\N{EN DASH}"  # word processors turn a hyphen into the others
_OPERATORS = f"{_MINUS}+*/()"
_END_OF_NAME = re.compile(rf" ?(?:[{_OPERATORS}<>]|\Z)")
_NUMBER = re.compile(r"(?:\d{1,15}(?:\.\d{0,20})?|\.\d{1,20})", re.ASCII)
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'|`([^`]*)`""")
_UNKNOWN = re.compile(rf".+?(?= [{_MINUS}]| ?[+*/()<>]|\Z)")


class _Sum(NamedTuple):
    """A part of an expression: either a plain number or a weighted sum of conditions."""

    weights: dict[str, Fraction] | None  # None for a number
    number: Fraction = Fraction(0)

    def times(self, factor: Fraction) -> "_Sum":
        if self.weights is None:
            return _Sum(None, self.number * factor)
        return _Sum({name: weight * factor for name, weight in self.weights.items()})


def parse_contrast(expression: str, conditions: Collection[str]) -> Weights:
    """Return the weights that are not zero.

    Names are matched against the `conditions`, so they may hold spaces, hyphens and digits without quotes.
    """
    if not isinstance(expression, str):
        raise TribeError(
            f"a {type(expression).__name__} is not a contrast; give text such as 'faces - places'"
        )
    if len(expression) > MAX_LENGTH:
        raise TribeError(f"a contrast has {len(expression):,} characters; the limit is {MAX_LENGTH:,}")
    text = " ".join(unicodedata.normalize("NFC", expression).split())
    with prefix_errors(f"contrast {text[:100]!r}"):
        weights = {name: weight for name, weight in _Parser(text, conditions).parse().items() if weight}
        if not weights:
            raise TribeError("no condition is left in it; write it like 'faces - places'")
        if not all(
            Fraction(1, LARGEST_WEIGHT) <= abs(weight) <= LARGEST_WEIGHT for weight in weights.values()
        ):
            raise TribeError(f"a weight is beyond {LARGEST_WEIGHT:,} or below its inverse; scale the weights")
    return {name: float(weight) for name, weight in weights.items()}


def default_contrasts(conditions: Collection[str]) -> dict[str, Weights]:
    """Return each condition against the mean of the others, by the name of that contrast."""
    if len(conditions) < 2:
        raise TribeError(
            f"there is only the condition {next(iter(conditions))!r}; add another, or give its name as the "
            "contrast to test it against the blank between trials"
        )
    contrasts, group = {}, "mean of the others" if "others" in conditions else "others"
    for condition in conditions:
        others = [other for other in conditions if other != condition]
        name = f"{condition} - {others[0] if len(others) == 1 else group}"
        contrasts[name] = {condition: 1.0} | dict.fromkeys(others, -1 / len(others))
    return contrasts


class _Parser:
    """A recursive-descent parser for sums, products with numbers, and brackets."""

    def __init__(self, text: str, conditions: Collection[str]) -> None:
        self._text, self._position = text, 0
        self._conditions = sorted(conditions, key=len, reverse=True)

    def parse(self) -> dict[str, Fraction]:
        result = self._sum(depth=0)
        if rest := self._text[self._position :].strip():
            if rest[0] in "<>":
                raise TribeError("write a comparison as a difference, such as 'faces - places'")
            raise TribeError(f"expected + or - before {rest[:40]!r}; check the brackets")
        return result.weights or {}

    def _take(self, symbols: str) -> str | None:
        """Skip a space, and return the next character if it is one of the `symbols`."""
        if self._text.startswith(" ", self._position):
            self._position += 1
        symbol = self._text[self._position : self._position + 1]
        if not symbol or symbol not in symbols:
            return None
        self._position += 1
        return symbol

    def _sum(self, depth: int) -> _Sum:
        total = self._product(depth)
        while sign := self._take(_MINUS + "+"):
            term = self._product(depth).times(Fraction(1 if sign == "+" else -1))
            if total.weights is None and term.weights is None:
                total = _Sum(None, total.number + term.number)
            elif total.weights is None or term.weights is None:
                raise TribeError("a number is added to a condition; numbers can only be weights, as in '2*a'")
            else:
                for name, weight in term.weights.items():
                    total.weights[name] = total.weights.get(name, 0) + weight
        return total

    def _product(self, depth: int) -> _Sum:
        product = self._factor(depth)
        while operator := self._take("*/"):
            factor = self._factor(depth, is_divisor=operator == "/")
            if operator == "*" and product.weights is None:
                product = factor.times(product.number)
            elif factor.weights is not None:
                raise TribeError(
                    "a condition can be multiplied or divided only by a number; if a condition is named "
                    "like that number, write the number with a point, as in 2.0"
                )
            elif operator == "/" and not factor.number:
                raise TribeError("it divides by zero; correct the weight")
            else:
                product = product.times(factor.number if operator == "*" else 1 / factor.number)
        return product

    def _factor(self, depth: int, *, is_divisor: bool = False) -> _Sum:
        if depth > MAX_NESTING:
            raise TribeError(f"its brackets and signs are nested over {MAX_NESTING} deep, the limit")
        self._take("")
        number = _NUMBER.match(self._text, self._position)
        if not (number and is_divisor) and (name := self._condition()):
            return _Sum({name: Fraction(1)})
        if number and _END_OF_NAME.match(self._text, number.end()):
            self._position = number.end()
            return _Sum(None, Fraction(number[0]))
        if sign := self._take(_MINUS + "+"):
            return self._factor(depth + 1, is_divisor=is_divisor).times(Fraction(1 if sign == "+" else -1))
        if self._take("("):
            inside = self._sum(depth + 1)
            if not self._take(")"):
                raise TribeError("a bracket is not closed; add a )")
            return inside
        unknown = _UNKNOWN.match(self._text, self._position)
        if not unknown or unknown[0][0] in "*/)":
            raise TribeError("a condition is missing; write it like 'faces - places'")
        raise self._unknown(unknown[0])

    def _condition(self) -> str | None:
        """Read the longest name that ends before an operator, or a name in quotes."""
        for name in self._conditions:
            end = self._position + len(name)
            if self._text.startswith(name, self._position) and _END_OF_NAME.match(self._text, end):
                self._check_is_unambiguous(name)
                self._position = end
                return name
        if not (quoted := _QUOTED.match(self._text, self._position)):
            return None
        if (name := quoted[0][1:-1].strip()) not in self._conditions:
            raise self._unknown(name)
        self._position = quoted.end()
        return name

    def _check_is_unambiguous(self, name: str) -> None:
        """Raise if a name such as `a-b` is also an expression over other conditions."""
        parts = [part.strip() for part in re.split(f"[{_MINUS}+]", name) if part.strip()]
        if parts and parts != [name] and all(part in self._conditions for part in parts):
            raise TribeError(
                f"{name} may be one condition or a sum of others; put double quotes around each name"
            )

    def _unknown(self, name: str) -> TribeError:
        listed = ", ".join(sorted(self._conditions)[:20]) + (", ..." if len(self._conditions) > 20 else "")
        return TribeError(f"there is no condition {name[:100]!r} with stimuli; choose from {listed}")
