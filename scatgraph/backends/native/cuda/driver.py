"""The few calls of NVIDIA's driver API that the back end needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from scatgraph.backends.native.cuda.machine import CudaMachine
from scatgraph.errors import DeviceError
from scatgraph.steps.graph import DType

# Freed workspaces up to this size stay mapped, since mapping memory takes longer than a run.
_RETAINED_BYTES = 2 << 30


@cache
def import_driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError('CUDA kernels need `pip install "scatgraph[cuda]"`') from None
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise DeviceError(f"CUDA kernels need an NVIDIA driver: {error}") from None
    if status:
        raise DeviceError(f"the CUDA driver cannot start: {status.name}")
    return driver


def call_driver(name: str, *arguments: object) -> Any:
    """Return the result of a driver function, if it has one."""
    status, *results = getattr(import_driver(), name)(*arguments)
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise MemoryError(f"{name} ran out of GPU memory")
    if status:
        raise DeviceError(f"{name} failed: {status.name}")
    return results[0] if results else None


class Device:
    """A GPU's primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, index: int) -> None:
        driver, self._index = import_driver(), index
        self._handle = call_driver("cuDeviceGet", index)
        self._context = call_driver("cuDevicePrimaryCtxRetain", self._handle)
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = index
        self._pool = call_driver("cuMemPoolCreate", properties)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call_driver(
            "cuMemPoolSetAttribute", self._pool, threshold, driver.cuuint64_t(_RETAINED_BYTES)
        )

    def describe_machine(self, dtype: DType) -> CudaMachine:
        major, minor, shared_bytes = (
            call_driver(
                "cuDeviceGetAttribute",
                getattr(import_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                self._handle,
            )
            for name in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
            )
        )
        return CudaMachine.create(10 * major + minor, shared_bytes, dtype, self._index)

    @contextmanager
    def activate(self) -> Iterator[None]:
        call_driver("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call_driver("cuCtxPopCurrent")

    @contextmanager
    def allocate(self, byte_count: int, stream: int) -> Iterator[int]:
        """Yield the address of memory for the work that is queued on `stream` meanwhile."""
        address = call_driver("cuMemAllocFromPoolAsync", max(byte_count, 1), self._pool, stream)
        try:
            yield int(address)
        finally:
            call_driver("cuMemFreeAsync", address, stream)


get_device = cache(Device)
