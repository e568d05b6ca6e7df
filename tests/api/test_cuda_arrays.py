"""CUDA arrays without a GPU: host memory stands for device memory, and the kernels are emulated."""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import scatgraph
from scatgraph.backends.native import backend
from scatgraph.backends.native.cuda.machine import CudaMachine
from scatgraph.frontends import kernel_segment, torch_operator
from tests.backends.native.cuda_emulator import EmulatedExecutable
from tests.support import compute_relative_error, generate_noise, make_scattering_spec

SIZE, STREAM = (8, 12), 77
SPEC = make_scattering_spec(SIZE, scales=1, orientations=2)
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 1, 10, 14), np.uint8)


class FakeCupyArray(np.ndarray):
    device = nullcontext(SimpleNamespace(id=0))

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def get(self):
        return np.array(self)

    def __dlpack_device__(self):
        return 2, 0


@pytest.fixture
def launches(monkeypatch):
    """Install a fake GPU and CuPy. The list receives each launch's first address and stream."""
    records = []

    class FakeExecutable(EmulatedExecutable):
        def launch(self, addresses, image_count, stream):
            records.append((addresses[0], stream))
            signature = self.signature
            pointer_type = ctypes.POINTER(np.ctypeslib.as_ctypes_type(signature.dtype))
            arrays = {
                name: np.ctypeslib.as_array(
                    ctypes.cast(address, pointer_type), (image_count, *shape)
                )
                for address, (name, shape) in zip(
                    addresses, (signature.inputs | signature.outputs).items(), strict=True
                )
            }
            self._run_chunk(arrays, arrays)

    device = SimpleNamespace(describe_machine=lambda dtype: CudaMachine.create(90, 1 << 17, dtype))
    for module in (backend, kernel_segment):
        monkeypatch.setattr(module, "get_device", lambda _index: device)
    monkeypatch.setattr(backend.CudaPlan, "compile", lambda plan: FakeExecutable(plan))
    monkeypatch.setattr(kernel_segment, "CudaExecutable", FakeExecutable)
    cupy = SimpleNamespace(
        ndarray=FakeCupyArray,
        asarray=lambda array, blocking: np.array(array).view(FakeCupyArray),
        ascontiguousarray=lambda *arguments: np.ascontiguousarray(*arguments).view(FakeCupyArray),
        empty=FakeCupyArray,
        cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=STREAM)),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return records


def test_a_cupy_array_passes_without_a_copy_on_the_current_stream(launches):
    network, images = scatgraph.compile(SPEC, "native", device="cuda"), generate_noise(2, 1, *SIZE)
    features = network(images.view(FakeCupyArray))
    assert type(features) is FakeCupyArray
    assert launches == [(images.ctypes.data, STREAM)]
    expected = scatgraph.compile(SPEC, "numpy")(images)
    assert compute_relative_error(network.to_host(features), expected) < 1e-4
    with pytest.raises(scatgraph.DeviceError, match="CUDA array of PyTorch, CuPy or JAX"):
        network.to_device(images)


def test_a_classifier_scales_resizes_and_checks_the_first_batch(launches, tmp_path):
    spec = make_scattering_spec(
        SIZE, then=[{"op": "linear"}], fit="resize", scales=1, orientations=2, average="global"
    )
    fitted = scatgraph.fit(spec, PIXELS, np.arange(6) % 2)
    fitted.save(tmp_path / "model.onnx")
    network = scatgraph.load(tmp_path / "model.onnx", target="native", device="cuda")
    with pytest.raises(scatgraph.InputError, match=r"fitted on images in 0\.\.1"):
        network(PIXELS.astype(np.float32).view(FakeCupyArray))
    assert compute_relative_error(network(PIXELS.view(FakeCupyArray)), fitted(PIXELS)) < 1e-3
    images = PIXELS.view(FakeCupyArray)
    images.get = lambda: pytest.fail("a later call synchronised the GPU")
    assert list(network.predict(images)) == list(fitted.predict(PIXELS))
    assert len(launches) == 2


def test_a_cpu_network_copies_a_cuda_array_to_the_host(launches):
    network, images = scatgraph.compile(SPEC, "numpy"), generate_noise(2, 1, *SIZE)
    features = network(images.view(FakeCupyArray))
    assert (type(features), launches) == (np.ndarray, [])
    assert np.array_equal(features, network(images))


def test_a_cuda_array_of_another_library_is_refused(launches):
    class OtherArray:
        __dlpack_device__ = FakeCupyArray.__dlpack_device__

    with pytest.raises(scatgraph.DeviceError, match="must belong to PyTorch, CuPy or JAX"):
        scatgraph.compile(SPEC, "native", device="cuda")(OtherArray())


def test_the_cuda_operators_run_on_the_current_stream(launches, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=STREAM))
    graph = scatgraph.compile(SPEC).plan.backend_plan.graph
    machine = kernel_segment.KernelOptions(0).get_machine("float32")
    segment = kernel_segment.KernelSegment(
        "", kernel_segment.KernelProgram(graph, machine, 4), None
    )
    monkeypatch.setitem(torch_operator._segments, "key", segment)
    images = torch.tensor(generate_noise(2, 1, *SIZE), requires_grad=True)
    expected = scatgraph.compile(SPEC, "numpy").torch()(images)
    expected.sum().backward()
    (features,) = torch_operator._run_on_cuda(False, [images], "key")
    cotangent = torch.ones(()).expand(features.shape)
    (gradient,) = torch_operator._run_on_cuda(True, [images, cotangent], "key")
    assert launches == [(images.data_ptr(), STREAM)] * 2
    assert compute_relative_error(features, expected.detach()) < 1e-4
    assert compute_relative_error(gradient, images.grad) < 1e-3
