"""The state of scheduling one graph."""

from dataclasses import dataclass, field

from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.program import Stage


@dataclass
class ScheduleContext:
    machine: Machine
    chunk_size: int
    stages: list[Stage] = field(default_factory=list)

    @property
    def lane_count(self) -> int:
        return self.machine.lane_count

    def add_stage(
        self,
        description: str,
        unit_count: int,
        job_cycles: float,
        job_operations: float,
        task_count: int,
    ) -> Stage:
        self.stages.append(Stage(description, unit_count, job_cycles, job_operations, task_count))
        return self.stages[-1]

    def choose_run_width(self, length: int) -> int:
        """Return how many adjacent elements, of a row of `length`, one task takes."""
        return next(width for width in self.machine.run_widths if width <= length)
