"""Selects the instruction set of a kernel library, and the CPU features that it requires."""

from dataclasses import replace
from typing import NamedTuple

from scatgraph.backends.native.codegen.machine import Machine, get_host_machine
from scatgraph.steps.graph import DType


class CpuidBit(NamedTuple):
    leaf: int
    register_index: int  # EAX, EBX, ECX, EDX
    bit: int


def _map_bits(leaf: int, register_index: int, bits: dict[str, int]) -> dict[str, CpuidBit]:
    return {name: CpuidBit(leaf, register_index, bit) for name, bit in bits.items()}


# The features that the x86-64 microarchitecture levels add to the baseline, by their LLVM names.
_V2 = _map_bits(1, 2, {"sse3": 0, "ssse3": 9, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "popcnt": 23})
_V2 |= _map_bits(0x80000001, 2, {"sahf": 0})
_V3 = _V2 | _map_bits(1, 2, {"fma": 12, "movbe": 22, "xsave": 26, "avx": 28, "f16c": 29})
_V3 |= _map_bits(7, 1, {"bmi": 3, "avx2": 5, "bmi2": 8}) | _map_bits(0x80000001, 2, {"lzcnt": 5})
_V4 = _V3 | _map_bits(
    7, 1, {"avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31}
)


class InstructionSet(NamedTuple):
    vector_bytes: int
    features: dict[str, CpuidBit]
    register_state_mask: int  # the bits of XCR0 that the operating system must have set


_BASELINE = InstructionSet(16, {}, 0)
X86_LEVELS = {
    "x86-64-v4": InstructionSet(64, _V4, 0xE6),
    "x86-64-v3": InstructionSet(32, _V3, 0x06),
    "x86-64-v2": InstructionSet(16, _V2, 0),
    "x86-64": _BASELINE,
}


def select_library_machine(dtype: DType) -> Machine:
    """Return the host's highest x86-64 level within its vector width, or another ISA's baseline."""
    host = get_host_machine(dtype)
    if not host.triple.startswith("x86_64"):
        return replace(host, cpu="generic", features="")
    host_features = set(host.features.split(","))
    cpu, features = next(
        (cpu, features)
        for cpu, level in X86_LEVELS.items()
        if level.vector_bytes <= host.vector_bytes
        and host_features.issuperset(features := [f"+{name}" for name in level.features])
    )
    return replace(host, cpu=cpu, features=",".join(features))


def get_instruction_set(machine: Machine) -> InstructionSet:
    """Return the requirements of a result of `select_library_machine`."""
    return X86_LEVELS.get(machine.cpu, _BASELINE)
