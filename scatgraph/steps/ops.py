"""The operations of the step IR. A step says what to compute, and a back end decides how.

Steps are immutable and compare by identity. Each derives its result type from its operands.
"""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from scatgraph.arrays import Array, Integers
from scatgraph.filters.angular import GroupFilter
from scatgraph.filters.bank import Wavelet
from scatgraph.filters.kernel import Kernel
from scatgraph.sampling.grid import PLANE, Sampling
from scatgraph.sampling.length import Length, multiply_lengths
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import NEGLIGIBLE
from scatgraph.steps.types import CHANNEL, COMPLEX, LABEL, PACKED, PAIR, PATH, ValueType

type PointwiseFunction = Literal[
    "add", "subtract", "multiply", "divide", "select", "relu", "signed root", "log", "ratio", "mean"
]
type MomentKind = Literal["first", "mean", "center", "magnitude", "root mean square"]
type HeadKind = Literal[
    "linear",
    "subspace",
    "nearest",
    "regression",
    "spline",
    "mahalanobis",
    "distance probability",
    "margin probability",
]

CENTER_MARGIN = 2**-8
# An example is familiar if it is near one class, both absolutely and relative to the other classes.
# This is the weight of the relative part.
MEAN_EVIDENCE_WEIGHT = 0.5
# Added to a spline's squared distances, whose mean is 2, so that its gradient is finite at zero.
SPLINE_OFFSET = 1e-4


@dataclass(frozen=True, eq=False)
class Step(ABC):
    layer: str  # the layer that the step belongs to
    operands: tuple[Step, ...] = field(repr=False)

    @cached_property
    def type(self) -> ValueType:
        return self.infer_type()

    @abstractmethod
    def infer_type(self) -> ValueType: ...


@dataclass(frozen=True, eq=False)
class Input(Step):
    """An argument of the graph, called `name`."""

    name: str
    declared_type: ValueType

    def infer_type(self) -> ValueType:
        return self.declared_type


@dataclass(frozen=True)
class UniformInitializer:
    """PyTorch's default initialisation: uniform, within `1 / sqrt(fan_in)`."""

    seed: int
    fan_in: int

    def sample_weights(self, name: str, shape: tuple[int, ...]) -> Array:
        generator = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        return generator.uniform(-1, 1, shape) / math.sqrt(self.fan_in)


@dataclass(frozen=True, eq=False)
class Parameter(Step):
    """Weights or fitted values. A model file stores them under `name`, unfolded."""

    name: str
    axes: Mapping[str, Length]
    source: Array | UniformInitializer | None  # None until the layer is fitted

    @cached_property
    def array(self) -> Array | None:
        if isinstance(self.source, UniformInitializer):
            return self.source.sample_weights(self.name, self.type.shape)
        return self.source

    def infer_type(self) -> ValueType:
        return ValueType(self.axes, is_batched=False)


@dataclass(frozen=True, eq=False)
class SelectPaths(Step):
    """The entries `indices` along a parameter's path axis, laid out as `path_axes`."""

    indices: Integers
    path_axes: Mapping[str, Length]

    def infer_type(self) -> ValueType:
        return self.operands[0].type.replace_axes({PATH: 0}, self.path_axes)


@dataclass(frozen=True, eq=False)
class Linear(Step):
    """Linear operators that share no axis, so that they commute."""

    operators: tuple[Operator, ...]
    is_exact: bool = False  # the tolerance does not truncate its windows

    def infer_type(self) -> ValueType:
        return _apply_operators(self.operands[0].type, self.operators)


@dataclass(frozen=True, eq=False)
class Maximum(Step):
    """Each output is the largest of the inputs that its row of each operator reads."""

    operators: tuple[Operator, ...]

    def infer_type(self) -> ValueType:
        return _apply_operators(self.operands[0].type, self.operators)


