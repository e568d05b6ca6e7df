"""Generates forward FFTs of any size: codelets for short ones, and passes of them for long ones.

An FFT loads and stores *slots*. `get_input_order` and `get_output_order` give the sample and the
frequency of each slot, so that callers merge both permutations into their own address tables.
An inverse transform is the forward one with its outputs read at negated indices.
"""

import cmath
import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.backends.native.codegen.builder import Builder
from scatgraph.backends.native.codegen.kernel_builder import Line, Pass
from scatgraph.backends.native.codegen.values import Complex, Index, IndexLike, Vector

type Load = Callable[[Line, IndexLike], Complex]
type Store = Callable[[Line, IndexLike, Complex], None]
# Stores one output of one of a pass's short transforms.
type _StoreOutput = Callable[[Line, IndexLike, IndexLike, Complex], None]

_MAX_CODELET_SIZE = 17
# Costs in vector operations for each point: of a pass through memory, and of its twiddle factors.
_PASS_COST, _TWIDDLE_COST = 6, 3
# A codelet of more points than this spills registers, and so does one with a large odd factor.
_MAX_REGISTER_SIZE, _MAX_ODD_FACTOR, _ODD_SPILL_COST = 8, 5, 6


def list_fft_passes(
    builder: Builder, size: int, load: Load, store: Store, block_count: int = 1
) -> list[Pass]:
    """Return passes that transform `block_count` consecutive blocks of `size` slots of a line.

    They load every slot before they store any, so a transform may run in place.
    """
    if (factors := _split_size(size)) is None:
        return _list_direct_passes(
            builder,
            size,
            block_count,
            load,
            lambda line, block, k, z: store(line, block * size + k, z),
        )
    first, second = factors
    twiddles = None
    if math.gcd(first, second) > 1:
        exponents = np.outer(get_input_order(second), np.arange(first)) / size
        twiddles = builder.add_table(np.exp(-2j * np.pi * exponents))

    def store_transposed(line: Line, task: IndexLike, row: IndexLike, value: Complex) -> None:
        block, column = divmod(builder.make_index(task), second) if block_count > 1 else (0, task)
        if twiddles and row != 0:
            value = value * builder.load_complex_broadcast(
                twiddles + column * (2 * first) + row * 2
            )
        line.store_work(block * size + column + row * second, value)

    return [
        *_list_direct_passes(builder, first, block_count * second, load, store_transposed),
        *list_fft_passes(builder, second, Line.load_work, store, block_count * first),
    ]


