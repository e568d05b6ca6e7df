"""The angular convolution of `se2` and `product`, fused with the modulus."""

from scatgraph.backends.native.codegen.fft import emit_codelet
from scatgraph.backends.native.codegen.kernel_builder import KernelBuilder
from scatgraph.backends.native.codegen.values import (
    Complex,
    FloatPointer,
    Index,
    OffsetPointer,
    Vector,
)
from scatgraph.backends.native.kernels.spectral import emit_modulus_adjoint


def convolve_angles(
    builder: KernelBuilder,
    responses: FloatPointer,
    point_count: Index,
    angle_offsets: OffsetPointer,
    signs: FloatPointer,
    filters: FloatPointer,
    filter_count: Index,
    target: FloatPointer,
    plane_stride: Index,
    *,
    angle_count: int,
    sums_angles: bool,
) -> None:
    """Write the moduli of circular convolutions along the angle, at each point of a tile.

    Angle t reads the complex plane at `angle_offsets[t]`, with its imaginary part multiplied by
    `signs[t]`. `filters` holds real DFTs. The result has a plane for each filter and angle or,
    with `sums_angles`, for each filter.
    """
    with builder.parallel_loop(point_count) as (point,):
        inputs, outputs = (
            responses + point * builder.complex_size,
            target + point * builder.lane_count,
        )
        spectrum = _transform_circle(builder, inputs, angle_offsets, signs, angle_count)
        with builder.loop(filter_count) as index:
            filtered = emit_codelet(_apply_filter(builder, spectrum, filters + index * angle_count))
            moduli = [builder.compute_modulus(filtered[-angle]) for angle in range(angle_count)]
            if sums_angles:
                moduli = [sum(moduli[1:], moduli[0])]
            for plane, modulus in enumerate(moduli):
                builder.store(outputs + (index * len(moduli) + plane) * plane_stride, modulus)


def convolve_angles_adjoint(
    builder: KernelBuilder,
    responses: FloatPointer,
    point_count: Index,
    angle_offsets: OffsetPointer,
    signs: FloatPointer,
    filters: FloatPointer,
    filter_count: Index,
    cotangents: FloatPointer,
    plane_stride: Index,
    *,
    angle_count: int,
    input_count: int,
) -> None:
    """Replace the `input_count` planes of `responses` by their cotangents, given the moduli's."""
    with builder.parallel_loop(point_count) as (point,):
        inputs = responses + point * builder.complex_size
        weights = cotangents + point * builder.lane_count
        spectrum = _transform_circle(builder, inputs, angle_offsets, signs, angle_count)

        def add_filter(index: Index, sums: list[Vector]) -> list[Vector]:
            response = filters + index * angle_count
            filtered = emit_codelet(_apply_filter(builder, spectrum, response))
            planes = [index * angle_count + -slot % angle_count for slot in range(angle_count)]
            phases = [
                emit_modulus_adjoint(builder, value, builder.load(weights + plane * plane_stride))
                for value, plane in zip(filtered, planes, strict=True)
            ]
            terms = _apply_filter(builder, emit_codelet(phases), response)
            parts = (part for term in terms for part in (term.real, term.imag))
            return [total + part for total, part in zip(sums, parts, strict=True)]

        sums = builder.accumulate(
            filter_count, [builder.make_constant(0)] * 2 * angle_count, add_filter
        )
        circle = emit_codelet(list(map(Complex, sums[::2], sums[1::2], strict=True)))
        circle = [_apply_sign(builder, value, signs + angle) for angle, value in enumerate(circle)]
        for angle in range(input_count):
            total = sum(circle[angle + input_count :: input_count], circle[angle])
            builder.store_complex(inputs + builder.load_index(angle_offsets + angle), total)


def _transform_circle(
    builder: KernelBuilder,
    inputs: FloatPointer,
    angle_offsets: OffsetPointer,
    signs: FloatPointer,
    angle_count: int,
) -> list[Complex]:
    values = (
        builder.load_complex(inputs + builder.load_index(angle_offsets + angle))
        for angle in range(angle_count)
    )
    return emit_codelet([_apply_sign(builder, z, signs + angle) for angle, z in enumerate(values)])


def _apply_sign(builder: KernelBuilder, value: Complex, sign: FloatPointer) -> Complex:
    return Complex(value.real, value.imag * builder.load_broadcast(sign))


def _apply_filter(
    builder: KernelBuilder, spectrum: list[Complex], response: FloatPointer
) -> list[Complex]:
    return [value.scale(builder.load_broadcast(response + k)) for k, value in enumerate(spectrum)]
