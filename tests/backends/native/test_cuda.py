"""GPU kernels, checked without a GPU: emulated on the CPU, and assembled by NVIDIA's ptxas."""

import subprocess
from importlib import metadata
from unittest import mock

import numpy as np
import pytest
from cuda.bindings import driver
from hypothesis import given, settings
from hypothesis import strategies as st

import scatgraph
from scatgraph.backends.native.codegen.compiler import compile_object
from scatgraph.backends.native.cuda.driver import get_device, import_driver
from scatgraph.backends.native.cuda.layout import lay_out_stage
from scatgraph.backends.native.cuda.linker import CudaLinker
from scatgraph.errors import DeviceError
from tests.backends.native.cuda_emulator import AscendingBuilder, DescendingBuilder
from tests.backends.native.support import (
    CASES,
    FLOAT64,
    SHARED_BYTES,
    assert_features_match_the_reference,
    assert_gradient_matches_finite_differences,
    build_graph,
    compile_emulated,
    draw_case,
    generate_images,
    make_gpu_machine,
    plan_adjoint,
    plan_for_cpu,
    plan_for_gpu,
    run_executable,
)
from tests.support import compile_scattering, generate_noise, make_scattering_spec

THREAD_ORDERS = AscendingBuilder, DescendingBuilder
# A Cauchy wavelet needs a tile of the whole plane, which is too large for shared memory.
SPILLING_CASE = (100, 90), {"wavelet": "cauchy", "scales": 1, "orientations": 4, "order": 1}


def plan_case(case, compute_capability):
    shape, fields = case
    graph = build_graph(compile_scattering(shape, "numpy", **fields))
    return plan_for_gpu(graph, compute_capability)


def check_emulated(case, compute_capability, thread_orders):
    """Compare with the reference. All `thread_orders` must give identical results."""
    plan, images = plan_case(case, compute_capability), generate_images(case[0])
    features, *others = (
        run_executable(compile_emulated(plan, order), {"image": images})["features"]
        for order in thread_orders
    )
    assert_features_match_the_reference(features, images, case[1])
    for other in others:
        np.testing.assert_array_equal(other, features)


@pytest.mark.parametrize(
    ("name", "compute_capability"),
    [("many tiles", 90), ("periodic", 75), ("float64", 90), ("kymatio", 75)],
)
def test_emulated_kernels_match_the_reference_in_both_thread_orders(name, compute_capability):
    check_emulated(CASES[name], compute_capability, THREAD_ORDERS)


@settings(max_examples=4)
@given(draw_case(), st.sampled_from(list(SHARED_BYTES)), st.sampled_from(THREAD_ORDERS))
def test_generated_scatterings_match_the_reference(case, compute_capability, thread_order):
    check_emulated(case, compute_capability, [thread_order])


@pytest.mark.parametrize("compute_capability", SHARED_BYTES)
def test_spilled_scratch_matches_the_reference(compute_capability):
    (plan,) = plan_case(SPILLING_CASE, compute_capability).plans
    assert any(lay_out_stage(stage, plan.machine).spill for stage in plan.program.stages)
    check_emulated(SPILLING_CASE, compute_capability, THREAD_ORDERS)


@pytest.mark.parametrize(
    ("name", "compute_capability", "thread_order"),
    [("float64", 75, DescendingBuilder), ("many tiles", 90, AscendingBuilder)],
)
def test_emulated_adjoints_match_finite_differences(name, compute_capability, thread_order):
    shape, fields = CASES[name]
    graph = build_graph(compile_scattering(shape, "numpy", **fields | FLOAT64))
    adjoint = plan_adjoint(graph, make_gpu_machine(graph.dtype, compute_capability))
    assert_gradient_matches_finite_differences(
        graph, plan_for_cpu(graph).compile(), compile_emulated(adjoint, thread_order)
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_covariance_kernels_stay_in_bounds_and_match_finite_differences(device):
    fields = {"kind": "covariance", "scales": 2, "orientations": 2, "normalize": "none", **FLOAT64}
    network = compile_scattering((11, 35), "numpy", **fields)
    graph, images = build_graph(network), generate_images((11, 35)).astype(float)
    plan = plan_for_cpu(graph) if device == "cpu" else plan_for_gpu(graph, 90)
    forward = compile_emulated(plan)
    features = run_executable(forward, {"image": images})["features"]
    np.testing.assert_allclose(features, network(images), atol=1e-7)
    adjoint = compile_emulated(plan_adjoint(graph, plan.plans[0].machine))
    assert_gradient_matches_finite_differences(graph, forward, adjoint)


@pytest.mark.parametrize(
    ("compute_capability", "case", "is_adjoint"),
    [(75, SPILLING_CASE, False), (90, CASES["default"], False), (90, CASES["float64"], True)],
    ids=["sm_75", "sm_90", "sm_90 float64 adjoint"],
)
def test_the_ptx_assembles(tmp_path, compute_capability, case, is_adjoint):
    (ptxas,) = (x.locate() for x in metadata.files("nvidia-cuda-nvcc") if x.stem == "ptxas")
    (plan,) = plan_case(case, compute_capability).plans
    if is_adjoint:
        plan = plan_adjoint(plan.graph, plan.machine)
    source, binary = tmp_path / "stage.ptx", tmp_path / "stage.cubin"
    for stage in CudaLinker(plan.program, plan.machine).link():
        assert stage.shared_bytes <= SHARED_BYTES[compute_capability]
        symbol, ptx = compile_object(stage.module_text, plan.machine)
        source.write_bytes(ptx)
        subprocess.run([ptxas, f"-arch=sm_{compute_capability}", source, "-o", binary], check=True)
        assert symbol.encode() in binary.read_bytes()


def test_a_missing_driver_gives_a_device_error(monkeypatch):
    """The mock raises what cuda-bindings raises without a driver, also on a machine with one."""
    monkeypatch.setattr(driver, "cuInit", mock.Mock(side_effect=RuntimeError("no libcuda.so.1")))
    import_driver.cache_clear()
    get_device.cache_clear()
    with pytest.raises(DeviceError, match="need an NVIDIA driver"):
        scatgraph.compile(make_scattering_spec(), "native", device="cuda")(generate_noise(32, 32))
