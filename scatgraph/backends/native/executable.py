"""Runs a linked program in this process."""

import ctypes
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.base import ChunkFunction, Executable, ExecutionProfile
from scatgraph.backends.native.codegen.compiler import compile_object, load_function
from scatgraph.backends.native.codegen.kernel import Kernel
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.kernels.driver import (
    CANCELLATION_FLAG,
    ERROR_FLAG,
    generate_driver_ir,
)
from scatgraph.backends.native.linker import (
    ARENA_SLOT,
    BYTE_ALIGNMENT,
    CONSTANT_SLOT,
    FIRST_ARGUMENT_SLOT,
    SCRATCH_SLOT,
    LinkedProgram,
)
from scatgraph.backends.native.signature import Signature
from scatgraph.errors import CompilerError

# A larger workspace is freed after each run, so that cached executables hold little memory.
_MAX_RETAINED_BYTES = 64 << 20
_MAX_HELPER_THREADS = 4096

_Address = ctypes.c_void_p
_DriverFunction = ctypes.CFUNCTYPE(
    None, _Address, _Address, _Address, ctypes.c_int64, _Address, _Address
)


class NativeExecutable(Executable):
    shares_chunks = True

    def __init__(
        self,
        signature: Signature,
        program: LinkedProgram,
        machine: Machine,
        profile: ExecutionProfile,
    ) -> None:
        self.signature, self.profile, self._program = signature, profile, program
        self._constants = _allocate_aligned(len(program.constants))
        self._constants[:] = program.constants
        self._kernels = np.array(
            [_load_kernel(kernel, machine) for kernel in program.kernels], np.uintp
        )
        self._driver = _DriverFunction(_load_driver(machine))
        self._addresses = program.code.ctypes.data, self._kernels.ctypes.data
        self._idle_workspaces: list[_Workspace] = []

    @contextmanager
    def open_function(self, thread_count: int) -> Iterator[ChunkFunction]:
        """Runs that end after the context exits, as after Ctrl-C, raise `CancelledError`."""
        active: set[_Workspace] = set()
        is_closed = False

        def run_chunk(
            inputs: Mapping[str, Array], outputs: Mapping[str, Array]
        ) -> dict[str, Array]:
            arrays, results = self.signature.bind_arrays(inputs, outputs)
            if (image_count := len(arrays[0])) > self._program.chunk_size:
                raise CompilerError(f"{image_count} images exceed the chunk size")
            workspace = self._acquire_workspace(thread_count)
            workspace.state.fill(0)
            active.add(workspace)
            if not is_closed:
                self._run(workspace, arrays, image_count, thread_count)
            active.remove(workspace)
            if is_closed:
                raise CancelledError("the function's context exited before the run finished")
            if workspace.byte_count <= _MAX_RETAINED_BYTES:
                self._idle_workspaces.append(workspace)
            return results

        try:
            yield run_chunk
        finally:
            is_closed = True
            for workspace in list(active):
                workspace.state[CANCELLATION_FLAG] = 1

    def _acquire_workspace(self, thread_count: int) -> _Workspace:
        try:
            workspace = self._idle_workspaces.pop()
            if len(workspace.buffer_addresses) >= thread_count:
                return workspace
        except IndexError:
            pass
        return _Workspace(self._program, self._constants, len(self.signature.shapes), thread_count)

    def _run(
        self, workspace: _Workspace, arrays: list[Array], image_count: int, thread_count: int
    ) -> None:
        workspace.buffers[:, FIRST_ARGUMENT_SLOT:] = [array.ctypes.data for array in arrays]

        def call_driver(thread: int, _references: object = arrays) -> None:
            buffers = workspace.buffer_addresses[thread]
            self._driver(
                *self._addresses,
                buffers,
                image_count,
                workspace.state_address,
                _get_yield_address(),
            )

        helpers = [
            _get_thread_pool().submit(call_driver, thread) for thread in range(1, thread_count)
        ]
        call_driver(0)
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        if workspace.state[ERROR_FLAG]:
            raise CompilerError("a kernel accessed memory outside its buffer")


class _Workspace:
    """The memory of one run: its arena and counters, and each thread's scratch and buffer table."""

    def __init__(
        self, program: LinkedProgram, constants: Array, argument_count: int, thread_count: int
    ) -> None:
        self.byte_count = program.arena_bytes + thread_count * program.scratch_bytes
        self._memory = _allocate_aligned(self.byte_count)
        self.state = np.zeros(program.state_size, np.int64)
        self.buffers = np.zeros((thread_count, FIRST_ARGUMENT_SLOT + argument_count), np.uintp)
        self.buffers[:, CONSTANT_SLOT] = constants.ctypes.data
        self.buffers[:, ARENA_SLOT] = start = self._memory.ctypes.data
        self.buffers[:, SCRATCH_SLOT] = (
            start + program.arena_bytes + program.scratch_bytes * np.arange(thread_count)
        )
        self.state_address = self.state.ctypes.data
        self.buffer_addresses = [row.ctypes.data for row in self.buffers]


def _allocate_aligned(byte_count: int) -> Array:
    memory = np.empty(byte_count + BYTE_ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % BYTE_ALIGNMENT :][:byte_count]


@cache
def _load_kernel(kernel: Kernel, machine: Machine) -> int:
    return load_function(compile_object(kernel.generate_ir(machine), machine))


@cache
def _load_driver(machine: Machine) -> int:
    return load_function(compile_object(generate_driver_ir(machine), machine))


@cache
def _get_yield_address() -> int | None:
    """Return the system call with which a waiting thread gives up its core."""
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, _Address).value
    return ctypes.cast(ctypes.CDLL(None).sched_yield, _Address).value


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_HELPER_THREADS, "scatgraph")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)