@dataclass(frozen=True, eq=False)
class WaveletConvolution(Step):
    """The complex responses to one scale's wavelets, evaluated at `samplings`."""

    wavelet: Wavelet
    samplings: tuple[Sampling, ...]
    orientation_axis: str
    path_scales: tuple[int, ...]  # the scales of the path so far, for printing
    prologue: tuple[Operator, ...]  # applied first, along the rows and along the columns
    error: float = NEGLIGIBLE  # the relative error that each approximation may add
    explicit_kernel: Kernel | None = field(default=None, repr=False)  # instead of the wavelet's
    is_normalized: bool = False  # the operand's magnitude is known to be about 1
    angular: AngularConvolution | None = None  # only in a `WaveletModulus`; without operands

    @cached_property
    def kernel(self) -> Kernel:
        return self.explicit_kernel or self.wavelet.bank.build_kernel(self.wavelet, self.samplings)

    def infer_type(self) -> ValueType:
        extents = (sampling.output_extent for sampling in self.samplings)
        added = {self.orientation_axis: self.wavelet.bank.orientations, COMPLEX: 2}
        return self.operands[0].type.replace_axes(
            {}, added | dict(zip(PLANE, extents, strict=True))
        )


@dataclass(frozen=True, eq=False)
class AngularConvolution(Step):
    """Applies `filter` to complex responses along `angle_axis`.

    If the filter rotates, `orientation_axis` counts from the input angle afterwards.
    """

    filter: GroupFilter
    angle_axis: str
    orientation_axis: str

    def infer_type(self) -> ValueType:
        return self.transform_type(self.operands[0].type)

    def transform_type(self, responses: ValueType) -> ValueType:
        return responses.replace_axes({self.angle_axis: 0}, {PACKED: self.filter.output_count})


@dataclass(frozen=True, eq=False)
class Modulus(Step):
    def infer_type(self) -> ValueType:
        return self.operands[0].type.replace_axes({COMPLEX: 2}, {})


@dataclass(frozen=True, eq=False)
class WaveletModulus(WaveletConvolution):
    """The fusion of a wavelet convolution, an optional angular convolution and the modulus."""

    def infer_type(self) -> ValueType:
        responses = super().infer_type()
        if self.angular:
            responses = self.angular.transform_type(responses)
        return responses.replace_axes({COMPLEX: 2}, {})


@dataclass(frozen=True, eq=False)
class InnerProducts(Step):
    """The complex mean of a plane of the first operand times the conjugate of one of the second.

    The first operand is complex, and the second may be real. `pairs` is (operand, pair), and
    indexes the planes of each operand in row-major order, at every index of `shared_axes`.
    """

    shared_axes: tuple[str, ...]
    pairs: Integers
    means: tuple[Operator, ...]  # along the rows and along the columns

    @cached_property
    def weights(self) -> list[Array]:
        """The weight of each row in the mean, and that of each column."""
        return [operator.to_dense()[0] for operator in self.means]

    def get_paired_axes(self, index: int) -> list[str]:
        """Return the axes of the operand `index` that `pairs` indexes."""
        other_axes = *self.shared_axes, COMPLEX, *PLANE
        return [axis for axis in self.operands[index].type.axes if axis not in other_axes]

    def infer_type(self) -> ValueType:
        shared = {axis: self.operands[0].type.axes[axis] for axis in self.shared_axes}
        return ValueType({**shared, PAIR: self.pairs.shape[1], COMPLEX: 2})


@dataclass(frozen=True, eq=False)
class Moment(Step):
    """`factor` times a statistic of all operands together, for each image or each of its channels.

    The `magnitude` and `root mean square` of zeros are 1, since they serve as divisors.
    The `center` is the first element, clamped to within `CENTER_MARGIN` of the mean, relatively.
    Unlike a rounded mean, it equals a constant operand exactly.
    """

    kind: MomentKind
    factor: float = 1
    per_channel: bool = False
    is_detached: bool = False  # the outputs do not depend on its value, so it has no gradient
    count_exponent: float = 0  # the power of the operands' element count that multiplies `factor`

    @property
    def total_factor(self) -> float:
        count = sum(math.prod(operand.type.shape) for operand in self.operands)
        return float(self.factor * count**self.count_exponent)

    def infer_type(self) -> ValueType:
        return ValueType({CHANNEL: self.operands[0].type.axes[CHANNEL]} if self.per_channel else {})


