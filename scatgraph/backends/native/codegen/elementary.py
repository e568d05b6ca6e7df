"""Elementary functions in vector arithmetic, so that kernels link against no library."""

import math

import numpy as np

from scatgraph.backends.native.codegen.builder import Builder
from scatgraph.backends.native.codegen.values import Vector


def emit_log(builder: Builder, value: Vector) -> Vector:
    """Return the natural logarithm of positive `value`; NaN if it is not finite."""
    info, emit = np.finfo(builder.machine.dtype), builder.emit_value
    integer_type, mantissa_bits = f"i{info.bits}", int(info.nmant)
    vector_type = f"<{value.width} x {integer_type}>"

    def apply_integer(opcode: str, name: str, constant: int) -> str:
        return emit(f"{opcode} {vector_type} {name}, splat ({integer_type} {constant})")

    tiny = float(info.smallest_normal)
    normal = value.replace_where("olt", tiny, value * 2.0**mantissa_bits)
    shift = value.select("olt", tiny, value.make_constant(mantissa_bits), value.make_constant(0))

    # Split into 2**exponent times a mantissa between sqrt(1/2) and sqrt(2).
    lowest_mantissa = int(np.array(0.5**0.5, info.dtype).view(f"int{info.bits}"))
    bits = emit(f"bitcast {value.type} {normal.resolve_sign()} to {vector_type}")
    bits = apply_integer("sub", bits, lowest_mantissa)
    exponent = emit(
        f"sitofp {vector_type} {apply_integer('ashr', bits, mantissa_bits)} to {value.type}"
    )
    bits = apply_integer(
        "add", apply_integer("and", bits, (1 << mantissa_bits) - 1), lowest_mantissa
    )
    mantissa = value.with_name(emit(f"bitcast {vector_type} {bits} to {value.type}"))

    # log(m) = 2 atanh(r), where r = (m - 1) / (m + 1), and each term gains five bits.
    ratio = (mantissa - 1) / (mantissa + 1)
    square, series = ratio * ratio, value.make_constant(0)
    for term in reversed(range(mantissa_bits // 5 + 1)):
        series = series * square + 2 / (2 * term + 1)
    return (value.with_name(exponent) - shift) * math.log(2) + (series * ratio + (value - value))
