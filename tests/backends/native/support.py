"""Generated cases, and ways to run a step graph on CPU kernels or on emulated GPU kernels."""

from dataclasses import replace
from unittest import mock

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D

from scatgraph.backends.base import CompileOptions
from scatgraph.backends.native.backend import CudaPlan, plan_for_machine, plan_kernels
from scatgraph.backends.native.codegen.machine import get_host_machine
from scatgraph.backends.native.cuda.machine import CudaMachine
from scatgraph.backends.native.executable import NativeExecutable
from scatgraph.backends.native.linker import link_program
from scatgraph.backends.native.program import Buffer, Program, Region, Stage
from scatgraph.steps.passes.differentiation import differentiate, get_cotangent_name
from scatgraph.steps.passes.pipeline import run_passes
from tests.backends.native.cuda_emulator import DescendingBuilder, EmulatedExecutable
from tests.backends.test_any_spec import FIELDS, OPTIONAL_FIELDS, try_compile
from tests.support import (
    compile_scattering,
    compute_errors_by_order,
    compute_reference_features,
    generate_natural_image,
    generate_noise,
    make_scattering_spec,
)

VECTOR_BITS = (128, 256, 512)
SHARED_BYTES = {75: 64 << 10, 90: 227 << 10}  # by compute capability
FLOAT64 = {"dtype": "float64", "tolerance": 1e-8}
# A scattering layer for each kind, wavelet, boundary, order and convention: (shape, fields).
CASES = {
    "default": ((32, 32), {}),
    "prime sizes": ((37, 23), {"orientations": 3}),
    "periodic": ((37, 23), {"orientations": 2, "boundary": "periodic", "oversampling": "full"}),
    "tiny": ((2, 3), {"scales": 1, "orientations": 1, "order": 1}),
    "order 0": ((9, 14), {"order": 0}),
    "many tiles": ((150, 131), {"orientations": 2, "boundary": "zero"}),
    "decimated": ((70, 97), {"scales": 5, "orientations": 2, "order": 1}),
    "joint": ((21, 30), {"kind": "joint", "orientations": 5}),
    "product": ((18, 11), {"kind": "product", "orientations": 4, "boundary": "zero"}),
    "separable": ((19, 16), {"kind": "separable", "orientations": 4, "average": "global"}),
    "cauchy": ((17, 24), {"wavelet": "cauchy", "orientations": 4}),
    "gabor": ((12, 29), {"wavelet": "gabor", "orientations": 3, "oversampling": "full"}),
    "filter bank": ((26, 20), {"wavelet": "filter_bank", "orientations": 4}),
    "float64": ((20, 13), {"kind": "joint", "orientations": 2, **FLOAT64}),
    "kymatio": ((28, 35), {"convention": "kymatio", "orientations": 3}),
}
_LENGTHS = st.integers(2, 24) | st.integers(25, 70)
_DIFFERENCE_STEP = 1e-6
_MAX_PATH_COUNT = 200  # the reference is slow


@st.composite
def draw_case(draw):
    """Draw the shape and fields of a valid scattering layer that has wavelets."""
    shape = draw(st.tuples(_LENGTHS, _LENGTHS))
    required = FIELDS | {"order": st.sampled_from([2, 1])}
    fields = draw(st.fixed_dictionaries(required, optional=OPTIONAL_FIELDS))
    network = try_compile(make_scattering_spec(shape, **fields))
    assume(network is not None and len(network.paths) < _MAX_PATH_COUNT)
    return shape, fields


def build_graph(network):
    return run_passes(network.definition.graph.step_graph)


