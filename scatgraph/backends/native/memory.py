"""Orders a program's stages, and assigns their intermediate buffers to one arena."""

from collections.abc import Mapping
from typing import NamedTuple

from scatgraph.backends.native.program import Buffer, Stage, align_size

# Smaller buffers are not reused, since reuse makes a stage wait for the previous user.
_MIN_REUSED_SIZE = 1 << 15
# Past this many elements, stages run depth first to save memory, rather than level by level.
_MAX_BREADTH_FIRST_SIZE = 1 << 25


class MemoryPlan(NamedTuple):
    dependencies: dict[Stage, set[Stage]]  # in the order of execution
    offsets: dict[Buffer, int]  # for a chunk of one image; they scale with the chunk size
    arena_size: int


def plan_memory(stages: list[Stage], temporaries: Mapping[Stage, Buffer]) -> MemoryPlan:
    """`temporaries` are further buffers, each of which only its stage uses."""
    buffers = {
        stage: [*stage.accesses, *filter(None, [temporaries.get(stage)])] for stage in stages
    }
    users: dict[Buffer, list[Stage]] = {}
    producers: dict[Stage, list[Stage]] = {}
    for stage in stages:
        inputs = (buffer for buffer, is_written in stage.accesses.items() if not is_written)
        producers[stage] = [
            user for each in inputs for user in users.get(each, ()) if user.accesses[each]
        ]
        for buffer in buffers[stage]:
            users.setdefault(buffer, []).append(stage)
    total_size = sum(buffer.size for buffer in users if buffer.kind == "intermediate")
    order = (
        _sort_depth_first(producers)
        if total_size > _MAX_BREADTH_FIRST_SIZE
        else _sort_by_level(producers)
    )

    dependencies = {stage: set(producers[stage]) for stage in order}
    positions = {stage: position for position, stage in enumerate(order)}
    intermediates = dict.fromkeys(
        each for stage in order for each in buffers[stage] if each.kind == "intermediate"
    )
    unshared = [buffer for buffer in intermediates if buffer.size < _MIN_REUSED_SIZE]
    reusable = [buffer for buffer in intermediates if buffer.size >= _MIN_REUSED_SIZE]
    offsets: dict[Buffer, int] = {}
    last_uses = {buffer: max(map(positions.__getitem__, users[buffer])) for buffer in reusable}
    for buffer in reusable:
        first_use = min(map(positions.__getitem__, users[buffer]))
        live = sorted(
            (offset, each.size) for each, offset in offsets.items() if last_uses[each] >= first_use
        )
        start = _find_gap(buffer.size, live)
        previous_users = {
            user
            for earlier, offset in offsets.items()
            if start - earlier.size < offset < start + buffer.size
            for user in users[earlier]
        }
        for writer in users[buffer]:
            if writer.accesses.get(buffer, True):
                dependencies[writer] |= previous_users
        offsets[buffer] = start
    arena_size = max((offsets[buffer] + align_size(buffer.size) for buffer in reusable), default=0)
    for buffer in unshared:
        offsets[buffer], arena_size = arena_size, arena_size + align_size(buffer.size)
    return MemoryPlan(dependencies, offsets, arena_size)


def _find_gap(size: int, occupied: list[tuple[int, int]]) -> int:
    start = 0
    for offset, length in occupied:
        if start + size <= offset:
            break
        start = max(start, offset + align_size(length))
    return start


def _sort_by_level(producers: dict[Stage, list[Stage]]) -> list[Stage]:
    """Make independent stages adjacent, with long jobs first, so that threads stay busy."""
    levels: dict[Stage, int] = {}
    for stage, earlier in producers.items():
        levels[stage] = 1 + max(map(levels.__getitem__, earlier), default=0)
    return sorted(producers, key=lambda stage: (levels[stage], -stage.job_cycles))


def _sort_depth_first(producers: dict[Stage, list[Stage]]) -> list[Stage]:
    order: dict[Stage, None] = {}
    stack = [(stage, False) for stage in producers]
    while stack:
        stage, is_expanded = stack.pop()
        if is_expanded:
            order[stage] = None
        elif stage not in order:
            stack += [(stage, True), *((each, False) for each in producers[stage])]
    return list(order)
