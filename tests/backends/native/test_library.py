"""A model with its kernel library, in onnxruntime sessions."""

import gc
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import scatgraph
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.library import cpu
from tests.support import (
    compute_reference_features,
    compute_relative_error,
    generate_gratings,
    generate_noise,
    make_scattering_spec,
)

BANK = {"scales": 2, "orientations": 4}
SPEC = make_scattering_spec((16, 20), **BANK)
TOLERANCE = 1e-4


class SavedModel(NamedTuple):
    network: scatgraph.Network
    path: Path

    @property
    def library_path(self):
        return self.path.with_suffix(".kernels.so")


def save_model(network, directory):
    network.save(directory / "model.onnx", kernel_library=True)
    return SavedModel(network, directory / "model.onnx")


def create_session(model, *library_paths, thread_count=2):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    for path in library_paths:
        options.register_custom_ops_library(str(path))
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(content, options)


def create_kernel_session(saved, *other_library_paths, thread_count=2):
    """Return a session whose function bodies are corrupted, so only the kernels can be correct."""
    model = onnx.load(saved.path)
    for node in (node for function in model.functions for node in function.node):
        if node.op_type == "Sqrt":
            node.op_type = "Neg"
    library_paths = *other_library_paths, saved.library_path
    return create_session(model, *library_paths, thread_count=thread_count)


def run_session(session, images):
    return session.run(None, {"image": images})[0]


