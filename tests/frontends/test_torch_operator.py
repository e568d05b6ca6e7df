"""The native kernels in PyTorch, compared with the tensor program that `target="numpy"` selects."""

import gc
import pickle
import re

import pytest
import torch
from torch.autograd import forward_ad

import scatgraph.torch
from scatgraph.frontends import kernel_segment
from tests.support import compile_layers, compile_scattering, compute_relative_error, generate_noise

SIZE = (8, 12)
SCATTERING = {"op": "scattering", "scales": 1, "orientations": 2}
CONVOLUTION = {"op": "conv", "out_channels": 1, "kernel": 1}


def create_images(count=2, dtype=torch.float32):
    return torch.tensor(generate_noise(count, 1, *SIZE), dtype=dtype, requires_grad=True)


def create_modules(*layers, **fields):
    return [
        compile_layers(*layers, shape=SIZE, target=target, **fields).torch()
        for target in ("native", "numpy")
    ]


def compute_gradient(function, images, **keywords):
    return torch.autograd.grad(function(images).square().sum(), images, **keywords)[0]


def compute_second_derivative(function, images):
    return compute_gradient(lambda x: compute_gradient(function, x, create_graph=True), images)


@pytest.fixture(scope="module")
def modules():
    return create_modules(SCATTERING)


@pytest.mark.parametrize("fields", [{}, {"kind": "joint"}, {"convention": "kymatio"}])
def test_adjoint_kernels_give_the_gradient(fields, kernel_runs):
    module, reference = (
        compile_scattering(SIZE, target, orientations=4, dtype="float64", **fields).torch()
        for target in ("native", "numpy")
    )
    images = create_images(dtype=torch.float64)
    actual, expected = (compute_gradient(each, images) for each in (module, reference))
    assert kernel_runs == ["forward", "adjoint"]
    assert compute_relative_error(actual, expected) < 1e-4
    assert torch.autograd.gradcheck(module, images, fast_mode=True)
    zeros = torch.zeros_like(images, requires_grad=True)
    assert torch.autograd.grad(module(zeros).sum(), zeros)[0].isfinite().all()


@pytest.mark.parametrize(
    "layers",
    [
        [CONVOLUTION | {"name": "first"}, SCATTERING, {"op": "log"}, CONVOLUTION],
        # The input's scale passes from the kernels to the tensor program.
        [SCATTERING | {"op": "spatial"}, {"op": "pool", "mode": "max", "size": 2}],
    ],
)
def test_other_steps_stay_in_the_tensor_program(layers, kernel_runs):
    module, reference = create_modules(*layers)
    images = create_images()
    actual, expected = (
        torch.autograd.grad(each(images).square().sum(), [images, *each.parameters()])
        for each in (module, reference)
    )
    assert set(kernel_runs) == {"forward", "adjoint"}
    assert max(map(compute_relative_error, actual, expected, strict=True)) < 1e-3
    actual, expected = (compute_second_derivative(each, images) for each in (module, reference))
    assert compute_relative_error(actual, expected) < 1e-3
    with torch.no_grad():
        for parameter in (*module.parameters(), *reference.parameters()):
            parameter += 1
        assert compute_relative_error(module(images), reference(images)) < 1e-3


def test_the_adjoint_is_derived_on_the_first_backward_pass(monkeypatch, kernel_runs):
    graphs, differentiate = [], kernel_segment.differentiate
    monkeypatch.setattr(
        kernel_segment, "differentiate", lambda graph: graphs.append(graph) or differentiate(graph)
    )
    images = create_images()
    features = scatgraph.torch.Scattering2D(1, SIZE, 1)(images)
    gc.collect()  # the backward pass outlives the module
    assert not graphs
    features.sum().backward()
    assert (len(graphs), kernel_runs) == (1, ["forward", "adjoint"])


def test_the_backward_pass_stores_only_the_images(modules):
    images, saved = create_images(), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        modules[0](images)
    assert [tensor.data_ptr() for tensor in saved] == [images.data_ptr()]


def compute_dual_tangent(function, images):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(images.detach(), images.detach().flip(0))
        return forward_ad.unpack_dual(function(dual)).tangent


@pytest.mark.parametrize(
    "transform",
    [
        compute_second_derivative,
        compute_dual_tangent,
        lambda f, x: torch.func.jvp(f, (x,), (x.flip(0),))[1],
        lambda f, x: torch.vmap(f)(x),
        lambda f, x: torch.func.jacrev(f)(x),
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f, x: compute_gradient(f, x.mT.contiguous().mT),
        lambda f, x: pickle.loads(pickle.dumps(f))(x),
    ],
    ids=["double", "dual", "jvp", "vmap", "jacrev", "vectorize", "strided", "pickle"],
)
def test_transforms_match_the_tensor_program(modules, transform):
    actual, expected = (transform(each, create_images()).detach() for each in modules)
    assert compute_relative_error(actual, expected) < 1e-3


def test_a_pickle_keeps_the_choice_of_the_tensor_program(modules, kernel_runs):
    pickle.loads(pickle.dumps(modules[1]))(create_images())
    assert not kernel_runs


def test_an_empty_batch_has_an_empty_gradient(modules):
    assert compute_gradient(modules[0], create_images(0)).shape == (0, 1, *SIZE)


def test_compile_calls_the_kernels_with_a_dynamic_batch(modules, kernel_runs):
    compiled = torch.compile(modules[0], backend="aot_eager", fullgraph=True, dynamic=True)
    for count, stance in ((2, "default"), (5, "fail_on_recompile")):
        images = create_images(count)
        with torch.compiler.set_stance(stance):
            actual = compute_gradient(compiled, images)
        assert compute_relative_error(actual, compute_gradient(modules[1], images)) < 1e-3
    assert kernel_runs == ["forward", "adjoint"] * 2


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_only_standard_operators(modules, strict):
    program = torch.export.export(modules[0], (create_images().detach(),), strict=strict)
    code = program.graph_module.print_readable(print_output=False)
    assert set(re.findall(r"torch\.ops\.(\w+)", code)) - {"higher_order"} == {"aten"}


def test_the_kernels_use_the_thread_count_of_pytorch(modules, monkeypatch):
    thread_counts, divide_batch = [], kernel_segment.divide_batch

    def record_thread_count(image_count, executable, thread_count):
        thread_counts.append(thread_count)
        return divide_batch(image_count, executable, thread_count)

    monkeypatch.setattr(kernel_segment, "divide_batch", record_thread_count)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    images = create_images(300)
    assert compute_relative_error(*(compute_gradient(each, images) for each in modules)) < 1e-3
    assert thread_counts == [3, 3]
