"""The launch of GPU kernels, against a mock driver that emulates them in host memory."""

# ruff: noqa: N802, N815 - the methods have the names of the driver's functions

import ctypes
import gc
from collections import Counter

import numpy as np
import pytest
from cuda.bindings import driver as bindings

import scatgraph
from scatgraph.backends.native import backend
from scatgraph.backends.native.codegen.compiler import ObjectCode, compile_object, load_function
from scatgraph.backends.native.codegen.machine import get_host_machine
from scatgraph.backends.native.cuda import driver, launcher
from tests.backends.native.cuda_emulator import DescendingBuilder, EmulatedLinker
from tests.support import compute_relative_error, generate_noise, make_scattering_spec

SPEC = make_scattering_spec((12, 9), orientations=2)
POINTER_COUNT = 4  # the constants, the arena, the image and the features


class MockDriver:
    """Each `run_NAME` implements the driver's function NAME. Other functions only succeed."""

    def __init__(self):
        self.calls, self.memory, self.max_allocation = Counter(), {}, 1 << 20

    def __getattr__(self, name):
        if not name.startswith("cu") or name == "cuuint64_t":
            return getattr(bindings, name)

        def call(*arguments):
            self.calls[name] += 1
            function = getattr(type(self), f"run_{name}", lambda *_: 0)
            try:
                return bindings.CUresult.CUDA_SUCCESS, function(self, *arguments)
            except MemoryError:
                return bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None

        return call

    def run_cuDeviceGetAttribute(self, attribute, _device):
        return {"MAJOR": 9, "MINOR": 0, "OPTIN": 227 << 10}[attribute.name.rpartition("_")[2]]

    def run_cuMemAlloc(self, size, *_):
        if size > self.max_allocation:
            raise MemoryError
        return self.memory.setdefault(size, np.empty(size, np.uint8)).ctypes.data

    def run_cuMemcpyHtoD(self, target, source, size, *_):
        ctypes.memmove(target, source, size)

    run_cuMemAllocFromPoolAsync = run_cuMemAlloc
    run_cuMemcpyHtoDAsync = run_cuMemcpyDtoHAsync = run_cuMemcpyHtoD

    def run_cuModuleLoadData(self, content):
        return content[:-1]

    def run_cuModuleGetFunction(self, content, symbol):
        return load_function(ObjectCode(symbol.decode(), content))

    def run_cuLaunchKernel(self, function, block_count, *arguments):
        *_, shared_bytes, _stream, parameters, _extra = arguments
        self.bind_kernel(function, block_count, shared_bytes, parameters)()

    def run_cuGraphCreate(self, _flags):
        return []

    def run_cuGraphAddKernelNode(self, graph, dependencies, _count, node):
        kernel = self.bind_kernel(
            int(node.func), node.gridDimX, node.sharedMemBytes, node.kernelParams
        )
        graph.append((kernel, dependencies))
        return len(graph) - 1

    def run_cuGraphInstantiate(self, graph, _flags):
        return list(graph)

    def run_cuGraphLaunch(self, graph, _stream):
        """Run the latest node that is ready, so that a missing dependency changes the result."""
        finished = set()
        while pending := set(range(len(graph))) - finished:
            index = max(index for index in pending if finished.issuperset(graph[index][1]))
            graph[index][0]()
            finished.add(index)

    def bind_kernel(self, function, block_count, shared_bytes, parameters):
        addresses = (ctypes.c_void_p * (POINTER_COUNT + 1)).from_address(parameters)
        pointers = [ctypes.c_void_p(ctypes.c_uint64.from_address(x).value) for x in addresses[:-1]]
        image_count = ctypes.c_int32.from_address(addresses[-1]).value
        shared = np.empty(shared_bytes, np.uint8)
        kernel = ctypes.CFUNCTYPE(None)(function)
        return lambda: kernel(*pointers, image_count, block_count, shared.ctypes, None)


@pytest.fixture
def mock_driver(monkeypatch):
    mock, host = MockDriver(), get_host_machine("float32")
    for module in driver, launcher:
        monkeypatch.setattr(module, "import_driver", lambda: mock)
    monkeypatch.setattr(backend, "CudaLinker", EmulatedLinker)
    monkeypatch.setattr(EmulatedLinker, "builder_type", DescendingBuilder)
    monkeypatch.setattr(launcher, "compile_object", lambda text, _: compile_object(text, host))
    yield mock
    gc.collect()  # a launcher frees its memory through the driver
    driver.get_device.cache_clear()


def test_recurring_arguments_become_one_graph_with_the_same_results(mock_driver):
    net, reference = scatgraph.compile(SPEC, "native", device="cuda"), scatgraph.compile(SPEC)
    for seed in range(3):
        images = generate_noise(5, 1, 12, 9, seed=seed)
        assert compute_relative_error(net(images), reference(images)) < 1e-4
    calls = mock_driver.calls
    assert (calls["cuGraphInstantiate"], calls["cuGraphLaunch"]) == (1, 2)
    assert calls["cuCtxPushCurrent"] == calls["cuCtxPopCurrent"]
    assert calls["cuMemAllocFromPoolAsync"] == calls["cuMemFreeAsync"]


def test_a_batch_that_does_not_fit_runs_in_chunks(mock_driver):
    net, images = scatgraph.compile(SPEC, "native", device="cuda"), generate_noise(41, 1, 12, 9)
    mock_driver.max_allocation = images.nbytes
    assert compute_relative_error(net(images), scatgraph.compile(SPEC)(images)) < 1e-4
    assert mock_driver.calls["cuMemAllocFromPoolAsync"] > mock_driver.calls["cuMemFreeAsync"] > 3