@dataclass(frozen=True, eq=False)
class Pointwise(Step):
    """An elementwise function. The other operands broadcast to the first.

    `select` gives the first operand where the second is positive, and exactly 0 elsewhere.
    """

    function: PointwiseFunction
    constants: tuple[float, ...] = ()  # the function's arguments after the operands
    is_detached: bool = False  # only the first operand needs a gradient

    def infer_type(self) -> ValueType:
        return self.operands[0].type


@dataclass(frozen=True, eq=False)
class Rescale(Step):
    """Multiplies each channel by the second operand, which undoes the input normalisation."""

    def infer_type(self) -> ValueType:
        return self.operands[0].type


@dataclass(frozen=True, eq=False)
class CopyInput(Step):
    """The operand, inside the loop that ends in the `CopyMean`s of the same layer."""

    def infer_type(self) -> ValueType:
        return self.operands[0].type


@dataclass(frozen=True, eq=False)
class CopyMean(Step):
    """The mean of the operand over a loop, in which the symbol `layer` takes each of `factors`.

    Only graphs of a free size have loops.
    """

    factors: tuple[float, ...]

    def infer_type(self) -> ValueType:
        return self.operands[0].type


@dataclass(frozen=True, eq=False)
class Correlation(Step):
    """A learned convolution of maps with dense weights, or depthwise and pointwise ones."""

    strides: tuple[int, int]

    def infer_type(self) -> ValueType:
        maps, *weights = (operand.type for operand in self.operands)
        kernel_shape = weights[0].shape[2:]
        plane = {
            axis: (maps.axes[axis] - tap_count) // stride + 1
            for axis, tap_count, stride in zip(PLANE, kernel_shape, self.strides, strict=True)
        }
        return ValueType({CHANNEL: weights[-1].shape[0], **plane})


@dataclass(frozen=True, eq=False)
class Scores(Step):
    """A fitted head. Its operands are the features, then its parameters."""

    kind: HeadKind
    label_count: int | None  # None for one number without a label
    is_per_position: bool = False  # whether the features are the channels at each position

    def infer_type(self) -> ValueType:
        labels = {LABEL: self.label_count} if self.label_count else {}
        plane = {axis: self.operands[0].type.axes[axis] for axis in PLANE if self.is_per_position}
        return ValueType({CHANNEL: 1, **labels, **plane})


@dataclass(frozen=True, eq=False)
class ConcatPaths(Step):
    """Concatenates the operands' paths, permutes them by `order`, and merges them into channels."""

    path_axes: tuple[tuple[str, ...], ...]  # for each operand, in row-major order
    order: Integers

    def infer_type(self) -> ValueType:
        path_count: Length = 0
        for operand, axes in zip(self.operands, self.path_axes, strict=True):
            path_count += multiply_lengths(operand.type.axes[axis] for axis in axes)
        first = self.operands[0].type
        removed = dict.fromkeys(self.path_axes[0], 0)
        return first.replace_axes(removed, {CHANNEL: first.axes[CHANNEL] * path_count})


@dataclass(frozen=True, eq=False)
class Adjoint(Step):
    """From the cotangent of `primal`, its last operand, to that of `primal.operands[index]`.

    The adjoint of a modulus or a wavelet step first takes the primal's operand, and that of inner
    products the other operand. That of a `WaveletModulus` may include the adjoint of a spatial
    `average` of the moduli, and then takes its cotangent.
    """

    primal: Linear | ConcatPaths | Modulus | WaveletConvolution | InnerProducts = field(repr=False)
    index: int = 0
    average: tuple[Operator, ...] = ()

    def infer_type(self) -> ValueType:
        return self.primal.operands[self.index].type


def _apply_operators(value_type: ValueType, operators: Iterable[Operator]) -> ValueType:
    for operator in operators:
        value_type = value_type.replace_axes(operator.input_axes, operator.output_axes)
    return value_type
