"""Estimates the cost of a node from its shapes."""

import math
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from scatgraph.backends.base import Cost
from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.coefficients import CostCoefficients
from scatgraph.backends.tensor.ir.program import Node, Program, sort_post_order
from scatgraph.backends.tensor.ir.shapes import Shape, resolve_length

# Matrix kernels process this many columns at once, and convolutions this many filters.
LANE_COUNT = 16


@dataclass(frozen=True)
class CostModel:
    """Estimates the cost of nodes for chunks of `batch_size` images."""

    coefficients: CostCoefficients
    batch_size: int
    itemsize: int
    # The index of the cheapest layout, for each operation that the builder has lowered.
    layout_choices: dict[Hashable, int] = field(default_factory=dict, compare=False, repr=False)
    _costs: dict[Node, Cost] = field(default_factory=dict, compare=False, repr=False)

    @property
    def supports_convolution(self) -> bool:
        """Whether the target supports `Conv`. onnxruntime has no float64 kernel for it."""
        return self.coefficients.supports_convolution and self.itemsize == 4

    def compute_total_cost(self, results: Iterable[Node], known: Container[Node] = ()) -> Cost:
        """Return the cost of computing `results`, excluding the `known` nodes."""
        return sum(map(self.get_node_cost, sort_post_order(results, known)), Cost())

    def get_node_cost(self, current: Node) -> Cost:
        if current not in self._costs:
            self._costs[current] = self._estimate_node(current)
        return self._costs[current]

    def estimate_cost(self, nodes: Iterable[Node]) -> float:
        """Return the planner's objective: the time of a chunk, plus that of single-image runs."""
        node_list = list(nodes)
        time = math.fsum(self.get_node_cost(current).nanoseconds for current in node_list)
        if self.batch_size == 1:
            return time
        return (
            time
            + self.batch_size
            * self.coefficients.single_image_ratio
            * self._single_image_model.estimate_cost(node_list)
        )

    @cached_property
    def _single_image_model(self) -> CostModel:
        return CostModel(self.coefficients, 1, self.itemsize)

    def compute_peak_bytes(self, program: Program) -> int:
        live_bytes = peak = 0
        for current in program.nodes:
            live_bytes += 0 if current.is_constant else self._count_bytes(current)
            if not isinstance(current.op, ops.Reshape):
                peak = max(peak, live_bytes)
            live_bytes -= sum(map(self._count_bytes, program.freed_after[current]))
        return peak

    def _resolve_shape(self, shape: Shape) -> list[int]:
        return [resolve_length(length, self.batch_size) for length in shape]

    def _count_bytes(self, current: Node) -> int:
        return math.prod(self._resolve_shape(current.shape)) * self.itemsize

    def _estimate_node(self, current: Node) -> Cost:
        coefficients, output_bytes = self.coefficients, self._count_bytes(current)
        if isinstance(current.op, ops.Constant):
            return Cost(
                constant_bytes=output_bytes, nanoseconds=output_bytes * coefficients.constant_byte
            )
        if current.is_constant or isinstance(current.op, ops.Input | ops.Reshape):
            return Cost()
        is_selection = isinstance(current.op, ops.Gather | ops.Slice)
        moved_bytes = [
            output_bytes,
            *([output_bytes] if is_selection else map(self._count_bytes, set(current.operands))),
        ]
        uncached = sum(
            n * min(math.log2(max(n / coefficients.cache_bytes, 1)), 4) for n in moved_bytes
        )
        multiply_adds, work = self._estimate_work(current)
        nanoseconds = (
            coefficients.node_overhead
            + work * self.itemsize / 4
            + uncached * coefficients.uncached_byte
        )
        return Cost(multiply_adds, sum(moved_bytes), 0, nanoseconds)

    def _estimate_work(self, current: Node) -> tuple[int, float]:
        """Return a node's multiply-add count, and its time with all data in the cache."""
        coefficients = self.coefficients
        result = self._resolve_shape(current.shape)
        operands = [self._resolve_shape(operand.shape) for operand in current.operands]
        element_count = math.prod(result)

        def estimate_copy_time(run_length: int) -> float:
            return element_count * (coefficients.copy_element + coefficients.copy_run / run_length)

        match current.op:
            case ops.MatMul():
                return element_count * operands[0][-1], self._estimate_matmul_time(
                    result, operands[0][-1]
                )
            case ops.Conv():
                patch_size, filter_count = math.prod(operands[1][1:]), result[1]
                per_element = (
                    _round_up_to_lanes(filter_count) * coefficients.conv_multiply_add
                    + coefficients.conv_patch_element
                )
                return (
                    element_count * patch_size,
                    element_count / filter_count * patch_size * per_element
                    + estimate_copy_time(element_count),
                )
            case ops.Transpose(order) if order in ((1, 0), (0, 2, 1)):
                # Swapping the last two axes has a dedicated kernel. It slows down when the row
                # stride is a power of two, which causes cache conflict misses.
                collisions = sum(result[-2] % stride == 0 for stride in (64, 256)) * (
                    result[-1] > 16
                )
                is_narrow = min(result[-2:]) < 4
                return 0, element_count * coefficients.transpose_element * (
                    1 + 0.8 * (collisions + is_narrow)
                )
            case ops.Transpose(order):
                return 0, estimate_copy_time(result[-1] if order[-1] == len(order) - 1 else 1)
            case ops.Gather(axis):
                return 0, estimate_copy_time(math.prod(result[axis + 1 :]))
            case ops.Slice(axis) | ops.Concat(axis):
                return 0, estimate_copy_time(math.prod(result[axis:]) // len(operands))
            case ops.Unary(function):
                rate = dict.fromkeys(("log", "exp"), coefficients.log_element)
                rate["sqrt"] = coefficients.sqrt_element
                return 0, element_count * rate.get(function, coefficients.arithmetic_element)
            case ops.Binary():
                return element_count, element_count * (
                    coefficients.arithmetic_element + coefficients.arithmetic_run / result[-1]
                )
            case _:
                return 0, math.prod(operands[0]) * coefficients.arithmetic_element

    def _estimate_matmul_time(self, result: list[int], depth: int) -> float:
        *calls, rows, columns = result
        coefficients = self.coefficients
        per_column = rows * (
            depth * coefficients.matmul_multiply_add + coefficients.matmul_output_element
        )
        per_column += depth * coefficients.copy_element * 0.85  # the right operand is packed first
        ragged = rows * coefficients.matmul_ragged_row * (columns % LANE_COUNT > 0)
        return math.prod(calls) * (
            coefficients.matmul_call + _round_up_to_lanes(columns) * per_column + ragged
        )


def _round_up_to_lanes(count: int) -> int:
    return math.ceil(count / LANE_COUNT) * LANE_COUNT
