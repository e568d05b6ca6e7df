"""GPU execution through onnxruntime, and `verify`. WebGPU runs for real; CUDA is mocked."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest

import scatgraph
from scatgraph.backends.base import CompileOptions
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.verification import compare_with_reference
from tests.backends.tensor.support import plan_onnx
from tests.bundled_specs import REPRESENTATIVE_SPECS, build_bundled_network
from tests.conftest import ROOT
from tests.support import (
    compile_scattering,
    compute_relative_error,
    generate_noise,
    make_scattering_spec,
)

CUDA = "CUDAExecutionProvider"
SMALLEST_SIDES = {"dsp_cnn": 64, "segmentation": 16}
SMALL_SPEC = make_scattering_spec((12, 12), scales=1, orientations=4)


def run_command(*arguments, **environment):
    command_line = [sys.executable, "-m", "scatgraph", *map(str, arguments)]
    return subprocess.run(
        command_line, capture_output=True, text=True, env=os.environ | environment
    )


@pytest.fixture(scope="module", autouse=True)
def compiled_shaders():
    """The provider keeps its shaders, which are slow to compile, while any session lives."""
    return scatgraph.compile(SMALL_SPEC, device="webgpu")


@pytest.mark.parametrize("name", REPRESENTATIVE_SPECS)
def test_bundled_specs_match_the_cpu_on_webgpu(name, tmp_path):
    """A software driver takes minutes over a large image, so the specs are given small ones."""
    compiled, images = build_bundled_network(name, largest_side=SMALLEST_SIDES.get(name, 32))
    scatgraph.Network(CompiledModel(compiled.definition, CompileOptions("onnx", "webgpu"))).save(
        path := tmp_path / "model.onnx"
    )
    on_gpu = scatgraph.load(path, device="webgpu")
    assert compute_relative_error(on_gpu(images[:1]), compiled(images[:1])) < 1e-4


def test_a_model_for_one_device_runs_on_another(tmp_path):
    images = generate_noise(70, 12, 12)
    for planned_device, run_device in [("cpu", "webgpu"), ("webgpu", "cpu")]:
        compiled = scatgraph.compile(SMALL_SPEC, "onnx", device=planned_device)
        compiled.save(tmp_path / "model.onnx")
        loaded = pickle.loads(
            pickle.dumps(scatgraph.load(tmp_path / "model.onnx", target="onnx", device=run_device))
        )
        assert loaded.plan.backend_plan.options.device == planned_device
        assert loaded.to_device(images).device_name() == run_device
        assert compute_relative_error(loaded(images), compiled(images)) < 1e-5
        assert loaded(images[:0]).shape == (0, 5, 6, 6)


def test_threads_share_a_gpu():
    compiled, images = scatgraph.compile(SMALL_SPEC, device="webgpu"), generate_noise(8, 2, 12, 12)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, images))
    assert (
        compute_relative_error(
            np.concatenate(results), scatgraph.compile(SMALL_SPEC)(np.concatenate(images))
        )
        < 1e-4
    )


@pytest.mark.parametrize(("target", "device"), [(None, "cpu"), ("onnx", "cpu"), (None, "webgpu")])
def test_arrays_stay_on_the_device(target, device):
    first = scatgraph.compile(SMALL_SPEC, target, device=device)
    second = scatgraph.compile(make_scattering_spec((6, 6), 5, scales=1), target, device=device)
    images = (generate_noise(3, 12, 12) * 20 + 100).astype(np.uint8)
    intermediate = first(first.to_device(images))
    assert (intermediate.device_name(), intermediate.shape()) == (device, [3, 5, 6, 6])
    assert (
        compute_relative_error(second.to_host(second(intermediate)), second(first(images))) < 1e-6
    )
    with pytest.raises(scatgraph.InputError, match=r"12, 12.*6, 6"):
        first(intermediate)


@pytest.mark.parametrize("origin", ["spec", "file"])
def test_a_native_network_without_a_shape_takes_device_arrays(origin, tmp_path):
    spec = make_scattering_spec(None, scales=1, orientations=4)
    compiled, images = scatgraph.compile(spec), generate_noise(2, 10, 14)
    if origin == "file":
        scatgraph.compile(spec, shape=(12, 12)).save(tmp_path / "model.onnx")
        compiled = scatgraph.load(tmp_path / "model.onnx")
    features = compiled.to_host(compiled(compiled.to_device(images)))
    assert compute_relative_error(features, compiled(images)) < compiled.spec.tolerance


def test_a_gpu_plan_has_few_and_large_operations():
    cpu, gpu = (
        plan_onnx(make_scattering_spec((512, 512), scales=4), device=name)
        for name in ("cpu", "cuda")
    )
    assert gpu.chunk_size > cpu.chunk_size
    assert len(gpu.program.nodes) < len(cpu.program.nodes) / 2


def test_unavailable_devices_raise():
    if CUDA not in onnxruntime.get_available_providers():
        for without_shape in (SMALL_SPEC, ROOT / "specs/translation.yaml"):
            with pytest.raises(scatgraph.DeviceError, match="onnxruntime-gpu"):
                scatgraph.compile(without_shape, device="cuda")
    with pytest.raises(scatgraph.DeviceError, match="numpy target has no device 'cuda'"):
        scatgraph.compile(SMALL_SPEC, "numpy", device="cuda")
    with pytest.raises(scatgraph.DeviceError, match="did you mean 'webgpu'"):
        scatgraph.compile(SMALL_SPEC, device="gpu")
    with pytest.raises(scatgraph.DeviceError, match="no float64"):
        scatgraph.compile(make_scattering_spec(dtype="float64"), device="webgpu")


def test_webgpu_without_a_driver_is_an_error(tmp_path):
    compile_scattering(target="onnx").save(tmp_path / "model.onnx")
    drivers = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], str(tmp_path / "none.json"))
    result = run_command("verify", tmp_path / "model.onnx", "--device", "webgpu", **drivers)
    assert (result.returncode, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("active_provider", [CUDA, "CPUExecutionProvider"])
def test_cuda_is_asked_for_full_precision_and_no_fallback(active_provider, monkeypatch):
    session_class = mock.MagicMock()
    session_class.return_value.get_providers.return_value = [active_provider]
    monkeypatch.setattr(onnxruntime, "InferenceSession", session_class)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    if active_provider == CUDA:
        scatgraph.compile(SMALL_SPEC, device="cuda")
    else:
        with pytest.raises(scatgraph.DeviceError, match="did not start"):
            scatgraph.compile(SMALL_SPEC, device="cuda")
    (_, options, providers), keywords = session_class.call_args
    assert providers == [(CUDA, {"use_tf32": "0"})]
    assert options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
    assert keywords == {"enable_fallback": False}


def test_compiling_needs_no_gpu_and_verify_detects_corruption(tmp_path):
    path = tmp_path / "model.onnx"
    (tmp_path / "net.json").write_text(
        json.dumps(make_scattering_spec((8, 8), scales=2, orientations=2))
    )
    compile_result = run_command("compile", tmp_path / "net.json", "--device", "cuda", "-o", path)
    assert compile_result.returncode == 0
    intact_result = run_command("verify", path, "--device", "webgpu")
    assert (intact_result.returncode, intact_result.stdout.count("order")) == (0, 3)

    model = onnx.load(path)
    largest = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    rounded = onnx.numpy_helper.to_array(largest).astype(np.float16).astype(np.float32) * 1.001
    largest.CopyFrom(onnx.numpy_helper.from_array(rounded, largest.name))
    onnx.save(model, path)
    corrupted_result = run_command("verify", path)
    assert corrupted_result.returncode == 1
    assert "FAILED" in corrupted_result.stdout


@pytest.mark.parametrize("name", ["joint", "kymatio", "mnist", "outex", "patches"])
def test_bundled_specs_verify(name):
    results = compare_with_reference(
        CompiledModel(build_bundled_network(name)[0].definition, CompileOptions("onnx"))
    )
    assert results
    assert [result for result in results if not result.is_within_limit] == []


def test_scores_of_many_features_keep_their_precision_on_a_gpu(tmp_path):
    """A GPU accumulates sequentially, whereas a CPU keeps several partial sums."""
    images = generate_noise(3, 400, 400) + 10
    images[0] += 1
    fitted = scatgraph.fit({"layers": [{"op": "linear"}]}, images, [0, 1, 2])
    fitted.save(tmp_path / "model.onnx")
    exact = scatgraph.Network(CompiledModel(fitted.definition.with_spec(dtype="float64")))(images)
    assert (
        compute_relative_error(
            scatgraph.load(tmp_path / "model.onnx", device="webgpu")(images), exact
        )
        < 1e-5
    )
