"""An operator without a CUDA kernel would send its tensors to the CPU and back."""

import ast
import csv
import inspect
from pathlib import Path

import onnx

import scatgraph
from scatgraph.backends.tensor.emitters import onnx as onnx_emitter
from tests.exporters.export_bundles import build_remaining_operators_network
from tests.support import generate_noise, make_scattering_spec

CALIBRATED_SPEC = {
    "input": {"shape": [8, 8], "weight": True},
    "layers": [{"op": "nearest"}, {"op": "calibrate"}],
}


def read_cuda_kernels(opset):
    lines = Path(__file__).with_name("cuda_kernels.csv").read_text().splitlines()
    return {
        (row["operator"], element)
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
        if int(row["first_opset"]) <= opset <= int(row["last_opset"] or opset)
        for element in row["types"].split()
    }


def test_every_operator_of_the_target_has_a_cuda_kernel(tmp_path):
    emitted = set()
    for compiled in (
        build_remaining_operators_network(tmp_path)[0],
        scatgraph.compile(make_scattering_spec((300, 300), scales=1), "onnx"),
        scatgraph.fit(CALIBRATED_SPEC, generate_noise(4, 8, 8), [0, 0, 1, 1], target="onnx"),
    ):
        compiled.save(tmp_path / "model.onnx")
        model = onnx.load(tmp_path / "model.onnx")
        emitted |= {node.op_type for node in model.graph.node}
    source = ast.walk(ast.parse(inspect.getsource(onnx_emitter)))
    literals = {node.value for node in source if isinstance(node, ast.Constant)}
    named_operators = literals & {schema.name for schema in onnx.defs.get_all_schemas()}
    assert named_operators <= emitted, "the networks must use every operator that the emitter names"

    (opset,) = model.opset_import
    required_kernels = {
        (operator, element) for operator in emitted for element in ("float", "double")
    }
    assert required_kernels - read_cuda_kernels(opset.version) == set()
