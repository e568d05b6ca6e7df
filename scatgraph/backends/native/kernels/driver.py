"""The function that runs a linked program. Any number of threads may call it at once.

Threads claim jobs from atomic counters, and wait only for jobs that a running thread has claimed.
So the result does not depend on how many of the callers actually start.
"""

from scatgraph.backends.native.codegen.builder import Builder
from scatgraph.backends.native.codegen.kernel import SYMBOL_PLACEHOLDER
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.codegen.values import Condition, Index, IndexLike

# `code` holds the number of stages, then the position of each stage's record. A record holds:
# units for each image, jobs for each claim, the number of dependencies and of commands, the index
# of each dependency, and each command's position. A command is its kernel's index, then arguments.
STAGE_HEADER_SIZE = 4
# `state` starts as zeros. It holds the error flag, the cancellation flag, and then for each stage
# the numbers of claimed and of finished jobs.
ERROR_FLAG, CANCELLATION_FLAG, STATE_HEADER_SIZE = 0, 1, 2

_PARAMETERS = "ptr %code, ptr %kernels, ptr %buffers, i64 %image_count, ptr %state, ptr %yield"


def generate_driver_ir(machine: Machine) -> str:
    driver = _DriverBuilder(machine)
    driver.emit_program()
    return driver.format_function(SYMBOL_PLACEHOLDER, _PARAMETERS)


class _DriverBuilder(Builder):
    def emit_program(self) -> None:
        with self.loop(self._read_code(0)) as stage:
            record = self._read_code(stage + 1)
            claim_size, dependency_count, command_count = (
                self._read_code(record + k) for k in (1, 2, 3)
            )
            with self.loop(dependency_count) as index:
                self._wait_for_stage(self._read_code(record + STAGE_HEADER_SIZE + index))

            job_count, claims = self._count_jobs(stage), []

            def claim_jobs() -> Condition:
                claims.append(self._add_to_state(stage * 2 + STATE_HEADER_SIZE, claim_size))
                return self._unless_cancelled(claims[0] < job_count)

            with self.loop_while(claim_jobs):
                stop = (claims[0] + claim_size).clamp_above(job_count)
                with self.loop(stop, claims[0]) as job, self.loop(command_count) as index:
                    self._call_kernel(
                        self._read_code(record + STAGE_HEADER_SIZE + dependency_count + index), job
                    )
                self._add_to_state(stage * 2 + STATE_HEADER_SIZE + 1, stop - claims[0])

    def _wait_for_stage(self, stage: Index) -> None:
        job_count, counter = self._count_jobs(stage), stage * 2 + STATE_HEADER_SIZE + 1
        with self.loop_while(lambda: self._unless_cancelled(self._read_state(counter) < job_count)):
            self.emit_value("call i32 %yield()")

    def _count_jobs(self, stage: Index) -> Index:
        unit_count = self._read_code(self._read_code(stage + 1)) * Index(self, "%image_count")
        return (unit_count + (self.lane_count - 1)) // self.lane_count

    def _call_kernel(self, command: Index, job: Index) -> None:
        kernel = self.emit_value(
            f"load ptr, ptr {self._get_address('%kernels', self._read_code(command))}"
        )
        arguments = self._get_address("%code", command + 1)
        status = self._get_address("%state", ERROR_FLAG)
        self.emit_statement(
            f"call void {kernel}(ptr {arguments}, ptr %buffers, i64 {job}, i64 %image_count,"
            f" ptr {status})"
        )

    def _unless_cancelled(self, condition: Condition) -> Condition:
        is_running = self._read_state(CANCELLATION_FLAG) < 1
        return Condition(self.emit_value(f"and i1 {condition.name}, {is_running.name}"))

    def _read_code(self, position: IndexLike) -> Index:
        return self.emit_index(f"load i64, ptr {self._get_address('%code', position)}")

    def _read_state(self, position: IndexLike) -> Index:
        return self.emit_index(
            f"load atomic i64, ptr {self._get_address('%state', position)} acquire, align 8"
        )

    def _add_to_state(self, position: Index, amount: Index) -> Index:
        return self.emit_index(
            f"atomicrmw add ptr {self._get_address('%state', position)}, i64 {amount} acq_rel"
        )

    def _get_address(self, array: str, position: IndexLike) -> str:
        return self.emit_value(f"getelementptr i64, ptr {array}, i64 {position}")
