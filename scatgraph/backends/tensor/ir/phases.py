"""Partitions a program into phases of fragments that run in parallel, for one large image.

Threads that share each operation exchange its data between their caches. Threads that each run
whole row blocks and branches synchronise only between phases.
"""

from collections import defaultdict
from collections.abc import Iterable

from scatgraph.backends.tensor.ir.cost import CostModel
from scatgraph.backends.tensor.ir.program import Node, Program

# A shorter task is not dispatched to another thread.
_MIN_TASK_NANOSECONDS = 150_000

# The prefix of the program's outputs among the values that fragments exchange.
OUTPUT_PREFIX = "output:"

type Phase = list[Program]


def partition_phases(program: Program, cost_model: CostModel, worker_count: int) -> list[Phase]:
    """Return the phases. Each fragment reads program inputs and earlier phases' outputs by name."""
    task_roots = _assign_tasks(program, cost_model)
    task_costs: dict[Node, float] = defaultdict(float)
    dependencies: dict[Node, set[Node]] = defaultdict(set)
    for current, task in task_roots.items():
        task_costs[task] += cost_model.get_node_cost(current).nanoseconds
        dependencies[task] |= {
            task_roots[operand] for operand in current.operands if operand in task_roots
        } - {task}

    phases: list[list[list[Node]]] = []
    pending = [current for current in program.nodes if current in task_costs]
    scheduled: set[Node] = set()
    while pending:
        short_tasks = []
        for task in pending:
            if task_costs[task] < _MIN_TASK_NANOSECONDS and dependencies[task] <= scheduled:
                short_tasks.append(task)
                scheduled.add(task)
        if short_tasks:
            phases.append([short_tasks])
        else:
            ready = [task for task in pending if dependencies[task] <= scheduled]
            phases.append(_balance_tasks(ready, task_costs, worker_count))
            scheduled.update(ready)
        pending = [task for task in pending if task not in scheduled]
    return _build_fragments(program, task_roots, phases)


def _assign_tasks(program: Program, cost_model: CostModel) -> dict[Node, Node]:
    """Map each computed node to the root, or last node, of its task.

    A task ends where several tasks read its result, or where an expensive branch joins another.
    """
    computed_nodes = [
        current
        for current in program.nodes
        if not current.is_constant and current not in program.inputs.values()
    ]
    consumers: dict[Node, set[Node]] = defaultdict(set)
    for current in computed_nodes:
        for operand in current.operands:
            consumers[operand].add(current)
    exclusive_costs: dict[Node, float] = {}  # the cost of a node and its exclusive dependencies
    for current in computed_nodes:
        operand_costs = (
            exclusive_costs.get(operand, 0)
            for operand in set(current.operands)
            if len(consumers[operand]) == 1
        )
        exclusive_costs[current] = cost_model.get_node_cost(current).nanoseconds + sum(
            operand_costs
        )

    task_roots: dict[Node, Node] = {}
    for current in reversed(computed_nodes):
        tasks = {task_roots[consumer] for consumer in consumers[current]}
        feeds_join = any(
            len(exclusive_costs.keys() & consumer.operands) > 1 for consumer in consumers[current]
        )
        is_root = len(tasks) != 1 or (
            feeds_join and exclusive_costs[current] >= _MIN_TASK_NANOSECONDS
        )
        task_roots[current] = (
            current if is_root or current in program.outputs.values() else tasks.pop()
        )
    return task_roots


def _balance_tasks(
    tasks: Iterable[Node], task_costs: dict[Node, float], worker_count: int
) -> list[list[Node]]:
    partitions: list[list[Node]] = [[] for _ in range(worker_count)]
    for task in sorted(tasks, key=task_costs.__getitem__, reverse=True):
        min(partitions, key=lambda partition: sum(map(task_costs.__getitem__, partition))).append(
            task
        )
    return [partition for partition in partitions if partition]


def _build_fragments(
    program: Program, task_roots: dict[Node, Node], phases: list[list[list[Node]]]
) -> list[Phase]:
    names = {current: f"value{index}" for index, current in enumerate(program.nodes)}
    names |= {value: name for name, value in program.inputs.items()}
    partitions = [partition for phase in phases for partition in phase]
    partition_indices = {
        task: index for index, partition in enumerate(partitions) for task in partition
    }
    inputs: list[dict[str, Node]] = [{} for _ in partitions]
    for current, task in task_roots.items():
        for operand in current.operands:
            if (
                not operand.is_constant
                and partition_indices.get(task_roots.get(operand, operand))
                != partition_indices[task]
            ):
                inputs[partition_indices[task]][names[operand]] = operand
    exchanged_values = {value for fragment_inputs in inputs for value in fragment_inputs.values()}

    def build_fragment(partition: list[Node]) -> Program:
        outputs = {names[task]: task for task in partition if task in exchanged_values}
        outputs |= {
            OUTPUT_PREFIX + name: output
            for name, output in program.outputs.items()
            if output in partition
        }
        return Program(inputs[partition_indices[partition[0]]], outputs, program.dtype)

    return [[build_fragment(partition) for partition in phase] for phase in phases]
