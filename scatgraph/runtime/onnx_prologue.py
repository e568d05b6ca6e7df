"""ONNX operators that preprocess decoded images (N, H, W, C) as `scatgraph.inputs` does.

No constant depends on the size of the images. The names of the prologue's values start with
`_PREFIX`, which is part of the file format: it is how a stored prologue is found.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
from onnx import helper

from scatgraph.backends.dynamic.builder import GraphBuilder
from scatgraph.backends.dynamic.stencils import interpolate_rows
from scatgraph.errors import ModelError
from scatgraph.graph.conditioning import LUMA
from scatgraph.spec import Input
from scatgraph.spec.fields import MAX_SIDE

INPUT_NAME = "image"
_PREFIX = "%input:"
RESULT_NAME = f"{_PREFIX}result"

type SampleType = Literal["uint8", "uint16", "float32"]
# The sample of white, and the alpha of an opaque pixel.
_FULL_SCALES: dict[SampleType, float] = {"uint8": 255.0, "uint16": 65535.0, "float32": 1.0}


@dataclass(frozen=True)
class Prologue:
    """The preprocessing for a network that takes `expected`. Without a shape, it keeps the size."""

    expected: Input
    white_level: float
    dtype: str
    sample_type: SampleType = "uint8"

    def build_graph(self) -> onnx.GraphProto:
        """Return the graph from `INPUT_NAME` to `RESULT_NAME`, which has shape (N, C, H, W)."""
        builder = GraphBuilder(self.dtype, _PREFIX)
        self._add_preprocessing(builder)
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(self.sample_type))
        image_type = element_type, ["batch", "height", "width", "channels"]
        height, width = self.expected.shape or (None, None)
        result_shape = "batch", self.expected.channels, height, width
        return helper.make_graph(
            builder.nodes,
            "prologue",
            [helper.make_tensor_value_info(INPUT_NAME, *image_type)],
            [helper.make_tensor_value_info(RESULT_NAME, builder.float_type, result_shape)],
            list(builder.constants.values()),
        )

    def _add_preprocessing(self, builder: GraphBuilder) -> None:
        add, shape, fit = builder.add_node, self.expected.shape, self.expected.fit
        pixels = self._check_input(builder)
        size, channel_count = add("Shape", pixels, start=1, end=3), add("Shape", pixels, start=3)
        if shape and fit == "crop":
            starts = add("Div", add("Sub", size, shape), 2)
            pixels = add("Slice", pixels, starts, add("Add", starts, shape), [1, 2])
        planes = add("Transpose", pixels, perm=[0, 3, 1, 2])
        values = self._convert_colour(builder, planes, channel_count)
        if shape and fit == "resize":
            for axis, length in enumerate(shape):
                lengths = add("Gather", size, axis), builder.resolve_operand(length)
                values = add(
                    "Transpose", interpolate_rows(builder, values, 2, *lengths), perm=[0, 1, 3, 2]
                )
        # This gives the runtime's optimiser the static dimensions. A zero copies the input's.
        add("Reshape", values, [0, self.expected.channels, *(shape or (0, 0))])
        builder.nodes[-1].output[0] = RESULT_NAME

    def _check_input(self, builder: GraphBuilder) -> str:
        """Return the input, through a node that fails unless its size and channels are valid."""
        add, shape, fit = builder.add_node, self.expected.shape, self.expected.fit
        minimum = shape if shape and fit != "resize" else (1, 1)
        maximum = shape if shape and fit == "exact" else (MAX_SIDE, MAX_SIDE)
        size = add("Shape", INPUT_NAME, start=1, end=3)
        conditions = add(
            "Concat",
            add("GreaterOrEqual", size, minimum),
            add("LessOrEqual", size, maximum),
            add("Equal", add("Shape", INPUT_NAME, start=3), [1, 3, 4]),
            axis=0,
        )
        # A valid input meets four bounds and has one of the channel counts.
        met_count = add("ReduceSum", add("Cast", conditions, to=onnx.TensorProto.INT64))
        sizes = " to ".join(dict.fromkeys(f"{h}x{w}" for h, w in (minimum, maximum)))
        message = f"image must be (batch, H, W, C), with HxW {sizes} and C 1, 3 or 4"
        return builder.add_assertion(INPUT_NAME, add("Sub", 5, met_count), message)

    def _convert_colour(self, builder: GraphBuilder, pixels: str, channel_count: str) -> str:
        """Return the planes `pixels` as the network's channels, composited on white and scaled."""
        add, to_float = builder.add_node, builder.cast_to_float
        last_channel, full_scale = add("Sub", channel_count, 1), _FULL_SCALES[self.sample_type]
        rgb_indices = add("Min", last_channel, [0, 1, 2])  # grey is repeated
        colours = to_float(add("Gather", pixels, rgb_indices, axis=1))
        if self.expected.channels == 1:
            colours = add(
                "ReduceSum", add("Mul", colours, builder.add_constant(LUMA.reshape(3, 1, 1))), [1]
            )
        # Without a fourth channel, the lower bound makes every pixel opaque.
        minimum_opacity = add("Gather", builder.add_constant([full_scale] * 3 + [0]), last_channel)
        opacity = add("Max", to_float(add("Gather", pixels, last_channel, axis=1)), minimum_opacity)
        # For 8-bit samples these products are exact, so only the division rounds.
        background = add("Mul", add("Sub", full_scale, opacity), full_scale)
        values = add("Add", add("Mul", colours, opacity), background)
        return add("Div", values, full_scale**2 / self.white_level)


def insert_prologue(graph: onnx.GraphProto, prologue: Prologue) -> None:
    """Change `graph`, whose input is floats (N, C, H, W), to take the input of `prologue`."""
    prologue_graph = prologue.build_graph()
    first_consumer = next(i for i, node in enumerate(graph.node) if INPUT_NAME in node.input)
    _rename_operand(graph, INPUT_NAME, RESULT_NAME)
    for index, node in enumerate(prologue_graph.node, first_consumer):
        graph.node.insert(index, node)
    graph.initializer.extend(prologue_graph.initializer)
    graph.value_info.extend(prologue_graph.output)
    graph.input[0].CopyFrom(prologue_graph.input[0])


def remove_prologue(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Undo `insert_prologue` on `graph`, and return the prologue that it held."""
    results = [value for value in graph.value_info if value.name == RESULT_NAME]
    if not results or not graph.input:
        raise ModelError("the model's preprocessing operators are damaged; compile it again")
    prologue_graph = helper.make_graph(
        [node for node in graph.node if _is_prologue_node(node)],
        "prologue",
        graph.input[:1],
        results,
        [tensor for tensor in graph.initializer if tensor.name.startswith(_PREFIX)],
    )
    graph.input[0].type.CopyFrom(results[0].type)
    for index in reversed(range(len(graph.node))):
        if _is_prologue_node(graph.node[index]):
            del graph.node[index]
    for values in (graph.initializer, graph.value_info):
        for index in reversed(range(len(values))):
            if values[index].name.startswith(_PREFIX):
                del values[index]
    _rename_operand(graph, RESULT_NAME, INPUT_NAME)
    return prologue_graph


def _is_prologue_node(node: onnx.NodeProto) -> bool:
    return any(name.startswith(_PREFIX) for name in node.output)


def _rename_operand(graph: onnx.GraphProto, old_name: str, new_name: str) -> None:
    for node in graph.node:
        node.input[:] = [new_name if name == old_name else name for name in node.input]
