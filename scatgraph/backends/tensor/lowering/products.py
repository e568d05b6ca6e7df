"""Lowers inner products between planes to one matrix product, from which the pairs are taken."""

import numpy as np

from scatgraph.backends.tensor.ir.tensor import BATCH, Tensor
from scatgraph.sampling.grid import COLUMN, PLANE, ROW
from scatgraph.steps import ops
from scatgraph.steps.types import COMPLEX, PAIR

# Longer float32 sums are split into blocks of rows, to keep precision.
_MAX_SUM_LENGTH = 1 << 16
# a * conj(b) from the products of their parts, as (part of a, part of b, part of the result).
_CONJUGATE_PRODUCT = np.array([[[1, 0], [0, -1]], [[0, 1], [1, 0]]], float)


def compute_inner_products(step: ops.InnerProducts, left: Tensor, right: Tensor) -> Tensor:
    row_count, column_count = (left.get_size(axis) for axis in PLANE)
    block_size = max(
        size
        for size in range(1, max(1, _MAX_SUM_LENGTH // column_count) + 1)
        if row_count % size == 0
    )
    factor = 1.0
    for axis, values in zip(PLANE, step.weights, strict=True):
        if np.ptp(values):
            right *= right.make_constant(values, **{axis: len(values)})
        else:
            factor *= values[0]

    def arrange(tensor: Tensor, index: int, name: str) -> Tensor:
        parts = [COMPLEX] * (COMPLEX in tensor.sizes)
        axes = [*step.get_paired_axes(index), *parts]
        tensor = tensor.split(ROW, block=row_count // block_size, row=block_size)
        tensor = tensor.arrange(BATCH, *step.shared_axes, "block", *axes, ROW, COLUMN)
        return tensor.merge(axes, name).merge(PLANE, "point")

    part_count = step.operands[1].type.sizes.get(COMPLEX, 1)
    left, right = arrange(left, 0, "left"), arrange(right, 1, "right")
    gram = left.contract_in_place(right, "point").sum("block").merge(["left", "right"], "entry")
    rows = 2 * step.pairs[0, :, None, None] + np.arange(2)[:, None]
    columns = part_count * step.pairs[1, :, None, None] + np.arange(part_count)
    indices = rows * right.get_size("right") + columns
    terms = gram.take("entry", indices, **{PAIR: len(indices), "parts": indices[0].size})
    signs = _CONJUGATE_PRODUCT[:, : indices.shape[2]].reshape(-1, 2) * factor
    return terms.contract(terms.make_constant(signs, **{"parts": len(signs), COMPLEX: 2}), "parts")
