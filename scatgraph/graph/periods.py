"""The constraint of `boundary: periodic`: every stride divides the sides of the signal."""

import math
from dataclasses import dataclass, field

from scatgraph.errors import Location, SpecError


@dataclass
class PeriodConstraints:
    """Collects the strides of all layers, so that the advice holds for the whole network."""

    oversampling: int | str
    _constraints: list[tuple[Location, tuple[int, int], int]] = field(default_factory=list)

    def add(self, location: Location, shape: tuple[int, int], octave: int) -> None:
        self._constraints.append((location, shape, octave))

    def check(self) -> None:
        if isinstance(self.oversampling, str):
            return
        max_octave = max((octave for *_, octave in self._constraints), default=0)
        for location, (height, width), octave in self._constraints:
            divisor = math.gcd(height, width, 2**max_octave)
            if divisor < 2 ** (octave - self.oversampling):
                stride = 2 ** (max_octave - self.oversampling)
                smaller = "x".join(str(side // stride * stride) for side in (height, width))
                larger = "x".join(str(-(-side // stride) * stride) for side in (height, width))
                raise SpecError(
                    f"`boundary: periodic` needs sides that are multiples of the stride {stride},"
                    f" not {height}x{width}; use a size such as {smaller} or {larger},"
                    f" or `oversampling: {max_octave - int(math.log2(divisor))}`",
                    location,
                )
