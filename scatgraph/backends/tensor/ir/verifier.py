"""Verifies the invariants of a tensor program that every target relies on."""

import numpy as np

from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.program import Node, Program
from scatgraph.backends.tensor.ir.shapes import Batched, compute_volume, require_fixed_length
from scatgraph.errors import CompilerError


def verify_program(program: Program) -> None:
    for name, output in program.outputs.items():
        if output.shape[:1] != (Batched(),):
            raise CompilerError(
                f"output {name} of shape {output.shape} must have the batch axis first"
            )
    for current in program.nodes:
        violation = _find_violation(current, program)
        if violation:
            raise CompilerError(f"{current.op} of shape {current.shape}: {violation}")


def _find_violation(current: Node, program: Program) -> str | None:
    if current.shape != ops.infer_shape(
        current.op, tuple(operand.shape for operand in current.operands)
    ):
        return "its shape differs from the inferred shape"
    if not current.is_constant and not isinstance(compute_volume(current.shape), Batched):
        return "it has no batch axis"
    match current.op, current.operands:
        case ops.Input(), _ if current not in program.inputs.values():
            return "it is not among the program's inputs"
        case ops.Constant(value, shape), _:
            array = value.compute()
            if array.size != compute_volume(shape) or not np.isfinite(array).all():
                return f"it needs {compute_volume(shape)} finite values"
        case ops.Conv(), (_, weights) if not weights.is_constant:
            return "its weights must be constant"
        case ops.Gather(axis), (data, indices):
            source = indices.operands[0] if isinstance(indices.op, ops.Reshape) else indices
            if not isinstance(source.op, ops.Constant):
                return "its indices must be constant"
            values, length = source.op.value.compute(), require_fixed_length(data.shape[axis])
            if values.dtype.kind != "i" or values.min() < 0 or values.max() >= length:
                return f"its indices must be integers from 0 to {length - 1}"
    return None
