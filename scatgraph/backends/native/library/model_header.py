"""Generates model.h, which describes one model to the C sources. It contains no user text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from scatgraph.backends.native import linker
from scatgraph.backends.native.backend import NativePlan
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.kernels.driver import ERROR_FLAG
from scatgraph.backends.native.library import onnx_model
from scatgraph.backends.native.library.cpu import get_instruction_set


class CustomOperator(NamedTuple):
    name: str
    plan: NativePlan
    kernel_symbols: list[str]  # in the order of the linked program's kernels
    parameters: list[onnx.TensorProto]


def format_model_header(
    domain: str, operators: Sequence[CustomOperator], driver_symbol: str, machine: Machine
) -> str:
    instruction_set = get_instruction_set(machine)
    macros = {
        "MODEL_DOMAIN": f'"{domain}"',
        "CHECK_DOMAIN": f'"{onnx_model.CHECK_DOMAIN}"',
        "CHECK_OPERATOR": f'"{onnx_model.CHECK_OPERATOR}"',
        "CHECK_ATTRIBUTE": f'"{onnx_model.CHECK_ATTRIBUTE}"',
        "CPU_NAME": f'"{machine.cpu}"',
        "REGISTER_STATE_MASK": instruction_set.register_state_mask,
        "ELEMENT_TYPE": onnx.helper.np_dtype_to_tensor_dtype(np.dtype(machine.dtype)),
        "ELEMENT_BYTES": machine.itemsize,
        "BYTE_ALIGNMENT": linker.BYTE_ALIGNMENT,
        "CONSTANT_SLOT": linker.CONSTANT_SLOT,
        "ARENA_SLOT": linker.ARENA_SLOT,
        "SCRATCH_SLOT": linker.SCRATCH_SLOT,
        "FIRST_ARGUMENT_SLOT": linker.FIRST_ARGUMENT_SLOT,
        "ERROR_FLAG": ERROR_FLAG,
        "DRIVER": driver_symbol,
        "OPERATOR_COUNT": len(operators),
    }
    features = (
        _format_initializer([f'"{name}"', *bit]) for name, bit in instruction_set.features.items()
    )
    symbols = dict.fromkeys(symbol for each in operators for symbol in each.kernel_symbols)
    lines = [
        *(f"#define {name} {value}" for name, value in macros.items()),
        *(f"HIDDEN KernelFunction {symbol};" for symbol in symbols),
        "HIDDEN DriverFunction DRIVER;",
        f"static const CpuFeature CPU_FEATURES[] = {_format_initializer([*features, '{0}'])};",
        *(_format_program(operator) for operator in operators),
        "static const Program *const PROGRAMS[] = "
        + _format_initializer([*(f"&{operator.name}" for operator in operators), "NULL"])
        + ";",
    ]
    return "\n".join(lines) + "\n"


def _format_program(operator: CustomOperator) -> str:
    name, plan = operator.name, operator.plan
    program, graph = plan.linked_program, plan.graph
    tensors = [
        *(_format_tensor(step.type.shape) for step in graph.inputs),
        *(_format_tensor(each.dims, each.raw_data) for each in operator.parameters),
        *(_format_tensor(step.type.shape) for step in graph.outputs.values()),
    ]
    fields: Mapping[str, object] = {
        "name": f'"{name}"',
        "code": _format_array("int64_t", program.code.tolist()),
        "constants": f"{name}_constants",
        "kernels": _format_array("KernelPointer", operator.kernel_symbols),
        "tensors": _format_array("TensorType", tensors),
        "input_count": len(graph.inputs),
        "parameter_count": len(operator.parameters),
        "output_count": len(graph.outputs),
        "chunk_size": program.chunk_size,
        "arena_bytes": program.arena_bytes,
        "scratch_bytes": program.scratch_bytes,
        "state_size": program.state_size,
        "image_nanoseconds": round(plan.cost.nanoseconds / program.chunk_size),
    }
    return (
        f"static const _Alignas(BYTE_ALIGNMENT) char {name}_constants[] ="
        f" {_format_bytes(program.constants.tobytes())};\n"
        f"static const Program {name} ="
        f" {_format_initializer(f'.{key} = {value}' for key, value in fields.items())};"
    )


def _format_tensor(shape: Sequence[int], content: bytes | None = None) -> str:
    """Return a `TensorType`: a parameter if it has `content`, and otherwise a batch of `shape`."""
    dimensions = [-1, *shape] if content is None else list(shape)
    return _format_initializer(
        [
            len(dimensions),
            _format_array("int64_t", dimensions) if dimensions else "NULL",
            int(np.prod(shape)),
            "NULL" if content is None else _format_bytes(content),
        ]
    )


def _format_array(element_type: str, items: Iterable[object]) -> str:
    return f"(const {element_type}[]){_format_initializer(items)}"


def _format_initializer(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _format_bytes(content: bytes) -> str:
    """Return a string literal, which compiles much faster than an array of integers."""
    return '"\\x' + content.hex(" ").replace(" ", "\\x") + '"' if content else '""'
