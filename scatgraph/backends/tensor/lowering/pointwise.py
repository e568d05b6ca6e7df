"""Lowers elementwise functions, and the per-image statistics that they use."""

import functools
from collections.abc import Callable, Sequence

from scatgraph.backends.tensor.ir.tensor import BATCH, Tensor
from scatgraph.backends.tensor.lowering.value import average_axes
from scatgraph.steps import ops


def _compute_signed_root(values: Tensor) -> Tensor:
    return values / values.apply("abs").apply("sqrt").combine("or_else", 1.0)


FUNCTIONS: dict[ops.PointwiseFunction, Callable[..., Tensor]] = {
    "add": Tensor.__add__,
    "subtract": Tensor.__sub__,
    "multiply": Tensor.__mul__,
    "divide": Tensor.__truediv__,
    "select": lambda values, weight: values.combine("select", weight),
    "relu": lambda values: values.apply("relu"),
    "signed root": _compute_signed_root,
    "log": lambda values, floor: (values.apply("abs") + floor).apply("log"),
    "ratio": lambda values, parent, floor: values / (parent.apply("abs") + floor),
    "mean": lambda *copies: functools.reduce(Tensor.__add__, copies) * (1 / len(copies)),
}


def compute_moment(step: ops.Moment, operands: Sequence[Tensor]) -> Tensor:
    kept_axes = BATCH, *step.type.axes

    def compute_mean(tensors: Sequence[Tensor]) -> Tensor:
        means = [average_axes(tensor, *tensor.get_other_axes(*kept_axes)) for tensor in tensors]
        if len(means) == 1:
            return means[0]
        counts = [tensor.get_size(*tensor.get_other_axes(*kept_axes)) for tensor in tensors]
        terms = (
            mean_value * (count / sum(counts))
            for mean_value, count in zip(means, counts, strict=True)
        )
        return functools.reduce(Tensor.__add__, terms)

    def select_first() -> Tensor:
        tensor = operands[0]
        for axis in tensor.get_other_axes(*kept_axes):
            tensor = tensor.slice(axis, 0, 1).split(axis)
        return tensor

    def compute_magnitude() -> Tensor:
        return compute_mean([tensor.apply("abs") for tensor in operands]).combine("or_else", 1.0)

    match step.kind:
        case "first":
            statistic = select_first()
        case "center":
            first, mean = select_first(), compute_mean(operands)
            excess, margin = first - mean, mean.apply("abs") * ops.CENTER_MARGIN
            statistic = (
                first - (excess - margin).apply("relu") + (excess * -1 - margin).apply("relu")
            )
        case "mean":
            statistic = compute_mean(operands)
        case "magnitude":
            statistic = compute_magnitude()
        case "root mean square":
            # Squares are taken near 1, where they neither overflow nor underflow.
            magnitude = compute_magnitude()
            squares = [(tensor / magnitude) * (tensor / magnitude) for tensor in operands]
            statistic = (compute_mean(squares).apply("sqrt") * magnitude).combine("or_else", 1.0)
    return statistic if step.total_factor == 1 else statistic * step.total_factor
