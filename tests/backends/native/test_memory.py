"""Two buffers share memory only if every use of one is ordered before every use of the other."""

import itertools

import networkx as nx
import numpy as np
import pytest

from scatgraph.backends.native.memory import plan_memory
from scatgraph.backends.native.program import ALIGNMENT, Buffer, Command, Region, Stage
from tests.backends.native.support import build_graph, plan_adjoint, plan_for_cpu
from tests.support import compile_scattering


def generate_stages(seed, max_size):
    """Return random stages, of which several may write one buffer, and their temporaries."""
    generator, buffers, stages = np.random.default_rng(seed), [Buffer("input", 1)], []
    for _ in range(25):
        target = Buffer("intermediate", int(generator.integers(1, max_size)))
        for _ in range(generator.integers(1, 3)):
            sources = generator.choice(buffers[-5:], generator.integers(1, 3))
            commands = [
                Command(None, {"source": Region(x), "target": Region(target)}) for x in sources
            ]
            stages.append(Stage("random", 1, generator.random(), 1, 1, commands))
        buffers.append(target)
    return stages, {
        stage: Buffer("intermediate", int(generator.integers(1, max_size))) for stage in stages[::3]
    }


def count_safe_overlaps(stages, temporaries):
    """Check the memory plan of `stages`, and return how many pairs of buffers share memory."""
    plan = plan_memory(stages, temporaries)
    users = {buffer: {stage} for stage, buffer in temporaries.items()}
    writers = {}
    for stage in stages:
        for name, value in (item for x in stage.commands for item in x.arguments.items()):
            if isinstance(value, Region) and value.buffer.kind != "scratch":
                users.setdefault(value.buffer, set()).add(stage)
                if name == "target":
                    writers.setdefault(value.buffer, set()).add(stage)
    order, dependencies = list(plan.dependencies), nx.DiGraph(plan.dependencies)
    assert set(order) == set(stages)
    assert all(order.index(later) > order.index(earlier) for later, earlier in dependencies.edges)
    predecessors = {stage: nx.descendants(dependencies, stage) for stage in stages}

    def is_before(earlier, later):
        return all(earlier <= predecessors[stage] for stage in later)

    for buffer, each in writers.items():
        assert is_before(each, users[buffer] - each)
    extents = {
        buffer: range(plan.offsets[buffer], plan.offsets[buffer] + buffer.size)
        for buffer in users
        if buffer.kind == "intermediate"
    }
    assert all(x.start % ALIGNMENT == 0 and x.stop <= plan.arena_size for x in extents.values())
    overlaps = [
        (users[first], users[second])
        for (first, a), (second, b) in itertools.combinations(extents.items(), 2)
        if max(a.start, b.start) < min(a.stop, b.stop)
    ]
    assert all(is_before(a, b) or is_before(b, a) for a, b in overlaps)
    return len(overlaps)


@pytest.mark.parametrize("max_size", [1 << 17, 1 << 23], ids=["breadth first", "depth first"])
def test_live_buffers_of_random_programs_never_overlap(max_size):
    for seed in range(20):
        assert count_safe_overlaps(*generate_stages(seed, max_size)) > 0


@pytest.mark.parametrize("fields", [{}, {"kind": "joint"}, {"convention": "kymatio"}], ids=str)
def test_live_buffers_of_scattering_programs_never_overlap(fields):
    graph = build_graph(compile_scattering((256, 200), "numpy", scales=3, **fields))
    (forward,) = plan_for_cpu(graph).plans
    for plan in (forward, plan_adjoint(graph, forward.machine)):
        assert count_safe_overlaps(plan.program.stages, {}) > 0
