"""Each rule of the verifier, on an ill-typed graph."""

import re
from dataclasses import replace

import numpy as np
import pytest

from scatgraph.errors import CompilerError
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import Interpolation
from scatgraph.steps import ops
from scatgraph.steps.passes.fusion import fuse_wavelet_moduli
from scatgraph.steps.passes.pipeline import run_passes
from scatgraph.steps.verifier import verify_steps
from tests.steps.builders import make_angular_convolution, make_convolution, make_graph, make_input

IMAGE, ORBIT = make_input(), make_input("orbit", theta1=4)
RGB = make_input("rgb", channel=3)
WEIGHT = ops.Parameter("a", (), "a/weight", {"out": 2, "in": 1, "height": 3, "width": 3}, None)
ROWS, COLUMNS = Operator.make_identity("row", 12), Operator.make_identity("column", 10)
FEWER_ROWS = Operator.make_identity("row", 7)
RESIZED_ROWS = Operator.from_stencil("row", Interpolation(12, 6))
RESPONSES = make_convolution(IMAGE)
THREE_ANGLES = make_angular_convolution(make_convolution(make_input(theta1=3), "theta2"), True)
FUSED_THREE_ANGLES = fuse_wavelet_moduli(make_graph(u=ops.Modulus("u", (THREE_ANGLES,)))).outputs[
    "u"
]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (ops.Modulus("a", ()), "modulus of layer 'a': it cannot have 0 operands"),
        (replace(WEIGHT, operands=(IMAGE,)), "parameter of layer 'a': it cannot have 1 operands"),
        (WEIGHT, "the output 'result' has no batch axis"),
        (
            ops.Pointwise("a", (IMAGE, make_input()), "add"),
            "two inputs of the graph have the same name",
        ),
        (ops.Linear("a", (IMAGE,), (FEWER_ROWS,)), "needs the axis row=7"),
        (ops.Maximum("a", (IMAGE,), (FEWER_ROWS,)), "needs the axis row=7"),
        (ops.Linear("a", (IMAGE,), (ROWS, ROWS)), "two of its operators act on ['row']"),
        (replace(RESPONSES, prologue=(FEWER_ROWS, COLUMNS)), "needs the axis row=7"),
        (replace(RESPONSES, prologue=(RESIZED_ROWS, COLUMNS)), "gives {'row': 6}, not row=12"),
        (make_convolution(RESPONSES, "theta2"), "is complex or has the axis 'theta2'"),
        (make_convolution(ORBIT), "is complex or has the axis 'theta1'"),
        (make_angular_convolution(ORBIT, True), "needs the axis complex=2"),
        (THREE_ANGLES, "needs the axis theta1=4"),
        (FUSED_THREE_ANGLES, "needs the axis theta1=4"),
        (ops.Modulus("a", (IMAGE,)), "needs the axis complex=2"),
        (ops.Pointwise("a", (IMAGE, ORBIT), "add"), "needs the axis theta1=4"),
        (ops.Rescale("a", (IMAGE, RGB)), "needs the axis channel=3"),
        (ops.SelectPaths("a", (WEIGHT,), np.arange(2), {"theta1": 2}), "has no axis 'path'"),
        (ops.Correlation("a", (ORBIT, WEIGHT), (1, 1)), "must have only a channel and a plane"),
        (
            ops.ConcatPaths("a", (IMAGE, RGB), ((), ()), np.arange(2)),
            "differ outside their path axes",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_ill_typed_step_is_rejected(step, message):
    with pytest.raises(CompilerError, match=re.escape(message)):
        verify_steps(make_graph(result=step))


@pytest.mark.parametrize("check_graph", [verify_steps, run_passes])
def test_an_undeclared_input_is_rejected(check_graph):
    graph = make_graph(result=ops.Pointwise("a", (ORBIT, IMAGE), "add"))
    check_graph(graph)
    with pytest.raises(CompilerError, match="'image' is not among the graph's inputs"):
        check_graph(replace(graph, inputs=(ORBIT,)))
