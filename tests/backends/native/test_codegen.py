"""Generated FFTs, logarithms and bounds checks, and code for another architecture."""

import numpy as np
import pytest

import scatgraph
from scatgraph.backends.base import CompileOptions
from scatgraph.backends.native.backend import plan_for_machine
from scatgraph.backends.native.codegen import fft
from scatgraph.backends.native.codegen.compiler import compile_object
from scatgraph.backends.native.codegen.elementary import emit_log
from scatgraph.backends.native.codegen.kernel_builder import CpuKernelBuilder
from scatgraph.backends.native.codegen.machine import Machine, get_host_machine
from scatgraph.backends.native.codegen.values import FloatPointer, Index
from scatgraph.backends.native.kernels.driver import generate_driver_ir
from scatgraph.errors import CompilerError
from tests.backends.native.support import (
    CASES,
    VECTOR_BITS,
    build_graph,
    make_checked_machine,
    plan_adjoint,
    run_kernel,
)
from tests.support import compile_scattering, compute_relative_error, generate_noise

LARGE_PRIME_SIZES = [19, 37, 2 * 19, 19 * 23, 251]
THREE_PASS_SIZES = [360, 512, 1001]
ELF_MACHINE_AARCH64 = 183


def transform_line(builder, source: FloatPointer, target: FloatPointer, *, size, block_count):
    passes = fft.list_fft_passes(
        builder,
        size,
        lambda _, slot: builder.load_complex(source + slot * builder.complex_size),
        lambda _, slot, value: builder.store_complex(target + slot * builder.complex_size, value),
        block_count,
    )
    work = builder.allocate_private(2 * size * block_count * builder.complex_size)
    builder.run_passes(passes, builder.make_index(1), size * block_count, work)


def compute_logarithms(builder, source: FloatPointer, target: FloatPointer, count: Index):
    with builder.loop(count, step=builder.lane_count) as offset:
        builder.store(target + offset, emit_log(builder, builder.load(source + offset)))


def copy_vector(
    builder, source: FloatPointer, target: FloatPointer, load_offset: Index, store_offset: Index
):
    builder.store(target + store_offset, builder.load(source + load_offset))


def compute_fft_error(size, dtype, block_count=1):
    machine = make_checked_machine(dtype, 128)
    parts = generate_noise(block_count, size, 2, machine.lane_count).astype(float)
    source = parts[:, fft.get_input_order(size)]
    target = run_kernel(transform_line, source, machine, size=size, block_count=block_count)
    spectrum = np.fft.fft(parts[:, :, 0] + 1j * parts[:, :, 1], axis=1)
    expected = np.stack([spectrum.real, spectrum.imag], axis=2)[:, fft.get_output_order(size)]
    return compute_relative_error(target, expected)


@pytest.mark.parametrize(
    "size", [*range(1, 19), 20, 27, 30, 49, 64, 96, 289, *LARGE_PRIME_SIZES, *THREE_PASS_SIZES]
)
def test_the_fft_matches_numpy(size):
    assert compute_fft_error(size, "float64") < 1e-14


@pytest.mark.parametrize("size", [8, 36, 74, 97])
def test_the_float32_fft_of_several_blocks_matches_numpy(size):
    assert compute_fft_error(size, "float32", block_count=3) < 1e-6


@pytest.mark.parametrize("size", THREE_PASS_SIZES)
def test_long_transforms_take_three_passes(size):
    builder = CpuKernelBuilder(get_host_machine("float32"))
    assert len(fft.list_fft_passes(builder, size, None, None)) == 3


def test_the_slot_orders_are_permutations():
    for size in range(1, 1100):
        for order in (fft.get_input_order(size), fft.get_output_order(size)):
            np.testing.assert_array_equal(np.sort(order), np.arange(size))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("vector_bits", VECTOR_BITS)
def test_the_logarithm_matches_numpy(dtype, vector_bits):
    info, machine = np.finfo(dtype), make_checked_machine(dtype, vector_bits)
    exponents = np.linspace(np.log2(float(info.smallest_subnormal)), info.maxexp - 0.01, 4096)
    extremes = [info.smallest_subnormal, info.smallest_normal, info.max, 1, np.inf, np.nan]
    near_one = 1 + info.eps * np.arange(-13, 13)
    values = np.concatenate([2**exponents, np.linspace(0.5, 2, 1024), extremes, near_one])
    values = values.astype(dtype)
    actual = run_kernel(compute_logarithms, values, machine, count=len(values))
    expected = np.where(np.isfinite(values), np.log(values.astype(float)), np.nan)
    np.testing.assert_allclose(actual, expected, rtol=3 * info.eps)


@pytest.mark.parametrize("vector_bits", VECTOR_BITS)
def test_the_bounds_check_rejects_an_access_one_element_outside_a_buffer(vector_bits):
    machine, source = make_checked_machine("float32", vector_bits), np.arange(40)
    last = len(source) - machine.lane_count
    for load_offset, store_offset in [(0, last), (last, 0)]:
        offsets = {"load_offset": load_offset, "store_offset": store_offset}
        target = run_kernel(copy_vector, source, machine, **offsets)
        assert target[store_offset] == load_offset
    for load_offset, store_offset in [(-1, 0), (last + 1, 0), (0, -1), (0, last + 1)]:
        offsets = {"load_offset": load_offset, "store_offset": store_offset}
        with pytest.raises(CompilerError, match="outside its buffer"):
            run_kernel(copy_vector, source, machine, **offsets)


def test_an_unsupported_vector_width_is_rejected(monkeypatch):
    monkeypatch.setenv("SCATGRAPH_VECTOR_BITS", "64")
    with pytest.raises(scatgraph.ScatgraphError, match="must be 128, 256 or 512, not '64'"):
        get_host_machine("float32")


@pytest.mark.parametrize("name", ["joint", "float64"])
def test_the_kernels_compile_for_aarch64(name):
    shape, fields = CASES[name]
    graph = build_graph(compile_scattering(shape, "numpy", **fields))
    logarithm = build_graph(compile_scattering(shape, "numpy", then=[{"op": "log"}], **fields))
    machine = Machine("aarch64-unknown-linux-gnu", "generic", "+neon", 16, graph.dtype)
    (forward,) = plan_for_machine(logarithm, CompileOptions("native"), machine).plans
    kernels = {
        *forward.linked_program.kernels,
        *plan_adjoint(graph, machine).linked_program.kernels,
    }
    for module_text in [generate_driver_ir(machine), *(x.generate_ir(machine) for x in kernels)]:
        symbol, content = compile_object(module_text, machine)
        assert content.startswith(b"\x7fELF")
        assert int.from_bytes(content[18:20], "little") == ELF_MACHINE_AARCH64
        assert symbol.encode() in content