def make_checked_machine(dtype, vector_bits=256):
    """Return this processor, with bounds checks and vectors of `vector_bits`."""
    return replace(get_host_machine(dtype), vector_bytes=vector_bits // 8, checks_bounds=True)


def make_gpu_machine(dtype, compute_capability):
    return CudaMachine.create(compute_capability, SHARED_BYTES[compute_capability], dtype)


def plan_for_cpu(graph, vector_bits=256):
    machine = make_checked_machine(graph.dtype, vector_bits)
    return plan_for_machine(graph, CompileOptions("native"), machine)


def plan_for_gpu(graph, compute_capability):
    machine = make_gpu_machine(graph.dtype, compute_capability)
    return plan_for_machine(graph, CompileOptions("native", "cuda"), machine)


def plan_adjoint(graph, machine):
    """Return the plan of kernels for the adjoint of `graph`."""
    return plan_kernels(differentiate(graph), CompileOptions("native"), machine, chunk_size=4)


def compile_emulated(plan, builder_type=DescendingBuilder):
    with mock.patch.object(CudaPlan, "compile", lambda x: EmulatedExecutable(x, builder_type)):
        return plan.compile()


def run_executable(executable, inputs, thread_count=1):
    """Return the outputs by name, for `inputs` of any batch size."""
    chunk_size, image_count = executable.profile.chunk, len(next(iter(inputs.values())))
    with executable.open_function(thread_count) as run_chunk:
        chunks = [
            run_chunk({name: x[start : start + chunk_size] for name, x in inputs.items()}, {})
            for start in range(0, image_count, chunk_size)
        ]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def generate_images(shape):
    """Return a batch of one noise image and one natural image."""
    return np.array([generate_noise(*shape), generate_natural_image(shape)])[:, None]


def assert_features_match_the_reference(features, images, fields):
    """Check each order of `features`, the result of a scattering layer with `fields`."""
    shape = images.shape[-2:]
    network = compile_scattering(shape, "numpy", **fields)
    for actual, (image,) in zip(features, images, strict=True):
        if fields.get("convention") == "kymatio":
            scattering = ScatteringNumPy2D(
                network.spec.layers[0].scales, shape, fields["orientations"]
            )
            expected = scattering(image.astype(float))
        else:
            expected = compute_reference_features(network, image, **fields)
        errors = compute_errors_by_order(network, actual, expected, image)
        assert np.max(errors) < network.spec.tolerance


def compute_gradient(adjoint, images, cotangent):
    """Return the result of the executable `adjoint`, for a graph whose output is `features`."""
    inputs = {"image": images, get_cotangent_name("features"): cotangent}
    return run_executable(adjoint, inputs)[get_cotangent_name("image")]


def assert_gradient_matches_finite_differences(graph, forward, adjoint):
    """Compare two float64 executables of `graph`, along one random direction for each image."""
    (source,) = graph.inputs
    images, directions = generate_noise(2, 3, *source.type.shape).astype(float)
    upper, lower = (
        run_executable(forward, {"image": images + step * directions})["features"]
        for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP)
    )
    cotangent = generate_noise(*upper.shape, seed=1).astype(float)
    gradient = compute_gradient(adjoint, images, cotangent)
    expected = ((upper - lower) * cotangent).reshape(3, -1).sum(axis=1) / (2 * _DIFFERENCE_STEP)
    actual = (gradient * directions).reshape(3, -1).sum(axis=1)
    assert abs(actual - expected).max() < 1e-6 * np.linalg.norm(gradient)
    assert np.isfinite(compute_gradient(adjoint, np.zeros_like(images), cotangent)).all()


def run_kernel(definition, source, machine, **options):
    """Return what `definition(builder, source, target)` stores in an array shaped like `source`."""
    source = np.ascontiguousarray(source, machine.dtype)
    buffers = Buffer("input", source.size), Buffer("output", source.size)
    stage = Stage("test", unit_count=1, job_cycles=1, job_operations=1, task_count=1)
    stage.add_call(definition, source=Region(buffers[0]), target=Region(buffers[1]), **options)
    program = link_program(Program([buffers[0]], [buffers[1]], [stage]), machine, chunk_size=1)
    signature = mock.Mock(shapes=[source.shape] * 2)
    target = np.full_like(source, np.nan)
    signature.bind_arrays.return_value = [source[None], target[None]], {}
    with NativeExecutable(signature, program, machine, None).open_function(1) as run_chunk:
        run_chunk({}, {})
    return target
