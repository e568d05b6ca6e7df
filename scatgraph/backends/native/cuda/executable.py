"""Runs a program on a GPU: on device memory in the caller's stream, or on NumPy arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from scatgraph.arrays import Array
from scatgraph.backends.base import ChunkFunction, Executable, ExecutionProfile
from scatgraph.backends.native.cuda.driver import call_driver
from scatgraph.backends.native.cuda.launcher import Launcher
from scatgraph.backends.native.cuda.linker import CudaLinker
from scatgraph.backends.native.signature import Signature
from scatgraph.errors import DeviceError

# Kernels index each buffer with 32-bit integers.
_MAX_BUFFER_SIZE = 2**31 - 1
_MAX_ARENA_BYTES = 2 << 30
_PER_THREAD_STREAM = 2


class CudaExecutable(Executable):
    def __init__(self, signature: Signature, linker: CudaLinker, profile: ExecutionProfile) -> None:
        self.signature, self.profile = signature, profile
        itemsize = signature.dtype.itemsize
        self._arena_bytes = linker.arena_size * itemsize
        self._image_bytes = [math.prod(shape) * itemsize for shape in signature.shapes]
        self._chunk_size = min(
            _MAX_BUFFER_SIZE // linker.largest_buffer_size,
            max(1, _MAX_ARENA_BYTES // max(self._arena_bytes, 1)),
        )
        if not self._chunk_size:
            raise DeviceError(
                f"one image needs an array of {linker.largest_buffer_size} elements, and CUDA"
                f' kernels take at most {_MAX_BUFFER_SIZE}; use device="cpu"'
            )
        self._launcher = Launcher(linker)

    def launch(self, addresses: Sequence[int], image_count: int, stream: int) -> None:
        """Queue a run on contiguous device arrays: those of `signature.shapes`, for any batch.

        The chunks shrink until their workspace fits in the free memory.
        """
        device, chunk_size, start = self._launcher.device, self._chunk_size, 0
        with device.activate():
            while count := min(chunk_size, image_count - start):
                pairs = zip(addresses, self._image_bytes, strict=True)
                chunk = [address + start * size for address, size in pairs]
                try:
                    with device.allocate(self._arena_bytes * count, stream) as arena:
                        self._launcher.launch(arena, chunk, count, stream)
                    start += count
                except MemoryError:
                    if not (chunk_size := count // 2):
                        raise

    @contextmanager
    def open_function(self, thread_count: int) -> Iterator[ChunkFunction]:
        yield self._run_host_chunk

    def _run_host_chunk(
        self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        arrays, results = self.signature.bind_arrays(inputs, outputs)
        device, stream = self._launcher.device, _PER_THREAD_STREAM
        with device.activate(), ExitStack() as stack:
            addresses = [
                stack.enter_context(device.allocate(array.nbytes, stream)) for array in arrays
            ]
            copies = list(zip(addresses, arrays, strict=True))
            for address, array in copies[: -len(results)]:
                call_driver("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, stream)
            self.launch(addresses, len(arrays[0]), stream)
            for address, array in copies[-len(results) :]:
                call_driver("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, stream)
            call_driver("cuStreamSynchronize", stream)
        return results
