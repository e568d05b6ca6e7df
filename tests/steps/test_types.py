"""The result type that each step infers from its operands."""

import numpy as np
import pytest

from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import Mean
from scatgraph.steps import ops
from scatgraph.steps.types import ValueType
from tests.steps.builders import (
    build_step_graph,
    make_angular_convolution,
    make_convolution,
    make_input,
)

IMAGE, ORBIT = make_input(channel=3), make_input(theta1=4)
RESPONSES, ORBIT_RESPONSES = make_convolution(IMAGE), make_convolution(ORBIT, "theta2")
WEIGHT = ops.Parameter("a", (), "a/weight", {"out": 5, "in": 3, "height": 3, "width": 5}, None)
MEANS = ops.Parameter("a", (), "a/mean", {"channel": 1, "path": 9}, None)
ROW_MEAN = Operator({"row": 12}, {}, Mean(12))
PLANE = "row=12, column=10"


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (IMAGE, f"[batch, channel=3, {PLANE}]"),
        (WEIGHT, "[out=5, in=3, height=3, width=5]"),
        (ops.SelectPaths("a", (MEANS,), np.arange(4), {"theta1": 4}), "[channel=1, theta1=4]"),
        (ops.Linear("a", (IMAGE,), (ROW_MEAN,)), "[batch, channel=3, column=10]"),
        (ops.Maximum("a", (IMAGE,), (ROW_MEAN,)), "[batch, channel=3, column=10]"),
        (RESPONSES, f"[batch, channel=3, theta1=4, complex=2, {PLANE}]"),
        (ops.Modulus("a", (RESPONSES,)), f"[batch, channel=3, theta1=4, {PLANE}]"),
        (
            make_angular_convolution(ORBIT_RESPONSES, rotates=True),
            f"[batch, channel=1, theta2=4, packed=20, complex=2, {PLANE}]",
        ),
        (
            make_angular_convolution(ORBIT_RESPONSES, rotates=False),
            f"[batch, channel=1, theta2=4, packed=12, complex=2, {PLANE}]",
        ),
        (ops.Moment("a", (IMAGE,), "mean"), "[batch]"),
        (ops.Moment("a", (IMAGE,), "mean", per_channel=True), "[batch, channel=3]"),
        (ops.Pointwise("a", (IMAGE,), "relu"), f"[batch, channel=3, {PLANE}]"),
        (ops.Correlation("a", (IMAGE, WEIGHT), (2, 1)), "[batch, channel=5, row=5, column=6]"),
        (ops.Scores("a", (IMAGE,), "nearest", 7), "[batch, channel=1, label=7]"),
        (
            ops.ConcatPaths("a", (make_input(), ORBIT), ((), ("theta1",)), np.arange(5)),
            f"[batch, channel=5, {PLANE}]",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_result_type(step, expected):
    assert str(step.type) == expected


def test_replacing_axes_keeps_the_channel_first_and_the_plane_last():
    value_type = ValueType({"row": 2, "theta1": 3, "column": 4})
    replaced = value_type.replace_axes({"theta1": 3}, {"complex": 2, "k2": 5, "channel": 6})
    assert list(replaced.axes) == ["channel", "k2", "complex", "row", "column"]
    assert replaced.shape == (6, 5, 2, 2, 4)


def test_a_global_average_has_a_fixed_shape_at_a_free_image_size():
    graph = build_step_graph({"op": "scattering", "scales": 2, "average": "global"}, shape=None)
    assert graph.outputs["features"].type.shape == (81,)
