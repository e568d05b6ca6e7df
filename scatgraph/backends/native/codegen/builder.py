"""Builds one LLVM function as text: control flow, memory access and vector operations."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.codegen.values import (
    Complex,
    Condition,
    FloatPointer,
    Index,
    IndexLike,
    IndexPointer,
    OffsetPointer,
    Pointer,
    Vector,
    format_float,
    make_constant,
)

_METADATA = """
!0 = !{}
!1 = distinct !{!1, !2}
!2 = !{!"llvm.loop.unroll.full"}
"""
_TYPE_SIZES = {"float": 4, "double": 8, "i32": 4, "i64": 8}
# Shuffles are cheapest inside groups of this many bytes.
_SHUFFLE_GROUP_BYTES = 16


class Module:
    """The functions and globals of an LLVM module. `str` gives its text."""

    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}
        self._counter = itertools.count()

    def declare(self, name: str, definition: str) -> None:
        self._definitions[name] = definition

    def make_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._counter)}"

    def __str__(self) -> str:
        return "\n".join([*self._definitions.values(), _METADATA])


class Builder:
    """Emits the body of a function whose argument `%status` points to an error flag."""

    index_type = "i64"

    def __init__(self, machine: Machine, module: Module | None = None) -> None:
        self.machine, self.lane_count = machine, machine.lane_count
        self.float_type = "double" if machine.dtype == "float64" else "float"
        self._lines: list[str] = []
        self._allocations: list[str] = []
        self.module = module or Module()
        self._block = "entry"

    def emit_value(self, expression: str) -> str:
        name = self.module.make_name("%v")
        self._lines.append(f"  {name} = {expression}")
        return name

    def emit_statement(self, statement: str) -> None:
        self._lines.append(f"  {statement}")

    def emit_index(self, expression: str) -> Index:
        return Index(self, self.emit_value(expression))

    def make_index(self, value: IndexLike) -> Index:
        return Index(self, str(value))

    def define_function(self, header: str) -> None:
        """Add the emitted instructions to the module, as the function that `header` declares."""
        body = [
            f"define {header} {{",
            "entry:",
            *self._allocations,
            *self._lines,
            "  ret void",
            "}",
        ]
        self.module.declare(header, "\n".join(body))

    def format_function(self, name: str, parameters: str) -> str:
        """Return the module, with the emitted instructions as a function for a CPU."""
        bits = 8 * self.machine.vector_bytes
        attributes = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        self.define_function(f"void @{name}({parameters}) nounwind {attributes}")
        return str(self.module)

    # Control flow.

    @contextmanager
    def loop(
        self, stop: IndexLike, start: IndexLike = 0, step: IndexLike = 1, unroll: bool = False
    ) -> Iterator[Index]:
        with self._counted_loop(start, stop, step, [], unroll) as (counter, _):
            yield counter

    def accumulate(
        self,
        stop: IndexLike,
        initial: Sequence[Vector],
        update: Callable[[Index, list[Vector]], Sequence[Vector]],
        start: IndexLike = 0,
        step: IndexLike = 1,
    ) -> list[Vector]:
        """Return `initial` after `update(index, values)` for each index, in registers."""
        carried = list(initial)
        with self._counted_loop(start, stop, step, carried) as (counter, values):
            values[:] = update(counter, list(values))
        return carried

    @contextmanager
    def loop_while(self, test: Callable[[], Condition]) -> Iterator[None]:
        head = self.module.make_name("while")
        self.emit_statement(f"br label %{head}")
        self._start_block(head)
        with self.branch(test(), successor=head):
            yield

    @contextmanager
    def branch(self, condition: Condition, successor: str | None = None) -> Iterator[None]:
        body, end = self.module.make_name("then"), self.module.make_name("end")
        self.emit_statement(f"br i1 {condition.name}, label %{body}, label %{end}")
        self._start_block(body)
        yield
        self.emit_statement(f"br label %{successor or end}")
        self._start_block(end)

    # Memory. Offsets count elements of the pointer's type.

    def load(self, pointer: FloatPointer, width: int | None = None, alignment: int = 1) -> Vector:
        result = self.make_constant(0, width)
        operands = self._format_address(pointer, result.width, alignment)
        metadata = ", !invariant.load !0" * pointer.is_constant
        return result.with_name(self.emit_value(f"load {result.type}, {operands}{metadata}"))

    def store(self, pointer: FloatPointer, value: Vector, alignment: int = 1) -> None:
        operands = self._format_address(pointer, value.width, alignment)
        self.emit_statement(f"store {value.type} {value.resolve_sign()}, {operands}")

    def load_broadcast(self, pointer: FloatPointer, width: int | None = None) -> Vector:
        scalar = self.load(pointer, 1)
        return self.shuffle(scalar, scalar, [0] * (width or self.lane_count))

    def load_complex(self, pointer: FloatPointer) -> Complex:
        """Load a vector of real parts and the vector of imaginary parts that follows it."""
        return Complex(self.load(pointer), self.load(pointer + self.lane_count))

    def store_complex(self, pointer: FloatPointer, value: Complex) -> None:
        self.store(pointer, value.real)
        self.store(pointer + self.lane_count, value.imag)

    def load_complex_broadcast(self, pointer: FloatPointer) -> Complex:
        return Complex(self.load_broadcast(pointer), self.load_broadcast(pointer + 1))

    def load_index(self, pointer: IndexPointer | OffsetPointer) -> Index:
        kind, address = pointer.element_type, self._check_access(pointer, 1)
        value = self.emit_value(f"load {kind}, ptr {address}, !invariant.load !0")
        if kind == self.index_type:
            return Index(self, value)
        return self.emit_index(f"sext {kind} {value} to {self.index_type}")

    def allocate_private(self, length: int) -> FloatPointer:
        """Return `length` floats on the stack."""
        name = self.module.make_name("%private")
        self._allocations.append(f"  {name} = alloca [{length} x {self.float_type}], align 64")
        return FloatPointer(self, name, self.float_type, name, length)

    def add_table(self, values: Array) -> FloatPointer:
        """Return a pointer to constant floats. A complex value is its two parts."""
        numbers = np.ascontiguousarray(values).view(float).ravel().tolist()
        literals = [format_float(each, self.float_type) for each in numbers]
        name = self.add_constant_array(self.float_type, literals)
        return FloatPointer(self, name, self.float_type, name, len(numbers), is_constant=True)

    def add_constant_array(self, element_type: str, literals: Sequence[object]) -> str:
        name, kind = self.module.make_name("@table"), f"[{len(literals)} x {element_type}]"
        items = ", ".join(f"{element_type} {each}" for each in literals)
        self.module.declare(name, f"{name} = private constant {kind} [{items}], align 16")
        return name

    # Vector operations.

    def make_constant(self, number: float, width: int | None = None) -> Vector:
        return make_constant(self, number, width or self.lane_count)

    def call_intrinsic(self, name: str, value: Vector, flags: str = "") -> Vector:
        """Apply an elementwise intrinsic, such as `sqrt` or `fabs`."""
        symbol = f"@llvm.{name}.v{value.width}f{8 * self.machine.itemsize}"
        self.module.declare(symbol, f"declare {value.type} {symbol}({value.type})")
        return value.with_name(
            self.emit_value(
                f"call {flags} {value.type} {symbol}({value.type} {value.resolve_sign()})"
            )
        )

    def compute_modulus(self, value: Complex) -> Vector:
        return self.call_intrinsic("sqrt", value.compute_squared_modulus())

    def sum_lanes(self, value: Vector) -> Vector:
        while half := value.width // 2:
            low, high = (
                self.shuffle(value, value, range(start, start + half)) for start in (0, half)
            )
            value = low + high
        return value

    def transpose(self, rows: Sequence[Vector]) -> list[Vector]:
        """Return the columns of a square matrix of `lane_count` vectors."""
        width, group = self.lane_count, _SHUFFLE_GROUP_BYTES // self.machine.itemsize
        vectors = list(rows)
        for distance in (1 << bit for bit in range(width.bit_length() - 1)):
            lanes = np.arange(2 * width).reshape(2, -1, max(group, 2 * distance))
            if distance < group:  # the even, then the odd lanes of each group of both vectors
                masks = [np.hstack(tuple(lanes[..., parity::2])) for parity in (0, 1)]
            else:  # exchange the off-diagonal blocks
                masks = [np.hstack(tuple(half)) for half in np.split(lanes, 2, axis=2)]
            vectors = [
                self.shuffle(
                    vectors[index & ~distance],
                    vectors[index | distance],
                    masks[bool(index & distance)].ravel().tolist(),
                )
                for index in range(width)
            ]
        return vectors

    def shuffle(self, first: Vector, second: Vector, lanes: Sequence[int]) -> Vector:
        operands = ", ".join(f"{each.type} {each.resolve_sign()}" for each in (first, second))
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        return Vector(
            self,
            self.emit_value(f"shufflevector {operands}, <{len(lanes)} x i32> <{mask}>"),
            len(lanes),
        )

    def _format_address(self, pointer: FloatPointer, width: int, alignment: int) -> str:
        address = self._check_access(pointer, width)
        return f"ptr {address}, align {alignment * self.machine.itemsize}"

    def _check_access(self, pointer: Pointer, element_count: int) -> str:
        """Return the address. With bounds checks, a bad access sets `%status` and returns."""
        if self.machine.checks_bounds:
            address, base = (
                self.emit_index(f"ptrtoint ptr {name} to {self.index_type}")
                for name in (pointer.address, pointer.base)
            )
            size = _TYPE_SIZES[pointer.element_type]
            offset = address - base
            slack = (offset + element_count * size) * -1 + pointer.length * size
            with self.branch(self.emit_index(f"or {self.index_type} {offset}, {slack}") < 0):
                self.emit_statement("store i64 1, ptr %status")
                self.emit_statement("ret void")
                self._start_block(self.module.make_name("unreachable"))
        return pointer.address

    @contextmanager
    def _counted_loop(
        self,
        start: IndexLike,
        stop: IndexLike,
        step: IndexLike,
        carried: list[Vector],
        unroll: bool = False,
    ) -> Iterator[tuple[Index, list[Vector]]]:
        """Yield the counter and the carried values, which the caller replaces by their updates."""
        body, end = self.module.make_name("loop"), self.module.make_name("end")
        initial, entry_block = [value.resolve_sign() for value in carried], self._block
        is_entered = self.make_index(start) < stop
        self.emit_statement(f"br i1 {is_entered.name}, label %{body}, label %{end}")
        self._start_block(body)
        phi_line, counter = len(self._lines), Index(self, self.module.make_name("%i"))
        names = [self.module.make_name("%carried") for _ in carried]
        values = [value.with_name(name) for value, name in zip(carried, names, strict=True)]
        yield counter, values

        updated, next_counter = [value.resolve_sign() for value in values], counter + step
        back_edge = f"br i1 {(next_counter < stop).name}, label %{body}, label %{end}"
        self.emit_statement(back_edge + ", !llvm.loop !1" * unroll)
        phis = [
            f"phi {value.type} [{before}, %{entry_block}], [{after}, %{self._block}]"
            for value, before, after in zip(carried, initial, updated, strict=True)
        ]
        self._lines[phi_line:phi_line] = [
            f"  {counter} = phi {counter.type} [{start}, %{entry_block}],"
            f" [{next_counter}, %{self._block}]",
            *(f"  {name} = {phi}" for name, phi in zip(names, phis, strict=True)),
        ]
        self._start_block(end)
        carried[:] = [
            value.with_name(self.emit_value(phi)) for value, phi in zip(carried, phis, strict=True)
        ]

    def _start_block(self, label: str) -> None:
        self._block = label
        self._lines.append(f"{label}:")
