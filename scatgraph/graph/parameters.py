"""Weights and fitted values. They are keyed by layer name, and stored separately from the spec."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from scatgraph.arrays import Array

ClassName = str | int | float | bool


@dataclass(frozen=True)
class PixelScale:
    """The scale of a model's training images.

    Attributes:
        range: The graph's input range: black and white, or the extremes of physical data.
        white_level: The input value for the maximum of an unsigned type. None for physical data.
        dtypes: The names of the training images' storage types.
        significant_bits: The bit depth of unsigned training data that does not fill its type.
    """

    range: tuple[float, float]
    white_level: float | None
    dtypes: tuple[str, ...]
    significant_bits: int | None = None


@dataclass(frozen=True, eq=False)
class Parameters:
    arrays: Mapping[str, Array] = field(default_factory=dict)  # by "layer/key"
    classes: tuple[ClassName, ...] = ()
    pixel_scale: PixelScale | None = None  # None accepts any scale
    targets: tuple[str, ...] = ()  # the name of each value of a regression
    threshold: float | None = None  # the anomaly score above which an image is defective

    def with_layer(self, layer: str, arrays: Mapping[str, Array]) -> Parameters:
        layer_arrays = {f"{layer}/{key}": array for key, array in arrays.items()}
        return replace(self, arrays={**self.arrays, **layer_arrays})
