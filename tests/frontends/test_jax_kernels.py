"""The native kernels in JAX, compared with the tensor program that `target="numpy"` selects."""

import jax
import pytest

import scatgraph.jax
from tests.support import compile_layers, compile_scattering, compute_relative_error, generate_noise

SIZE = (8, 12)
IMAGES = generate_noise(2, 1, *SIZE)


@pytest.fixture(scope="module")
def functions():
    return [
        compile_scattering(SIZE, target, scales=1, orientations=2).jax()
        for target in ("native", "numpy")
    ]


def make_gradient(function):
    return jax.grad(lambda images: (function(images) ** 2).sum())


def shard_function(function):
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "batch"), jax.P("batch")
    return jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec)


@pytest.mark.parametrize(
    ("transform", "run_count"),
    [
        (lambda f: f(IMAGES), 1),
        (lambda f: jax.jit(lambda x: f(2 * x) + 1)(IMAGES), 1),
        (lambda f: jax.vmap(f, in_axes=1)(generate_noise(2, 3, *SIZE)), 1),
        (lambda f: jax.lax.map(f, IMAGES), 2),
        (lambda f: make_gradient(jax.jit(shard_function(f)))(IMAGES), 0),
        (lambda f: jax.jvp(f, (IMAGES,), (IMAGES[::-1],))[1], 0),
        (lambda f: jax.jit(make_gradient(make_gradient(f)))(IMAGES), 0),
    ],
    ids=["call", "jit", "vmap", "map", "grad", "jvp", "second"],
)
def test_transforms_match_the_tensor_program(functions, transform, run_count, kernel_runs):
    assert compute_relative_error(*map(transform, functions)) < 1e-3
    assert len(kernel_runs) == run_count


def test_a_large_batch_runs_inside_an_outer_jit(functions):
    images = generate_noise(3000, 1, *SIZE)
    actual = jax.jit(lambda x: functions[0](x + 1) - functions[0](x))(images)
    assert compute_relative_error(actual, functions[1](images + 1) - functions[1](images)) < 1e-3


def test_the_gradient_of_later_weights_uses_the_kernels(kernel_runs):
    layers = {"op": "scattering", "scales": 1}, {"op": "conv", "out_channels": 2, "kernel": 1}
    gradients = []
    for target in ("native", "numpy"):
        network = compile_layers(*layers, shape=SIZE, target=target)
        function = network.jax()
        gradients.append(make_gradient(lambda w, f=function: f(IMAGES, w))(network.weights))
    assert compute_relative_error(*(each["conv/weight"] for each in gradients)) < 1e-3
    assert kernel_runs == ["forward"]


def test_scattering2d_uses_the_kernels(kernel_runs):
    scatgraph.jax.Scattering2D(1, SIZE, 2)(IMAGES).block_until_ready()
    assert kernel_runs == ["forward"]