def emit_codelet(values: Sequence[Complex]) -> list[Complex]:
    """Emit the DFT of `values` as straight-line code, in natural order."""
    size, primes = len(values), _factorize(len(values))
    if size <= 2:
        return [values[0] + values[1], values[0] - values[1]] if size == 2 else list(values)
    if len(primes) == 1:
        return _emit_prime_codelet(values)
    first = primes[0] ** primes.count(primes[0])
    if first < size:  # coprime factors need no twiddle factors (Good-Thomas)
        second = size // first
        inner = [
            emit_codelet([values[(second * a + first * b) % size] for a in range(first)])
            for b in range(second)
        ]
        outer = [emit_codelet([row[k] for row in inner]) for k in range(first)]
        return [outer[k % first][k % second] for k in range(size)]
    first = 4 if size % 4 == 0 and size > 4 else primes[0]
    inner = [emit_codelet(values[b :: size // first]) for b in range(size // first)]
    outer = [
        emit_codelet(
            [row[k] * cmath.exp(-2j * math.pi * k * b / size) for b, row in enumerate(inner)]
        )
        for k in range(first)
    ]
    return [outer[k % first][k // first] for k in range(size)]


@cache
def get_input_order(size: int) -> Integers:
    """Return the sample that each slot loads."""
    if (factors := _split_size(size)) is None:
        return np.arange(size)
    first, second = factors
    step = first if math.gcd(first, second) == 1 else 1
    return np.add.outer(step * get_input_order(second), second * np.arange(first)).ravel() % size


@cache
def get_output_order(size: int) -> Integers:
    """Return the frequency that each slot stores."""
    if (factors := _split_size(size)) is None:
        return np.arange(size)
    first, second = factors
    steps = 1, first
    if math.gcd(first, second) == 1:
        steps = second * pow(second, -1, first), first * pow(first, -1, second)
    return (
        np.add.outer(steps[0] * np.arange(first), steps[1] * get_output_order(second)).ravel()
        % size
    )


@cache
def estimate_operations(size: int) -> float:
    """Return the vector operations for each point, loads and stores included."""
    if (factors := _split_size(size)) is not None:
        return _estimate_split(*factors)
    spill_cost = 2 * math.log2(max(size / _MAX_REGISTER_SIZE, 1))
    spill_cost += _ODD_SPILL_COST * (size // (size & -size) > _MAX_ODD_FACTOR)
    return count_arithmetic(size) * (1 + (size > _MAX_CODELET_SIZE)) + spill_cost + _PASS_COST


@cache
def count_arithmetic(size: int) -> float:
    """Return about how many vector additions and multiply-adds each point takes."""
    primes = _factorize(size)
    odd_cost = sum(prime + 1.5 for prime in primes if prime > 2)
    return odd_cost + max(2 * primes.count(2), 3.1 * primes.count(2) - 2.6)


def _estimate_split(first: int, second: int) -> float:
    twiddle_cost = _TWIDDLE_COST * (math.gcd(first, second) > 1)
    return estimate_operations(first) + estimate_operations(second) + twiddle_cost


@cache
def _split_size(size: int) -> tuple[int, int] | None:
    """Return the size of the first pass, which is not split again, and that of the rest."""
    if size <= _MAX_CODELET_SIZE:
        return None
    radices = {*range(2, _MAX_CODELET_SIZE + 1), *_factorize(size)}
    splits = [
        (first, size // first) for first in sorted(radices) if first < size and size % first == 0
    ]
    return min(splits, key=lambda factors: _estimate_split(*factors), default=None)


def _factorize(number: int) -> list[int]:
    primes, divisor = [], 2
    while number > 1:
        while number % divisor == 0:
            primes.append(divisor)
            number //= divisor
        divisor += 1
    return primes


def _list_direct_passes(
    builder: Builder, size: int, block_count: int, load: Load, store: _StoreOutput
) -> list[Pass]:
    if size > _MAX_CODELET_SIZE:
        return _list_prime_passes(builder, size, block_count, load, store)

    def transform_block(line: Line, block: IndexLike) -> None:
        first_slot = block * size
        values = emit_codelet([load(line, first_slot + slot) for slot in range(size)])
        for frequency, value in enumerate(values):
            store(line, block, frequency, value)

    return [Pass(block_count, transform_block)]


def _emit_prime_codelet(values: Sequence[Complex]) -> list[Complex]:
    size = len(values)
    half = range(1, size // 2 + 1)
    sums, differences = (
        [values[j] + values[-j] for j in half],
        [values[j] - values[-j] for j in half],
    )
    result = [sum(sums, values[0])] * size
    for k in half:
        angles = [2 * math.pi * j * k / size for j in half]
        even = sum(map(Complex.scale, sums, map(math.cos, angles), strict=True), values[0])
        # The first sine is factored out, so that every product fuses with an addition.
        sines = [math.sin(angle) / math.sin(angles[0]) for angle in angles[1:]]
        odd = sum(
            map(Complex.scale, differences[1:], sines, strict=True), differences[0]
        ).multiply_by_i()
        result[k] = even + odd.scale(-math.sin(angles[0]))
        result[-k] = even + odd.scale(math.sin(angles[0]))
    return result


def _list_prime_passes(
    builder: Builder, size: int, block_count: int, load: Load, store: _StoreOutput
) -> list[Pass]:
    """Return a direct DFT, for a prime that is too large for straight-line code."""
    pair_count = size // 2 + 1
    roots = builder.add_table(np.exp(-2j * np.pi * np.arange(size) / size))

    def locate_pair(task: IndexLike) -> tuple[Index, Index, Index]:
        block, index = divmod(builder.make_index(task), pair_count)
        return block, index, index.replace_unless(index < 1, index * -1 + size)

    def fold_pair(line: Line, task: IndexLike) -> None:
        block, *indices = locate_pair(task)
        low, high = (load(line, block * size + index) for index in indices)
        line.store_work(block * size + indices[1], low - high)
        line.store_work(block * size + indices[0], low + high)

    def transform_pair(line: Line, task: IndexLike) -> None:
        block, frequency, negative = locate_pair(task)
        first_slot, zero = block * size, builder.make_constant(0)

        def add_terms(j: Index, sums: list[Vector]) -> list[Vector]:
            root = builder.load_complex_broadcast(roots + divmod(j * frequency, size)[1] * 2)
            even = Complex(*sums[:2]) + line.load_work(first_slot + j).scale(root.real)
            odd = Complex(*sums[2:]) + line.load_work(first_slot + size - j).scale(root.imag)
            return [even.real, even.imag, odd.real, odd.imag]

        origin = line.load_work(first_slot).scale(0.5)  # sample 0 is its own pair
        sums = builder.accumulate(pair_count, [origin.real, origin.imag, zero, zero], add_terms, 1)
        even, odd = Complex(*sums[:2]), Complex(*sums[2:]).multiply_by_i()
        store(line, block, frequency, even + odd)
        store(line, block, negative, even - odd)

    return [Pass(block_count * pair_count, emit) for emit in (fold_pair, transform_pair)]
