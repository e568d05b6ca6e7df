"""Values of a function under construction. Their operators emit instructions."""

import struct
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

type IndexLike = Index | int

# Constants this close to 0 or 1 are those values, up to the rounding of a sine or cosine.
_EPSILON = 1e-15


class Emitter(Protocol):
    @property
    def float_type(self) -> str: ...

    @property
    def index_type(self) -> str: ...

    def emit_value(self, expression: str) -> str:
        """Append an instruction, and return the name of its result."""


@dataclass(frozen=True, eq=False)
class Index:
    """A signed integer of the emitter's `index_type`."""

    emitter: Emitter
    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return self.emitter.index_type

    def __add__(self, other: IndexLike) -> Index:
        return self if other == 0 else self._apply("add nsw", other)

    def __sub__(self, other: IndexLike) -> Index:
        return self._apply("sub nsw", other)

    def __mul__(self, other: IndexLike) -> Index:
        return self if other == 1 else self._apply("mul nsw", other)

    def __floordiv__(self, other: IndexLike) -> Index:
        return self._apply("udiv", other)

    def __divmod__(self, other: IndexLike) -> tuple[Index, Index]:
        return self // other, self._apply("urem", other)

    def __lt__(self, other: IndexLike) -> Condition:
        return Condition(self.emitter.emit_value(f"icmp slt {self.type} {self}, {other}"))

    def __ge__(self, other: IndexLike) -> Condition:
        return Condition(self.emitter.emit_value(f"icmp sge {self.type} {self}, {other}"))

    __radd__, __rmul__ = __add__, __mul__

    def divide_up(self, divisor: int) -> Index:
        return self if divisor == 1 else (self + (divisor - 1)) // divisor

    def clamp_above(self, maximum: IndexLike) -> Index:
        return self.replace_unless(self < maximum, maximum)

    def replace_unless(self, condition: Condition, other: IndexLike) -> Index:
        expression = f"select i1 {condition.name}, {self.type} {self}, {self.type} {other}"
        return Index(self.emitter, self.emitter.emit_value(expression))

    def _apply(self, opcode: str, other: IndexLike) -> Index:
        return Index(self.emitter, self.emitter.emit_value(f"{opcode} {self.type} {self}, {other}"))


class Condition(NamedTuple):
    name: str


@dataclass(frozen=True, eq=False)
class Vector:
    """`width` floats. The sign is deferred, so negation and products by 1 emit nothing."""

    emitter: Emitter
    name: str
    width: int
    is_negated: bool = False

    @property
    def type(self) -> str:
        return f"<{self.width} x {self.emitter.float_type}>"

    def resolve_sign(self) -> str:
        """Return the name of an IR value that includes the deferred sign."""
        if self.is_negated:
            return self.emitter.emit_value(f"fneg {self.type} {self.name}")
        return self.name

    def with_name(self, name: str) -> Vector:
        return Vector(self.emitter, name, self.width)

    def make_constant(self, number: float) -> Vector:
        return make_constant(self.emitter, number, self.width)

    def __neg__(self) -> Vector:
        return Vector(self.emitter, self.name, self.width, not self.is_negated)

    def __add__(self, other: Vector | float) -> Vector:
        other = self._coerce(other)
        if self.is_negated == other.is_negated:
            return self._apply("fadd", other, self.is_negated)
        minuend, subtrahend = (other, self) if self.is_negated else (self, other)
        return minuend._apply("fsub", subtrahend, False)

    def __sub__(self, other: Vector | float) -> Vector:
        return self + -other

    def __mul__(self, other: Vector | float) -> Vector:
        if not isinstance(other, Vector) and abs(abs(other) - 1) < _EPSILON:
            return self if other > 0 else -self
        other = self._coerce(other)
        return self._apply("fmul", other, self.is_negated != other.is_negated)

    def __truediv__(self, other: Vector) -> Vector:
        return self._apply("fdiv", other, self.is_negated != other.is_negated)

    def replace_where(self, predicate: str, threshold: float, other: Vector | float) -> Vector:
        """Return `other` in the lanes where LLVM's `fcmp predicate` holds against `threshold`."""
        return self.select(predicate, threshold, self._coerce(other), self)

    def zero_unless(self, condition: Condition) -> Vector:
        choices = f"{self.type} {self.resolve_sign()}, {self.type} zeroinitializer"
        return self.with_name(self.emitter.emit_value(f"select i1 {condition.name}, {choices}"))

    def select(self, predicate: str, threshold: float, if_true: Vector, if_false: Vector) -> Vector:
        emit, limit = self.emitter.emit_value, self.make_constant(threshold)
        mask = emit(f"fcmp {predicate} {self.type} {self.resolve_sign()}, {limit.name}")
        choices = ", ".join(f"{self.type} {each.resolve_sign()}" for each in (if_true, if_false))
        return self.with_name(emit(f"select <{self.width} x i1> {mask}, {choices}"))

    def _coerce(self, other: Vector | float) -> Vector:
        if isinstance(other, Vector):
            return other
        return -self.make_constant(-other) if other < 0 else self.make_constant(other)

    def _apply(self, opcode: str, other: Vector, is_negated: bool) -> Vector:
        expression = f"{opcode} contract nsz {self.type} {self.name}, {other.name}"
        return Vector(self.emitter, self.emitter.emit_value(expression), self.width, is_negated)


