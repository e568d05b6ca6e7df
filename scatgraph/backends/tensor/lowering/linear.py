"""Applies sparse operators to tensors: as a gather, a dense product or a banded one."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.backends.tensor.ir.shapes import compute_volume, resolve_length
from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.ir.values import DeferredValue, StoredValue
from scatgraph.backends.tensor.lowering.candidate import LoweringCandidate
from scatgraph.backends.tensor.lowering.value import LoweredValue, merge_subaxes
from scatgraph.sampling.grid import ROW
from scatgraph.sampling.matrices import build_selection
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import ExplicitMatrix

# The number of outputs that share one patch of inputs in a banded product.
_BAND_BLOCK_SIZE = 16
# Up to this element count, only one order of the operators is tried.
_MAX_SINGLE_ORDER_ELEMENTS = 50_000
# Above this output count, a sparse operator is not tried as a dense matrix.
_MAX_DENSE_OUTPUTS = 96


def generate_linear_candidates(
    source: LoweredValue, operators: Sequence[Operator]
) -> Iterator[LoweringCandidate]:
    """Yield a candidate for each order of `operators`, which share no axis."""
    input_axes = {axis for operator in operators for axis in operator.input_axes}
    sample_indices = {
        axis: indices for axis, indices in source.sample_indices.items() if axis not in input_axes
    }
    operators = [source.adapt_operator(operator) for operator in operators]
    row_blocks = source.row_blocks or (source.tensor,)
    row_operator = next((operator for operator in operators if ROW in operator.input_axes), None)
    block_operators, sum_operator = (
        _split_by_row_block(row_operator, row_blocks)
        if row_operator and source.row_blocks
        else ([], None)
    )

    def build_row_block(order: Sequence[Operator], index: int) -> Tensor:
        ordered_operators = (
            block_operators[index] if block_operators and operator is row_operator else operator
            for operator in order
        )
        return functools.reduce(apply_operator, ordered_operators, row_blocks[index])

    def assemble(results: list[Tensor]) -> LoweredValue:
        concatenated = results[0].concat(*results[1:], axis=ROW)
        return LoweredValue(
            apply_operator(concatenated, sum_operator) if sum_operator else concatenated,
            None,
            sample_indices,
        )

    # The strongest reduction comes first. For large tensors, layouts may favour another order.
    default_order = sorted(operators, key=lambda op: op.matrix.shape[0] / op.matrix.shape[1])
    is_large = (
        resolve_length(
            compute_volume(row_blocks[0].sizes.values()), row_blocks[0].cost_model.batch_size
        )
        > _MAX_SINGLE_ORDER_ELEMENTS
    )
    for order in itertools.islice(itertools.permutations(default_order), 6 if is_large else 1):
        detail = ", then ".join("+".join(operator.input_axes) for operator in order)
        yield LoweringCandidate(
            "matrices", detail, functools.partial(build_row_block, order), assemble, len(row_blocks)
        )


def _split_by_row_block(
    row_operator: Operator, row_blocks: Sequence[Tensor]
) -> tuple[list[Operator], Operator]:
    """Split `row_operator` into one operator for each row block, and one that sums the results."""
    height = row_blocks[0].get_size(ROW)
    matrix = row_operator.matrix.tocsc()
    blocks = [matrix[:, i * height : (i + 1) * height].tocsr() for i in range(len(row_blocks))]
    output_rows = [np.flatnonzero(np.diff(block.indptr)) for block in blocks]
    output_rows = [rows if len(rows) else np.zeros(1, int) for rows in output_rows]
    block_operators = [
        Operator.from_matrix(ROW, block[rows])
        for block, rows in zip(blocks, output_rows, strict=True)
    ]
    sum_operator = build_selection(np.concatenate(output_rows), matrix.shape[0]).T.tocsr()
    return block_operators, Operator(
        {ROW: sum_operator.shape[1]}, row_operator.output_axes, ExplicitMatrix(sum_operator)
    )


def apply_operator(tensor: Tensor, operator: Operator) -> Tensor:
    for axis in operator.input_axes:
        tensor = merge_subaxes(tensor, axis)
    tensor = tensor.merge(list(operator.input_axes), "source")
    return tensor.select_cheapest(_generate_lowerings(tensor, operator)).split(
        "target", **operator.output_sizes
    )


def reduce_maximum(tensor: Tensor, operator: Operator) -> Tensor:
    (axis,) = operator.input_axes
    members, _ = _compute_bands(operator, 1)
    grouped = merge_subaxes(tensor, axis).take(
        axis, members, **operator.output_sizes, member=members.shape[1]
    )
    return grouped.max("member")


def _generate_lowerings(tensor: Tensor, operator: Operator) -> Iterator[Tensor]:
    """Yield each lowering of `operator` from the axis `source` to the axis `target`."""
    output_count, input_count = operator.matrix.shape
    if operator.selected_indices is not None:
        yield tensor.take("source", operator.selected_indices, target=output_count)
    elif np.diff(operator.matrix.indptr).max() <= 1:
        sources, weights = _compute_bands(operator, 1)
        gathered = tensor.take("source", sources, target=output_count)
        yield gathered * tensor.make_constant(weights, target=output_count)
    elif output_count > _BAND_BLOCK_SIZE:
        sources, weights = _compute_bands(operator, _BAND_BLOCK_SIZE)
        blocks, width = sources.shape
        patches = tensor.take("source", sources, block=blocks, patch=width)
        bands = tensor.make_constant(weights, block=blocks, within=_BAND_BLOCK_SIZE, patch=width)
        product = patches.contract(bands, "patch").merge(["block", "within"], "target")
        yield product.slice("target", 0, output_count)
    if output_count > _MAX_DENSE_OUTPUTS and operator.matrix.nnz * 4 < output_count * input_count:
        return
    dense = tensor.make_constant(
        DeferredValue(Operator.to_dense, (operator,)), target=output_count, source=input_count
    )
    yield tensor.contract(dense, "source")


@functools.lru_cache(maxsize=64)
def _compute_bands(operator: Operator, block_size: int) -> tuple[Integers, StoredValue]:
    """Return, for each block of outputs, the input indices that it reads and its dense weights."""
    entries = operator.matrix.tocoo()
    output_count, input_count = entries.shape
    block_indices, offsets = np.divmod(entries.row.astype(np.int64), block_size)
    pairs, pair_of_entry = np.unique(block_indices * input_count + entries.col, return_inverse=True)
    pair_blocks, pair_sources = np.divmod(pairs, input_count)
    slots = np.arange(len(pairs)) - np.searchsorted(pair_blocks, pair_blocks)

    sources = np.zeros((math.ceil(output_count / block_size), slots.max(initial=0) + 1), int)
    # Padding slots read one of the block's own inputs, with a weight of zero.
    sources[pair_blocks] = pair_sources[:, None]
    sources[pair_blocks, slots] = pair_sources
    weights = np.zeros((len(sources), block_size, sources.shape[1]))
    weights[block_indices, offsets, slots[pair_of_entry]] = entries.data
    return sources, StoredValue(weights)