@pytest.fixture(scope="module")
def scattering(tmp_path_factory):
    return save_model(scatgraph.compile(SPEC, "numpy"), tmp_path_factory.mktemp("scattering"))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A model with a parameter in its custom operator, and standard operators after it."""
    head = [{"op": "normalize", "by": "path_norm"}, {"op": "nearest"}]
    spec = make_scattering_spec((16, 16), then=head, **BANK)
    network = scatgraph.fit(spec, *generate_gratings(2, 16), target="numpy")
    return save_model(network, tmp_path_factory.mktemp("classifier"))


def test_matches_reference_with_and_without_library(scattering):
    onnx.checker.check_model(scattering.path, full_check=True)
    images = generate_noise(1, 1, 16, 20)
    expected = compute_reference_features(scattering.network, images[0, 0], **BANK)
    for session in (create_kernel_session(scattering), create_session(scattering.path)):
        assert compute_relative_error(run_session(session, images)[0], expected) < TOLERANCE


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_batch_sizes(scattering, thread_count):
    session = create_kernel_session(scattering, thread_count=thread_count)
    images = generate_noise(301, 1, 16, 20)  # several chunks, and a partial one
    expected = scattering.network(images)
    for image_count in (301, 0, 1, 7, 128):
        actual = run_session(session, images[:image_count])
        np.testing.assert_allclose(actual, expected[:image_count], atol=TOLERANCE)


def test_concurrent_runs(scattering):
    session = create_kernel_session(scattering, thread_count=3)
    batches = [generate_noise(1 + 9 * seed, 1, 16, 20, seed=seed) for seed in range(16)]
    expected = [run_session(session, batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda batch: run_session(session, batch), batches * 3))
    for actual, features in zip(results, expected * 3, strict=True):
        np.testing.assert_array_equal(actual, features)


def test_several_custom_operators_and_outputs_in_float64(tmp_path, monkeypatch):
    monkeypatch.setenv("SCATGRAPH_CHECK_BOUNDS", "1")
    layers = [
        {"op": "scattering", "name": "first", "scales": 1, "orientations": 2},
        {"op": "conv", "out_channels": 2, "padding": "same"},
        {"op": "scattering", "name": "second", "scales": 1, "orientations": 2},
    ]
    spec = {"input": {"shape": [16, 16]}, "dtype": "float64", "layers": layers}
    saved = save_model(
        scatgraph.compile(spec | {"outputs": ["second", "first"]}, "numpy"), tmp_path
    )
    operator_names = [node.op_type for node in onnx.load(saved.path).graph.node]
    assert sum(name.startswith("Kernels") for name in operator_names) == 2
    images = generate_noise(3, 1, 16, 16).astype(float)
    expected = saved.network(images)
    for session in (create_kernel_session(saved), create_session(saved.path)):
        assert [output.name for output in session.get_outputs()] == ["second", "first"]
        for actual, name in zip(session.run(None, {"image": images}), expected, strict=True):
            assert compute_relative_error(actual, expected[name]) < TOLERANCE


def test_model_without_kernels(tmp_path):
    spec = {"input": {"shape": [8, 8]}, "layers": [{"op": "conv", "out_channels": 2}]}
    saved, images = (
        save_model(scatgraph.compile(spec, "numpy"), tmp_path),
        generate_noise(2, 1, 8, 8),
    )
    actual = run_session(create_kernel_session(saved), images)
    assert compute_relative_error(actual, saved.network(images)) < TOLERANCE


def test_several_libraries_in_one_session_options(scattering, classifier):
    for saved in (scattering, classifier):
        session = create_kernel_session(saved, classifier.library_path, scattering.library_path)
        gc.collect()  # the session outlives its options
        images = generate_noise(3, 1, *saved.network.shape)
        actual = run_session(session, images)
        assert compute_relative_error(actual, saved.network(images)) < TOLERANCE


def test_rejects_another_model(scattering, classifier):
    session = create_kernel_session(scattering)  # its library is loaded, but for another session
    with pytest.raises(RuntimeException, match="built for another model"):
        create_session(scattering.path, classifier.library_path)
    assert run_session(session, generate_noise(1, 1, 16, 20)).any()


def test_rejects_edited_parameter(classifier):
    model = onnx.load(classifier.path)
    (node,) = (node for node in model.graph.node if node.op_type == "Kernels0")
    (tensor,) = (each for each in model.graph.initializer if each.name == node.input[1])
    tensor.raw_data = (2 * onnx.numpy_helper.to_array(tensor)).tobytes()
    with pytest.raises(InvalidArgument, match="other values of the parameter"):
        run_session(create_session(model, classifier.library_path), generate_noise(1, 1, 16, 16))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 1, 16, 19), "size 19 on axis 3; expected 20"), ((1, 16, 20), "rank 3; expected 4")],
)
def test_rejects_input_shape(scattering, shape, message):
    model = onnx.load(scattering.path)
    model.graph.input[0].type.tensor_type.ClearField("shape")  # disables onnxruntime's own check
    with pytest.raises(InvalidArgument, match=message):
        run_session(create_session(model, scattering.library_path), generate_noise(*shape))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs have no levels")
@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ({"features": {"sse3": cpu.CpuidBit(1, 2, 16)}}, "this CPU lacks sse3"),  # a reserved bit
        ({"register_state_mask": 1 << 8}, "operating system has not enabled"),  # never in XCR0
    ],
)
def test_rejects_cpu(tmp_path, monkeypatch, requirement, message):
    level_name = cpu.select_library_machine("float32").cpu
    monkeypatch.setitem(
        cpu.X86_LEVELS, level_name, cpu.X86_LEVELS[level_name]._replace(**requirement)
    )
    spec = {"input": {"shape": [8, 8]}, "layers": [{"op": "pool"}]}
    saved = save_model(scatgraph.compile(spec, "numpy"), tmp_path)
    with pytest.raises(Fail, match=message):
        create_session(saved.path, saved.library_path)


SSE4 = "+sse3,+ssse3,+cx16,+sse4.1,+sse4.2,+popcnt,+sahf"
AVX2 = SSE4 + ",+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
AVX512 = AVX2 + ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"


@pytest.mark.parametrize(
    ("architecture", "features", "vector_bytes", "expected_cpu"),
    [
        ("x86_64", AVX512, 64, "x86-64-v4"),
        ("x86_64", AVX512, 32, "x86-64-v3"),
        ("x86_64", AVX2 + ",+avx512f,-avx512bw", 64, "x86-64-v3"),
        ("x86_64", SSE4 + ",+avx,-avx2", 32, "x86-64-v2"),
        ("x86_64", "+sse3", 16, "x86-64"),
        ("aarch64", "+neon,+sve", 16, "generic"),
    ],
)
def test_instruction_set(monkeypatch, architecture, features, vector_bytes, expected_cpu):
    triple = f"{architecture}-unknown-linux-gnu"
    host = Machine(triple, "host", features + ",+sha", vector_bytes, "float32")
    monkeypatch.setattr(cpu, "get_host_machine", lambda dtype: host)
    machine = cpu.select_library_machine("float32")
    assert machine.cpu == expected_cpu
    assert "sha" not in machine.features


@pytest.mark.parametrize("target", ["onnx", "numpy"])
def test_load_and_save_as_standard_model(classifier, tmp_path, target):
    network = scatgraph.load(classifier.path, target=target)
    images = generate_noise(2, 1, 16, 16)
    expected = classifier.network(images)
    assert network.classes == classifier.network.classes
    assert compute_relative_error(network(images), expected) < TOLERANCE

    network.save(path := tmp_path / "standard.onnx")
    model = onnx.load(path)
    assert not model.functions
    assert {each.domain for each in (*model.graph.node, *model.opset_import)} == {""}
    assert list(tmp_path.iterdir()) == [path]
    assert compute_relative_error(scatgraph.load(path, target="onnx")(images), expected) < TOLERANCE


def test_load_rejects_external_data_in_function(scattering, tmp_path):
    model = onnx.load(scattering.path)
    tensor = model.functions[-1].node[0].attribute[0].t
    onnx.external_data_helper.set_external_data(tensor, "constants.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(scatgraph.ModelError, match="refers to other files"):
        scatgraph.load(tmp_path / "model.onnx")
