"""Lowers a wavelet step to a loop over rows of tiles, whose size is fixed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from scatgraph.backends.dynamic import stencils
from scatgraph.backends.dynamic.builder import GraphBuilder
from scatgraph.backends.dynamic.linear import apply_operators, transpose_planes
from scatgraph.backends.dynamic.values import Scope, Value, reshape_value
from scatgraph.errors import FreeSizeError
from scatgraph.filters.decimation import Decimation, find_decimation
from scatgraph.filters.kernel import Taps
from scatgraph.sampling.grid import PLANE, Sampling
from scatgraph.sampling.length import FreeLength, divide_up
from scatgraph.sampling.operator import Operator
from scatgraph.steps import ops
from scatgraph.steps.types import ValueType

# Emits the fixed-size computation of a step, given the values of the `Input`s that it depends on.
type FixedCall = Callable[[GraphBuilder, ops.Step, dict[ops.Step, str]], str]

# The outputs along a tile's side at strides 1, 2, and more. Coarser maps are smaller, and would
# leave more of a large tile empty.
_TILE_SIZES = 32, 20, 16
# A map that is subsampled from the image by at least this factor often fits in one tile of half the
# size. The graph then has both sizes, and selects one at run time.
_MIN_SUBSAMPLING_FOR_HALF_TILE = 8


def lower_wavelet(
    scope: Scope,
    step: ops.WaveletModulus,
    source: Value,
    epilogue: tuple[Operator, ...],
    call_fixed: FixedCall,
) -> Value:
    """Return the moduli of `step`, after the operators `epilogue` along its path axes."""
    if step.wavelet.bank.is_global(step.wavelet):
        raise FreeSizeError(f"{step.wavelet.bank.family} wavelets need a fixed size")
    source, stride = apply_operators(scope, source, step.prologue), step.samplings[0].stride
    planes = scope.reshape(source.name, *(source.axes[axis] for axis in PLANE))
    samplings, taps = step.samplings, _build_taps(step)
    decimation = find_decimation(taps, stride, step.error)
    if decimation:
        taps, lattices = decimation.taps, []
        for axis, sampling in enumerate(step.samplings):
            planes, lattice = _prefilter(scope, planes, decimation, sampling, axis)
            planes = transpose_planes(scope, planes)
            lattices.append(lattice)
        samplings = tuple(lattices)
    tiling = _Tiling(step, source, planes, samplings, taps, bool(decimation), epilogue, call_fixed)
    size, extents = _TILE_SIZES[min(stride, 3) - 1], [each.output_extent for each in samplings]
    if all(
        isinstance(x, FreeLength) and x.divisor >= _MIN_SUBSAMPLING_FOR_HALF_TILE for x in extents
    ):
        is_large = scope.add("Greater", scope.add("Max", *map(scope.evaluate, extents)), size // 2)
        result = scope.builder.add_branch(
            is_large,
            lambda branch, x: tiling.emit_loop(scope.enter(branch), size if x else size // 2),
        )
    else:
        result = tiling.emit_loop(scope, size)
    tile_axes = tiling.build_step(tiling.build_input(size), size, (False, False)).type.axes
    return reshape_value(scope, result, {**tile_axes, **dict(zip(PLANE, extents, strict=True))})


@dataclass(frozen=True)
class _Tiling:
    """The convolution of `planes` with `taps` at `samplings`, in tiles of `size` outputs a side."""

    step: ops.WaveletModulus
    source: Value
    planes: str
    samplings: tuple[Sampling, ...]
    taps: Taps
    is_decimated: bool
    epilogue: tuple[Operator, ...]
    call_fixed: FixedCall

    @property
    def radii(self) -> list[int]:
        tap_counts = self.taps.truncate(self.step.error).shape
        return [math.ceil(count * self.taps.spacing / 2) for count in tap_counts]

    def compute_lengths(self, size: int) -> list[int]:
        """Return the height and the width of a tile's input."""
        pairs = zip(self.samplings, self.radii, strict=True)
        return [(size - 1) * each.stride + 2 * radius + 2 for each, radius in pairs]

    def build_input(self, size: int) -> ops.Input:
        plane = dict(zip(PLANE, self.compute_lengths(size), strict=True))
        return ops.Input(self.step.layer, (), "tiles", ValueType({**self.source.axes, **plane}))

    def build_step(self, tiles: ops.Input, size: int, offsets: Sequence[bool]) -> ops.Step:
        """Return the step on `tiles`. Where `offsets` is true, outputs lie between samples."""
        lengths = self.compute_lengths(size)
        axes = zip(lengths, self.radii, offsets, self.samplings, strict=True)
        moduli = replace(
            self.step,
            operands=(tiles,),
            samplings=tuple(
                Sampling(length, "symmetric", radius + offset / 2, each.stride, size)
                for length, radius, offset, each in axes
            ),
            prologue=tuple(map(Operator.make_identity, PLANE, lengths, strict=True)),
            explicit_kernel=self.taps if self.is_decimated else None,
        )
        return ops.Linear(self.step.layer, (moduli,), self.epilogue) if self.epilogue else moduli

    def emit_loop(self, scope: Scope, size: int) -> str:
        """Return the resulting planes, from a loop over the rows of tiles."""
        samplings, tiles = self.samplings, self.build_input(size)
        # On an even side, outputs at an even stride lie between samples, and need other taps.
        has_variants = samplings[0].stride > 1 and not self.is_decimated
        conditions = [
            scope.add("Equal", stencils.get_parity(scope, each), 1)
            for each in samplings
            if has_variants
        ]

        def emit_tiles(builder: GraphBuilder, name: str, offsets: tuple[bool, ...]) -> str:
            if len(offsets) < len(conditions):
                return builder.add_branch(
                    conditions[len(offsets)],
                    lambda branch, x: emit_tiles(branch, name, (*offsets, x)),
                )
            step = self.build_step(tiles, size, offsets or (False, False))
            return self.call_fixed(builder, step, {tiles: name})

        extents = [each.output_extent for each in samplings]
        counts = [divide_up(extent, size) for extent in extents]
        axes = zip(samplings, counts, self.radii, self.compute_lengths(size), strict=True)
        rows, columns = (
            stencils.resolve_positions(
                scope, stencils.list_patches(scope, each, count, size, -radius, length), each
            )
            for each, count, radius, length in axes
        )
        planes = stencils.extend(
            scope, stencils.extend(scope, self.planes, 1, samplings[0]), 2, samplings[1]
        )
        tile_row_shape = scope.make_vector(counts[1], -1, size, size)

        def emit_tile_row(builder: GraphBuilder, index: str) -> list[str]:
            add = builder.add_node
            strip = add("Gather", planes, add("Gather", rows, index), axis=1)
            # Runtimes gather fast only along an outer axis, and transpose fast only as a matrix.
            transposed = add("Transpose", add("Flatten", strip, axis=2), perm=[1, 0])
            batch = add("Transpose", add("Gather", transposed, columns), perm=[0, 2, 1])
            result = emit_tiles(builder, add("Reshape", batch, [-1, *tiles.type.shape]), ())
            return [add("Reshape", result, tile_row_shape)]

        (stacked,) = scope.builder.add_loop(scope.evaluate(counts[0]), emit_tile_row)
        padded = scope.reshape(
            scope.add("Transpose", stacked, perm=[2, 0, 3, 1, 4]), *(n * size for n in counts)
        )
        return scope.add("Slice", padded, [0, 0], scope.make_vector(*extents), [1, 2])


def _build_taps(step: ops.WaveletModulus) -> Taps:
    samplings = tuple(replace(each, first=0) for each in step.samplings)
    taps = step.wavelet.bank.build_kernel(step.wavelet, samplings)
    assert isinstance(taps, Taps)
    return taps


def _prefilter(
    scope: Scope, planes: str, decimation: Decimation, sampling: Sampling, axis: int
) -> tuple[str, Sampling]:
    """Return the rows of `planes` on the lattice of `decimation`, and the outputs on that."""
    rate, halo = decimation.samples_per_output, decimation.get_halo(axis)
    band = stencils.build_band(
        lambda each: decimation.build_prefilter(each, axis)[0], sampling, rate
    )
    length = sampling.output_extent * rate + (2 * halo + 1 - rate)
    lattice = Sampling(length, "symmetric", halo, rate, sampling.output_extent)
    return stencils.apply_band(scope, planes, band, sampling, length), lattice
