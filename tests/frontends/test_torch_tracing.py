"""`torch.compile`, `torch.export` and `torch.onnx.export` of modules that were never called."""

import gc

import numpy as np
import onnxruntime
import pytest
import torch

import scatgraph
import scatgraph.numpy
import scatgraph.torch
from tests.support import compute_relative_error, generate_noise, make_scattering_spec

SIZE = (8, 12)
HEAD = [{"op": "conv", "name": "head.1", "out_channels": 2, "kernel": 1}]
DYNAMIC_BATCH = ({0: torch.export.Dim("batch")},)


@pytest.fixture(autouse=True)
def reset_caches():
    """A module of an earlier test would share its plans and graphs with an equal one."""
    torch.compiler.reset()
    gc.collect()


def create_modules(kind):
    """A module that was never called, and the same transform on NumPy arrays."""
    if kind == "kymatio":
        return scatgraph.torch.Scattering2D(1, SIZE, 2), scatgraph.numpy.Scattering2D(1, SIZE, 2)
    fields = {
        "fixed": {"shape": SIZE, "then": HEAD},
        "free": {"shape": None},
        "resized": {"shape": (6, 6), "fit": "resize"},
    }
    network = scatgraph.compile(make_scattering_spec(scales=1, orientations=2, **fields[kind]))
    return network.torch(), network


def create_images(count, size=SIZE):
    return torch.tensor(generate_noise(count, 1, *size, seed=count))


def assert_matches(function, reference, images):
    actual = function(images)
    assert type(actual) is torch.Tensor
    assert compute_relative_error(actual.detach(), reference(images.numpy())) < 1e-4


def test_compile_gives_eager_values_and_gradients():
    module, reference = create_modules("fixed")
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    images = create_images(2).requires_grad_()
    inputs = [images, *module.parameters()]
    actual, expected = (
        torch.autograd.grad(function(images).square().sum(), inputs)
        for function in (compiled, module)
    )
    assert max(map(compute_relative_error, actual, expected, strict=True)) < 1e-5
    assert_matches(module, reference, create_images(3))


def test_compile_follows_the_image_size():
    module, reference = create_modules("free")
    compiled = torch.compile(module, backend="eager")
    for size in (SIZE, (10, 6)):
        assert_matches(compiled, reference, create_images(2, size))


@pytest.mark.parametrize("kind", ["kymatio", "fixed"])
def test_equal_modules_share_a_compiled_graph(kind):
    for stance in ("default", "fail_on_recompile"):
        module, reference = create_modules(kind)
        with torch.compiler.set_stance(stance):
            compiled = torch.compile(module, backend="eager", fullgraph=True)
            assert_matches(compiled, reference, create_images(2))


def test_compile_follows_assigned_attributes():
    module = scatgraph.torch.Scattering2D(np.array(2), SIZE, 2, max_order=1)
    compiled = torch.compile(module, backend="eager", fullgraph=True)
    assert compiled(create_images(2)).shape == (2, 1, 5, 2, 3)
    module.max_order, module.out_type = 2, "list"
    paths = compiled(create_images(2))
    assert (len(paths), paths[-1]["j"]) == (9, (0, 1))


@pytest.mark.parametrize(
    ("kind", "strict", "dynamic_shapes"),
    [
        ("kymatio", False, None),
        ("kymatio", True, DYNAMIC_BATCH),
        ("resized", False, DYNAMIC_BATCH),
    ],
)
def test_export_leaves_the_module_usable(kind, strict, dynamic_shapes):
    module, reference = create_modules(kind)
    program = torch.export.export(
        module, (create_images(2),), dynamic_shapes=dynamic_shapes, strict=strict
    )
    assert_matches(program.module(), reference, create_images(5 if dynamic_shapes else 2))
    assert_matches(module, reference, create_images(2))


def test_strict_export_returns_named_outputs():
    network = scatgraph.compile(
        make_scattering_spec(None, scales=1, orientations=2, outputs=["s.u1", "s"])
    )
    images = create_images(2)
    actual = torch.export.export(network.torch(), (images,), strict=True).module()(images)
    expected = network(images.numpy())
    assert list(actual) == list(expected)
    assert all(compute_relative_error(actual[name], expected[name]) < 1e-4 for name in expected)


def test_onnx_export_leaves_the_module_usable(tmp_path):
    module, reference = create_modules("free")
    path = tmp_path / "module.onnx"
    torch.onnx.export(
        module.eval(), (create_images(2),), path, input_names=["x"], dynamic_shapes=DYNAMIC_BATCH
    )
    images = create_images(5)
    (actual,) = onnxruntime.InferenceSession(path).run(None, {"x": images.numpy()})
    assert compute_relative_error(actual, reference(images.numpy())) < 1e-4
    assert_matches(module, reference, images)


def test_function_transforms_leave_the_module_usable():
    module, reference = create_modules("kymatio")
    images = create_images(2)
    gradients = torch.func.vmap(torch.func.grad(lambda image: module(image).sum()))(images)
    assert_matches(module, reference, images)
    (expected,) = torch.autograd.grad(module(images.requires_grad_()).sum(), images)
    assert compute_relative_error(gradients, expected) < 1e-5
