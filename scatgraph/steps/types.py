"""The type of a step's result: named axes with their lengths."""

from collections.abc import Mapping
from dataclasses import dataclass

from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.length import Length, require_fixed

CHANNEL = "channel"
COMPLEX = "complex"  # the real and the imaginary part
PACKED = "packed"  # the outputs of a group filter, before they are split by filter and angle
PATH = "path"  # all paths of a layer, in the order of their labels
PAIR = "pair"  # the pairs of planes of an inner product
LABEL = "label"  # the classes of a classifier, or the targets of a regression

_AXIS_RANKS = {CHANNEL: -1, COMPLEX: 1, PLANE[0]: 2, PLANE[1]: 3}


@dataclass(frozen=True)
class ValueType:
    """The axes of one image's value or, if `is_batched` is false, of a value that all images share.

    Where a value passes between back ends, it is a row-major array with the batch axis first and
    then `axes` in order.
    """

    axes: Mapping[str, Length]
    is_batched: bool = True

    @property
    def sizes(self) -> dict[str, int]:
        return {axis: require_fixed(length) for axis, length in self.axes.items()}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    def replace_axes(self, removed: Mapping[str, Length], added: Mapping[str, Length]) -> ValueType:
        """Return the type with other axes, keeping the channel first and the plane last."""
        axes = {axis: length for axis, length in self.axes.items() if axis not in removed}
        ordered = sorted({**axes, **added}.items(), key=lambda item: _AXIS_RANKS.get(item[0], 0))
        return ValueType(dict(ordered), self.is_batched)

    def __str__(self) -> str:
        axes = (f"{axis}={length}" for axis, length in self.axes.items())
        return f"[{', '.join([*['batch'] * self.is_batched, *axes])}]"
