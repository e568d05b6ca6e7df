"""Runs the IR of GPU stages on the CPU, with bounds checks.

Each region between two barriers runs for one thread after another, so a missing barrier or a race
shows as a difference between the two thread orders.
"""

import ctypes
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from scatgraph.backends.base import Executable
from scatgraph.backends.native.codegen.compiler import compile_object, load_function
from scatgraph.backends.native.codegen.kernel import SYMBOL_PLACEHOLDER
from scatgraph.backends.native.codegen.machine import get_host_machine
from scatgraph.backends.native.codegen.values import Index
from scatgraph.backends.native.cuda.kernel_builder import CudaKernelBuilder
from scatgraph.backends.native.cuda.linker import SHARED_POINTER, CudaLinker
from scatgraph.backends.native.signature import Signature


class AscendingBuilder(CudaKernelBuilder):
    @contextmanager
    def run_threads(self):
        with self.loop(self.block.threads_per_job) as thread:
            yield thread


class DescendingBuilder(AscendingBuilder):
    @contextmanager
    def run_threads(self):
        with super().run_threads() as thread:
            yield thread * -1 + (self.block.threads_per_job - 1)


class EmulatedLinker(CudaLinker):
    def define_entry(self, builder, layout):
        memory = f"{SHARED_POINTER} %shared, ptr %status"
        with (
            builder.loop(Index(builder, "%block_count")) as block,
            builder.loop(layout.block.job_count) as member,
        ):
            builder.emit_statement(
                f"call void @run_job({self.parameters}, i32 {block}, i32 {member}, {memory})"
            )
        builder.define_function(
            f"void @{SYMBOL_PLACEHOLDER}({self.parameters}, i32 %block_count, {memory})"
        )


class EmulatedExecutable(Executable):
    def __init__(self, plan, builder_type=DescendingBuilder):
        self.signature, self.profile = Signature(plan.graph), plan.profile
        self._linker = EmulatedLinker(plan.program, replace(plan.machine, checks_bounds=True))
        self._linker.builder_type = builder_type
        host = get_host_machine(plan.graph.dtype)
        self._stages = [
            (stage, ctypes.CFUNCTYPE(None)(load_function(compile_object(stage.module_text, host))))
            for stage in self._linker.link()
        ]

    @contextmanager
    def open_function(self, thread_count):
        yield self._run_chunk

    def _run_chunk(self, inputs, outputs):
        arrays, results = self.signature.bind_arrays(inputs, outputs)
        image_count, dtype = len(arrays[0]), self.signature.dtype
        arena = np.full(self._linker.arena_size * image_count, np.nan, dtype)
        memory = [self._linker.constants.to_array().copy(), arena, *arrays]
        status = np.zeros(1, np.int64)
        for stage, function in self._stages:
            shared = np.full(stage.shared_bytes // dtype.itemsize, np.nan, dtype)
            counts = image_count, stage.count_blocks(image_count)
            function(*(x.ctypes for x in memory), *counts, shared.ctypes, status.ctypes)
            assert not status[0], "a kernel accessed memory outside its buffer"
        return results
