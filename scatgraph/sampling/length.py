"""Axis lengths, which are symbolic while the image size is not known."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from scatgraph.errors import CompilerError

HEIGHT, WIDTH = "H", "W"


@dataclass(frozen=True)
class Expression:
    """A symbol, a quotient by a symbol that is rounded, or a binary operator of Python."""

    function: Literal["symbol", "round", "+", "*", "//"]
    operands: tuple[Length | str, ...]

    def __str__(self) -> str:
        match self.function:
            case "symbol":
                return str(self.operands[0])
            case "round" | "//":
                return "{}({}/{})".format(
                    "floor" if self.function == "//" else "round", *self.operands
                )
        return f"({self.function.join(map(str, self.operands))})"


@dataclass(frozen=True)
class FreeLength:
    """The length `ceil(expression / divisor) + offset`, where `expression` depends on a side.

    Successive subsamplings and paddings fold into `divisor` and `offset`, so two routes to the
    same grid give equal lengths.
    """

    expression: Expression | FreeLength
    divisor: int = 1
    offset: int = 0

    @staticmethod
    def from_symbol(name: str) -> FreeLength:
        return FreeLength(Expression("symbol", (name,)))

    def __str__(self) -> str:
        quotient = (
            f"ceil({self.expression}/{self.divisor})" if self.divisor > 1 else str(self.expression)
        )
        return f"({quotient}{self.offset:+})" if self.offset else quotient

    def __add__(self, other: Length) -> FreeLength:
        if isinstance(other, FreeLength):
            return FreeLength(Expression("+", (self, other)))
        return replace(self, offset=self.offset + other)

    def __sub__(self, other: int) -> FreeLength:
        return self + -other

    def __mul__(self, other: Length) -> FreeLength:
        return self if other == 1 else FreeLength(Expression("*", (self, other)))

    def __floordiv__(self, divisor: int) -> FreeLength:
        return self if divisor == 1 else FreeLength(Expression("//", (self, divisor)))

    __radd__, __rmul__ = __add__, __mul__


type Length = int | FreeLength


def divide_up(length: Length, divisor: int) -> Length:
    """Return `ceil(length / divisor)`."""
    if isinstance(length, int):
        return -(-length // divisor)
    if length.offset and divisor > 1:
        return FreeLength(length, divisor)
    return replace(length, divisor=length.divisor * divisor)


def divide_rounded(length: Length, divisor: float | str) -> Length:
    """Return the integer nearest to `length / divisor`, and at least 1.

    A free length is divided by a symbol, whose value is given at run time.
    """
    if isinstance(divisor, str):
        return FreeLength(Expression("round", (length, divisor)))
    return max(1, round(require_fixed(length) / divisor))


def multiply_lengths(lengths: Iterable[Length]) -> Length:
    return math.prod(lengths)


def require_fixed(length: Length) -> int:
    if isinstance(length, FreeLength):
        raise CompilerError(f"the length {length} depends on the image size, which is not known")
    return length


def get_lower_bound(length: Length) -> int:
    """Return the length, or 1 if it is free. Resource limits are checked against this bound."""
    return length if isinstance(length, int) else 1


def is_shorter(length: Length, minimum: int) -> bool:
    """Return whether `length` is known to be less than `minimum`."""
    return isinstance(length, int) and length < minimum
