"""Runs one chunk on several threads, phase by phase."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from scatgraph.arrays import Array
from scatgraph.backends.tensor.ir.phases import OUTPUT_PREFIX, partition_phases
from scatgraph.backends.tensor.ir.program import Program
from scatgraph.backends.tensor.plan import TensorPlan

type ProgramFunction = Callable[..., dict[str, Array]]


class PhasedFunction:
    def __init__(
        self,
        plan: TensorPlan,
        thread_count: int,
        compile_fragment: Callable[[Program], ProgramFunction],
    ) -> None:
        self._thread_count, self._output_names = thread_count, list(plan.program.outputs)
        input_names = {node: name for name, node in plan.program.inputs.items()}
        outputs = plan.program.outputs.items()
        self._forwarded_inputs = {
            name: input_names[node] for name, node in outputs if node in input_names
        }
        self._phases = [
            [(compile_fragment(fragment), list(fragment.inputs)) for fragment in phase]
            for phase in partition_phases(plan.program, plan.cost_model, thread_count)
        ]
        self._last_use_phases = {
            name: index
            for index, phase in enumerate(self._phases)
            for _, names in phase
            for name in names
        }

    def __call__(self, **inputs: Array) -> dict[str, Array]:
        values = dict(inputs)

        def run_fragment(function: ProgramFunction, names: list[str]) -> dict[str, Array]:
            return function(**{name: values[name] for name in names})

        with ThreadPoolExecutor(self._thread_count - 1) as pool:
            for index, (local_fragment, *pooled_fragments) in enumerate(self._phases):
                futures = [pool.submit(run_fragment, *fragment) for fragment in pooled_fragments]
                for outputs in [
                    run_fragment(*local_fragment),
                    *(future.result() for future in futures),
                ]:
                    values.update(outputs)
                values = {
                    name: value
                    for name, value in values.items()
                    if self._last_use_phases.get(name) != index
                }
        values |= {
            OUTPUT_PREFIX + name: inputs[source] for name, source in self._forwarded_inputs.items()
        }
        return {name: values[OUTPUT_PREFIX + name] for name in self._output_names}
