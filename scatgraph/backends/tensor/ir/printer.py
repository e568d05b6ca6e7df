"""Formats a program as text, with one equation on each line."""

from scatgraph.backends.tensor.ir.program import Program


def format_program(program: Program) -> str:
    names = {current: f"%{index}" for index, current in enumerate(program.nodes)}
    lines = []
    for current in program.nodes:
        op = repr(current.op).removesuffix("()")
        operands = "".join(f" {names[operand]}" for operand in current.operands)
        lines.append(f"{names[current]}: {list(current.shape)} = {op}{operands}")
    results = ", ".join(f"{name!r}: {names[output]}" for name, output in program.outputs.items())
    return "\n".join([*lines, f"return {{{results}}}"])
