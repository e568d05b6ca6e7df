"""The rule of the learned convolutions, which take all the paths that they read as channels."""

import math

from scatgraph.errors import SpecError
from scatgraph.graph import geometry
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups
from scatgraph.graph.paths import merge_paths
from scatgraph.sampling.grid import PLANE, Axis, Grid
from scatgraph.sampling.length import is_shorter
from scatgraph.spec import Conv, SeparableConv
from scatgraph.spec.fields import to_pair
from scatgraph.steps import ops


def apply_convolution(layer: Conv | SeparableConv, groups: Groups, context: Context) -> Groups:
    groups = tuple(geometry.remove_padding(each, context) for each in groups)
    group = merge_paths(context.name, groups)
    kernel_shape, strides = to_pair(layer.kernel), to_pair(layer.stride)
    group = geometry.pad_with_zeros(group, _get_margins(layer), context)
    source = group.require_grid()
    if any(map(is_shorter, source.extents, kernel_shape, strict=True)):
        raise SpecError(f"the kernel exceeds the padded maps, {source}", ("kernel",))

    def make_weights(key: str, fan_in: int, **axes: int) -> ops.Parameter:
        context.usage.add_weights(f"{context.name}/{key}", math.prod(axes.values()))
        initializer = None if layer.weights else ops.UniformInitializer(layer.seed, fan_in)
        return context.make_parameter(key, initializer, **axes)

    input_count, output_count = group.channel_count, layer.out_channels
    taps = {"row_tap": kernel_shape[0], "column_tap": kernel_shape[1]}
    if isinstance(layer, Conv):
        fan_in = input_count * math.prod(kernel_shape)
        weights = [make_weights("weight", fan_in, out=output_count, channel=input_count, **taps)]
    else:
        fan_in = input_count * layer.multiplier
        weights = [
            make_weights("depthwise", math.prod(kernel_shape), filter=fan_in, one=1, **taps),
            make_weights("pointwise", fan_in, out=output_count, filter=fan_in, one=1, other=1),
        ]
    step: ops.Step = ops.Correlation(context.name, (group.step, *weights), strides)
    if layer.bias:
        bias = make_weights("bias", fan_in, channel=output_count)
        step = ops.Pointwise(context.name, (step, bias), "add")
    axes = (
        Axis(step.type.axes[name], axis.stride * stride, axis.first + (side - 1) / 2 * axis.stride)
        for name, axis, side, stride in zip(PLANE, source, kernel_shape, strides, strict=True)
    )
    return (Group(step, Grid(*axes), context.name),)


def _get_margins(layer: Conv | SeparableConv) -> list[tuple[int, int]]:
    if layer.padding == "same":
        return [((side - 1) // 2, side // 2) for side in to_pair(layer.kernel)]
    return [
        (margin, margin) for margin in to_pair(0 if layer.padding == "valid" else layer.padding)
    ]
