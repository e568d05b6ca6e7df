"""Lowers a step graph whose image size is free to one ONNX graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from scatgraph.backends.dynamic import pointwise, stencils
from scatgraph.backends.dynamic.builder import GraphBuilder
from scatgraph.backends.dynamic.linear import apply_operators, apply_spatial
from scatgraph.backends.dynamic.values import Scope, Value, reshape_value
from scatgraph.backends.dynamic.wavelets import FixedCall, lower_wavelet
from scatgraph.backends.tensor.ir.values import PARAMETER_PREFIX
from scatgraph.errors import FreeSizeError
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.operator import split_operators
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph, sort_steps
from scatgraph.steps.types import CHANNEL, PATH, ValueType

type Values = dict[ops.Step, Value]


class Lowering:
    """`call_fixed` emits the heads, and the spatial steps whose size is fixed."""

    def __init__(self, graph: StepGraph, call_fixed: FixedCall) -> None:
        self._graph, self._call_fixed = graph, call_fixed
        self._loop_results: dict[str, list[ops.CopyMean]] = {}
        for step in graph.steps:
            if isinstance(step, ops.CopyMean):
                self._loop_results.setdefault(step.layer, []).append(step)

    def lower_steps(self, scope: Scope, results: Iterable[ops.Step], values: Values) -> None:
        """Add `results`, and the steps that they depend on, to `values`."""
        steps = sort_steps(results, values)
        in_loops: set[ops.Step] = set()
        for step in steps:
            if isinstance(step, ops.CopyInput) or not in_loops.isdisjoint(step.operands):
                in_loops |= set() if isinstance(step, ops.CopyMean) else {step}
            if step in values or step in in_loops:
                continue
            if isinstance(step, ops.CopyMean):
                self._lower_loop(scope, self._loop_results[step.layer], values)
            elif self._is_fixed_call(step):
                values[step] = self._lower_fixed(scope, step, values)
            elif isinstance(step, ops.Scores) and step.is_per_position:
                values[step] = self._lower_positions(scope, step, values[step.operands[0]])
            elif isinstance(step, ops.WaveletModulus):
                self._lower_wavelet(scope, step, values)
            elif not isinstance(step, ops.Parameter):
                values[step] = self._lower_step(
                    scope, step, [self._get_value(scope, x, values) for x in step.operands]
                )

    def _lower_loop(self, scope: Scope, means: Sequence[ops.CopyMean], values: Values) -> None:
        operands, layer = [mean.operands[0] for mean in means], means[0].layer
        entries = [
            x for x in sort_steps(operands) if isinstance(x, ops.CopyInput) and x.layer == layer
        ]
        self.lower_steps(scope, (entry.operands[0] for entry in entries), values)
        factors = scope.builder.add_constant(means[0].factors, "float64")

        def emit_copy(builder: GraphBuilder, index: str) -> list[str]:
            body = scope.enter(builder, **{layer: builder.add_node("Gather", factors, index)})
            local = values | {entry: values[entry.operands[0]] for entry in entries}
            self.lower_steps(body, operands, local)
            return [local[each].arrange(body, list(each.type.axes)).name for each in operands]

        copies = scope.builder.add_loop(len(means[0].factors), emit_copy)
        for mean, stacked in zip(means, copies, strict=True):
            name = scope.add("ReduceMean", stacked, axes=[0], keepdims=0)
            values[mean] = reshape_value(scope, name, mean.type.axes)

    def _lower_wavelet(self, scope: Scope, step: ops.WaveletModulus, values: Values) -> None:
        """An average over angles is taken in each tile, so that its operand is never stored."""
        source, consumer = values[step.operands[0]], self._graph.get_only_consumer(step)
        source = source.arrange(scope, list(step.operands[0].type.axes))
        if not isinstance(consumer, ops.Linear):
            values[step] = lower_wavelet(scope, step, source, (), self._call_fixed)
            return
        spatial, others = split_operators(consumer.operators)
        values[step] = lower_wavelet(scope, step, source, tuple(others), self._call_fixed)
        values[consumer] = apply_operators(scope, values[step], spatial)

    def _is_fixed_call(self, step: ops.Step) -> bool:
        kinds = ops.Scores | ops.WaveletConvolution | ops.Correlation | ops.Maximum | ops.Linear
        lengths = (n for each in (step, *step.operands) for n in each.type.axes.values())
        return isinstance(step, kinds) and all(isinstance(length, int) for length in lengths)

    def _lower_fixed(self, scope: Scope, step: ops.Step, values: Values) -> Value:
        names = {
            each: values[each].arrange(scope, list(each.type.axes)).name
            for each in step.operands
            if each.type.is_batched
        }
        return Value(self._call_fixed(scope.builder, step, names), step.type.axes)

    def _lower_positions(self, scope: Scope, step: ops.Scores, maps: Value) -> Value:
        """Run the head on a batch that has one example for each position."""
        channels = {CHANNEL: maps.axes[CHANNEL]}
        examples = scope.reshape(maps.arrange(scope, [*PLANE, CHANNEL]).name, *channels.values())
        features = ops.Input(step.layer, (), "features", ValueType(channels))
        head = replace(step, operands=(features, *step.operands[1:]), is_per_position=False)
        scores = self._call_fixed(scope.builder, head, {features: examples})
        plane = {axis: maps.axes[axis] for axis in PLANE}
        positions = reshape_value(scope, scores, {**plane, **head.type.axes})
        return positions.arrange(scope, list(step.type.axes))

    def _get_value(self, scope: Scope, step: ops.Step, values: Values) -> Value:
        if not isinstance(step, ops.Parameter):
            return values[step]
        if not all(isinstance(length, int) for length in step.axes.values()):
            raise FreeSizeError(f"the layer {step.layer!r} has parameters for one size")
        name = scope.builder.add_constant(np.asarray(step.array), name=PARAMETER_PREFIX + step.name)
        return Value(scope.add("Unsqueeze", name, [0]), step.axes)

    def _lower_step(self, scope: Scope, step: ops.Step, operands: Sequence[Value]) -> Value:
        first = operands[0]
        match step:
            case ops.Linear(operators=operators):
                return apply_operators(scope, first, operators)
            case ops.Maximum(operators=operators):
                return apply_spatial(scope, first, operators, stencils.reduce_maximum)
            case ops.Pointwise(function=function, constants=constants):
                emit = pointwise.FUNCTIONS[function]
                return pointwise.apply_function(scope, lambda *xs: emit(*xs, *constants), operands)
            case ops.Rescale():
                return pointwise.apply_function(
                    scope, lambda add, *pair: add("Mul", *pair), operands
                )
            case ops.Moment():
                return pointwise.compute_moment(scope, step, operands)
            case ops.Modulus():
                return pointwise.compute_modulus(scope, first)
            case ops.SelectPaths(indices=indices):
                paths = scope.add(
                    "Gather", first.name, indices.tolist(), axis=1 + list(first.axes).index(PATH)
                )
                return reshape_value(scope, paths, step.type.axes)
            case ops.ConcatPaths():
                return _concat_paths(scope, step, operands)
            case ops.Correlation(strides=strides) if self._graph.dtype == "float32":
                maps, _, *pointwise_weights = operands
                group_count = maps.axes[CHANNEL] if pointwise_weights else 1
                kernels = [scope.add("Squeeze", each.name, [0]) for each in operands[1:]]
                name = scope.add("Conv", maps.name, kernels[0], strides=strides, group=group_count)
                return Value(
                    scope.add("Conv", name, kernels[1]) if pointwise_weights else name,
                    step.type.axes,
                )
        raise FreeSizeError(f"the layer {step.layer!r} needs a fixed size")


def _concat_paths(scope: Scope, step: ops.ConcatPaths, operands: Sequence[Value]) -> Value:
    if any(axis in PLANE for axes in step.path_axes for axis in axes) and not isinstance(
        step.type.axes[CHANNEL], int
    ):
        raise FreeSizeError("flattened maps need a fixed size")
    plane = {axis: step.type.axes[axis] for axis in PLANE if axis in step.type.axes}
    blocks = []
    for operand, axes in zip(operands, step.path_axes, strict=True):
        arranged = operand.arrange(scope, [CHANNEL, *axes, *plane])
        blocks.append(scope.reshape(arranged.name, operand.count_elements(*axes), *plane.values()))
    paths = scope.add("Concat", *blocks, axis=1)
    if (step.order != np.arange(len(step.order))).any():
        paths = scope.add("Gather", paths, step.order.tolist(), axis=1)
    return reshape_value(scope, paths, step.type.axes)
