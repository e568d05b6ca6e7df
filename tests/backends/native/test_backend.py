"""What the native target plans, reports and saves."""

import pickle
import re

import pytest

import scatgraph
from scatgraph.backends.native.codegen.compiler import compile_object
from tests.support import compile_scattering, generate_noise


def list_kernels(shape):
    (plan,) = compile_scattering(shape, "native").plan.backend_plan.plans
    return set(plan.linked_program.kernels)


def test_new_image_sizes_reuse_kernels():
    """A size may choose tiles that no earlier size did, but there are few tile sizes."""
    kernel_sets = [list_kernels((200 + 7 * index, 250 + 11 * index)) for index in range(12)]
    assert len(set.union(*kernel_sets)) < sum(map(len, kernel_sets)) / 3


def test_the_plan_shows_the_schedule(monkeypatch):
    monkeypatch.setenv("SCATGRAPH_VECTOR_BITS", "128")
    text = str(compile_scattering((96, 120), "native").plan)
    schedules = re.findall(r"-> (\d+)x(\d+) .* (\d+)x(\d+) tiles, (\d+)x(\d+) of \d+x\d+", text)
    assert len(schedules) == 3
    for height, width, rows, columns, tile_height, tile_width in (map(int, x) for x in schedules):
        assert (-(-height // rows), -(-width // columns)) == (tile_height, tile_width)
    assert text.count("4 lanes") == text.count("fused: modulus + window") == 3
    assert re.search(r"s\.u2 .*\n.*moduli never stored", text)
    assert re.search(r"arithmetic +[\d.]+ M multiply-adds", text)
    assert re.search(r"memory traffic +[\d.]+ [kM]B", text)


@pytest.mark.parametrize("name", ["model.onnx", "model.py"])
def test_model_files_hold_no_machine_code(tmp_path, name):
    network = compile_scattering(target="native")
    network(generate_noise(32, 32))
    network.save(tmp_path / name)
    (plan,) = network.plan.backend_plan.plans
    kernel = plan.linked_program.kernels[0]
    symbol, object_code = compile_object(kernel.generate_ir(plan.machine), plan.machine)
    contents = [pickle.dumps(network), *(x.read_bytes() for x in tmp_path.glob("*.*"))]
    assert len(contents) > 1
    for content in contents:
        assert object_code[:8] not in content
        assert symbol.encode() not in content


def test_a_strategy_is_rejected():
    with pytest.raises(scatgraph.ScatgraphError, match="not to native"):
        compile_scattering(target="native", strategy="fft")(generate_noise(32, 32))
