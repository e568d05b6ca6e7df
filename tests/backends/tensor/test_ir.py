"""The tensor IR: its builder, verifier, printer and rewrites, and the ONNX and NumPy emitters."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate2d

from scatgraph.backends.tensor.emitters.numpy import to_numpy
from scatgraph.backends.tensor.emitters.onnx import to_onnx
from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.coefficients import ONNXRUNTIME
from scatgraph.backends.tensor.ir.cost import CostModel
from scatgraph.backends.tensor.ir.printer import format_program
from scatgraph.backends.tensor.ir.program import Program, make_constant_node, make_node
from scatgraph.backends.tensor.ir.rewrite import simplify_program
from scatgraph.backends.tensor.ir.shapes import Batched
from scatgraph.backends.tensor.ir.tensor import BATCH, Tensor
from scatgraph.backends.tensor.ir.values import DeferredValue
from scatgraph.backends.tensor.ir.verifier import verify_program
from scatgraph.errors import CompilerError
from tests.support import generate_noise

N = Batched()
X = make_node(ops.Input((N, 4, 6)))


def make_input_tensor(sizes, batch_size=8):
    shape = {BATCH: N, **sizes}
    return Tensor(
        make_node(ops.Input(tuple(shape.values()))), shape, CostModel(ONNXRUNTIME, batch_size, 4)
    )


def assert_computes(source, result, axes, data, reference):
    output = result.arrange(BATCH, *axes).reshape_node([BATCH], *([axis] for axis in axes))
    unoptimized = Program({"image": source.node}, {"y": output}, "float32")
    for program in (unoptimized, simplify_program(unoptimized)):
        verify_program(program)
        session = onnxruntime.InferenceSession(to_onnx(program))
        for actual in (
            to_numpy(program).compile_function()(data)["y"],
            *session.run(None, {"image": data}),
        ):
            np.testing.assert_allclose(actual, reference, rtol=1e-4, atol=1e-4)


@settings(max_examples=60)
@given(st.data())
def test_contract_is_einsum(data):
    sizes = {axis: data.draw(st.sampled_from([1, 2, 3, 17])) for axis in "abcdz"}
    input_axes = data.draw(st.permutations("abcd"))
    summed, matched = (
        input_axes[: data.draw(st.integers(1, 2))],
        input_axes[2 : data.draw(st.integers(2, 3))],
    )
    weight_axes = data.draw(st.permutations([*summed, *matched, "z"]))
    x, w = (
        generate_noise(3, *(sizes[a] for a in "abcd")),
        generate_noise(*(sizes[a] for a in weight_axes), seed=1),
    )
    source = make_input_tensor({a: sizes[a] for a in "abcd"}, data.draw(st.sampled_from([1, 32])))
    moved = source.arrange(*data.draw(st.permutations([BATCH, *"abcd"])))
    result = moved.contract(source.make_constant(w, **{a: sizes[a] for a in weight_axes}), *summed)
    output_axes = [axis for axis in "abcdz" if axis not in summed]
    reference = np.einsum(f"nabcd,{''.join(weight_axes)}->n{''.join(output_axes)}", x, w)
    assert_computes(source, result, output_axes, x, reference)


def test_every_other_operation():
    x, w, source = (
        generate_noise(2, 7, 9),
        generate_noise(3, 2, 4, seed=1),
        make_input_tensor({"r": 7, "c": 9}),
    )
    filtered = source.correlate(source.make_constant(w, f=3, r=2, c=4), ["r", "c"], (2, 1))
    gathered = filtered.take("c", np.array([5, 0, 0]), c=3).concat(
        filtered.slice("c", 1, 2), axis="c"
    )
    zero = (gathered - gathered).combine("or_else", 2.0)
    result = ((gathered * gathered + zero).apply("sqrt") / gathered.max("f").apply("abs")).apply(
        "log"
    )
    y = np.array([[correlate2d(image, f, "valid")[::2, [5, 0, 0, 1, 2]] for f in w] for image in x])
    reference = np.log(np.sqrt(y * y + 2) / np.abs(y.max(axis=1, keepdims=True)))
    assert_computes(source, result, "frc", x, reference)


def test_equal_nodes_are_one_node():
    def build():
        return make_node(ops.MatMul(), X, make_constant_node(np.eye(6)))

    assert build() is build()
    assert build() is not make_node(ops.MatMul(), X, make_constant_node(2 * np.eye(6)))


def make_program(output):
    return Program({"image": X}, {"y": output}, "float32")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: make_node(ops.MatMul(), X, make_constant_node(np.eye(5))),
            r"\(N, 4, 6\), \(5, 5\)",
        ),
        (lambda: make_node(ops.Reshape((N, 25)), X), "cannot take"),
        (lambda: make_node(ops.Slice(0, 0, 1), X), "cannot take"),
        (
            lambda: make_node(ops.Binary("add"), X, make_constant_node(np.ones(4))),
            "do not broadcast",
        ),
        (lambda: make_node(ops.Transpose((1, 0, 2)), X), "batch axis first"),
        (lambda: make_node(ops.Gather(1), X, make_constant_node(np.array([4]))), "from 0 to 3"),
        (lambda: make_node(ops.Binary("add"), X, make_constant_node(np.array([np.nan]))), "finite"),
        (
            lambda: make_node(ops.Binary("add"), X, make_node(ops.Input((N, 1, 1)))),
            "not among the program's inputs",
        ),
    ],
)
def test_invalid_programs_raise(build, message):
    with pytest.raises(CompilerError, match=message):
        verify_program(make_program(build()))


def test_rewrites():
    flat = make_node(ops.Reshape((N, 4, 6)), make_node(ops.Reshape((N, 24)), X))
    reverse = make_constant_node(np.arange(4)[::-1])
    gathered = make_node(
        ops.Gather(1), make_node(ops.Gather(1), flat, reverse), make_constant_node(np.array([0, 2]))
    )
    concatenated = make_node(
        ops.Concat(1), make_node(ops.Concat(1), gathered, X), make_node(ops.Slice(1, 0, 4), X)
    )
    weights = make_node(
        ops.Transpose((1, 0)), make_node(ops.Constant(DeferredValue(np.eye, (2, 6)), (2, 6)))
    )
    assert format_program(
        simplify_program(make_program(make_node(ops.MatMul(), concatenated, weights)))
    ).splitlines() == [
        "%0: [N, 4, 6] = Input(name='image')",
        "%1: [2] = Constant",
        "%2: [6, 2] = Constant",
        "%3: [N, 2, 6] = Gather(axis=1) %0 %1",
        "%4: [N, 10, 6] = Concat(axis=1) %3 %0 %0",
        "%5: [N, 10, 2] = MatMul %4 %2",
        "return {'y': %5}",
    ]


def test_rewrites_skip_gathers_on_different_axes():
    square = make_node(ops.Transpose((0, 2, 1)), make_node(ops.Slice(2, 0, 4), X))
    order = make_constant_node(np.array([1, 0, 3, 2]))
    output = make_node(ops.Gather(2), make_node(ops.Gather(1), square, order), order)
    assert simplify_program(make_program(output)).outputs["y"] is output
