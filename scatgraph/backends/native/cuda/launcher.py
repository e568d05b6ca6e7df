"""Loads a program's stage functions on a GPU, and queues them on a stream."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from scatgraph.backends.native.codegen.compiler import ObjectCode, compile_object
from scatgraph.backends.native.cuda.driver import Device, call_driver, get_device, import_driver
from scatgraph.backends.native.cuda.linker import CudaLinker

_MAX_GRAPH_COUNT = 16


class Launcher:
    """Arguments that recur, as they do under a caching allocator, get a CUDA graph.

    A graph is one launch, and runs independent stages concurrently.
    """

    def __init__(self, linker: CudaLinker) -> None:
        self._stages, self.device = linker.link(), get_device(linker.machine.device_index)
        with ThreadPoolExecutor() as pool:  # the driver compiles PTX without the GIL
            futures = [
                pool.submit(
                    _load_function,
                    compile_object(stage.module_text, linker.machine),
                    stage.shared_bytes,
                    self.device,
                )
                for stage in self._stages
            ]
        self._functions = [future.result() for future in futures]
        self._graphs: OrderedDict[tuple[int, ...], Any] = OrderedDict()  # None after one use
        self._lock, constants = threading.Lock(), linker.constants.to_array()
        with self.device.activate():
            self._constants = int(call_driver("cuMemAlloc", len(constants)))
            call_driver("cuMemcpyHtoD", self._constants, constants.ctypes.data, len(constants))
            call_driver("cuStreamSynchronize", 0)
        weakref.finalize(self, _release, self.device, self._constants, self._graphs).atexit = False

    def launch(self, arena: int, addresses: Sequence[int], image_count: int, stream: int) -> None:
        """Queue one run. The device must be active."""
        arguments = self._constants, arena, *addresses, image_count
        with self._lock:
            if arguments in self._graphs and not call_driver("cuStreamIsCapturing", stream):
                self._graphs.move_to_end(arguments)
                if self._graphs[arguments] is None:
                    self._graphs[arguments] = self._build_graph(arguments)
                call_driver("cuGraphLaunch", self._graphs[arguments], stream)
                return
            self._graphs.setdefault(arguments)
            if len(self._graphs) > _MAX_GRAPH_COUNT and (
                oldest := self._graphs.popitem(last=False)[1]
            ):
                call_driver("cuGraphExecDestroy", oldest)
        parameters = _pack_parameters(arguments)
        for stage, function in zip(self._stages, self._functions, strict=True):
            shape = stage.count_blocks(image_count), 1, 1, *stage.block.dimensions
            call_driver(
                "cuLaunchKernel",
                function,
                *shape,
                stage.shared_bytes,
                stream,
                parameters.ctypes.data,
                0,
            )

    def _build_graph(self, arguments: tuple[int, ...]) -> Any:
        graph, parameters = call_driver("cuGraphCreate", 0), _pack_parameters(arguments)
        nodes: list[Any] = []
        for stage, function in zip(self._stages, self._functions, strict=True):
            node = import_driver().CUDA_KERNEL_NODE_PARAMS()
            node.func, node.kernelParams = function, parameters.ctypes.data
            node.gridDimX, node.gridDimY, node.gridDimZ = stage.count_blocks(arguments[-1]), 1, 1
            node.blockDimX, node.blockDimY, node.blockDimZ = stage.block.dimensions
            node.sharedMemBytes = stage.shared_bytes
            dependencies = [nodes[index] for index in stage.dependencies]
            nodes.append(
                call_driver("cuGraphAddKernelNode", graph, dependencies, len(dependencies), node)
            )
        executable = call_driver("cuGraphInstantiate", graph, 0)
        call_driver("cuGraphDestroy", graph)
        return executable


def _pack_parameters(arguments: Sequence[int]) -> Any:
    """Return the address of each argument, followed by the arguments as 64-bit words."""
    words = np.array([*arguments, *arguments], np.uint64)
    words[: len(arguments)] = words.ctypes.data + words.itemsize * np.arange(
        len(arguments), len(words)
    )
    return words


@cache
def _load_function(ptx: ObjectCode, shared_bytes: int, device: Device) -> Any:
    with device.activate():
        module = call_driver("cuModuleLoadData", ptx.content + b"\0")
        function = call_driver("cuModuleGetFunction", module, ptx.symbol.encode())
        limit = import_driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call_driver("cuFuncSetAttribute", function, limit, shared_bytes)
    return function


def _release(device: Device, constants: int, graphs: dict[tuple[int, ...], Any]) -> None:
    with device.activate():
        for graph in filter(None, graphs.values()):
            call_driver("cuGraphExecDestroy", graph)
        call_driver("cuCtxSynchronize")  # queued runs may still read the constants
        call_driver("cuMemFree", constants)