@dataclass(frozen=True, eq=False)
class Complex:
    real: Vector
    imag: Vector

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex | complex) -> Complex:
        real, imag = other.real, other.imag
        if not isinstance(other, Complex):
            if abs(other.imag) < _EPSILON:
                return self.scale(other.real)
            if abs(other.real) < _EPSILON:
                return self.multiply_by_i().scale(other.imag)
            if abs(abs(other.real) - abs(other.imag)) < _EPSILON:
                return (self + self.multiply_by_i().scale(round(other.imag / other.real))).scale(
                    other.real
                )
        return Complex(self.real * real - self.imag * imag, self.imag * real + self.real * imag)

    def scale(self, factor: Vector | float) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def multiply_by_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def compute_squared_modulus(self) -> Vector:
        return self.real * self.real + self.imag * self.imag


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address inside an array of `length` elements that starts at `base`."""

    emitter: Emitter
    address: str
    element_type: str
    base: str
    length: IndexLike
    is_constant: bool = False

    def __add__(self, offset: IndexLike) -> Self:
        if offset == 0:
            return self
        operands = f"ptr {self.address}, {self.emitter.index_type} {offset}"
        expression = f"getelementptr {self.element_type}, {operands}"
        return replace(self, address=self.emitter.emit_value(expression))

    def replace_unless(self, condition: Condition, other: Self) -> Self:
        def select(kind: str, first: object, second: object) -> str:
            return self.emitter.emit_value(
                f"select i1 {condition.name}, {kind} {first}, {kind} {second}"
            )

        length = Index(self.emitter, select(self.emitter.index_type, self.length, other.length))
        address, base = (
            select("ptr", self.address, other.address),
            select("ptr", self.base, other.base),
        )
        return replace(self, address=address, base=base, length=length)


class FloatPointer(Pointer):
    """Points to floats of the machine's `dtype`."""


class IndexPointer(Pointer):
    """Points to a constant table of indices."""


class OffsetPointer(Pointer):
    """Points to a constant table of 32-bit integers, which inner loops read."""


class SlotPointer(OffsetPointer):
    """Points to one offset for each slot of an FFT. A schedule may compile these into its code."""


def make_constant(emitter: Emitter, number: float, width: int) -> Vector:
    literal = format_float(number, emitter.float_type)
    return Vector(emitter, f"splat ({emitter.float_type} {literal})", width)


def format_float(number: float, float_type: str) -> str:
    """Return LLVM's exact literal: the bits of the value as a double."""
    if float_type == "float":
        (number,) = struct.unpack("f", struct.pack("f", number))
    return f"0x{struct.pack('>d', number).hex()}"
