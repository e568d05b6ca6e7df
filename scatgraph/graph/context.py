"""The state that a layer's rule needs besides the layer and its input."""

from dataclasses import dataclass

from scatgraph.errors import Location, SpecError
from scatgraph.graph.limits import ResourceUsage
from scatgraph.graph.parameters import Parameters
from scatgraph.graph.periods import PeriodConstraints
from scatgraph.graph.weights import PixelWeights
from scatgraph.sampling.grid import Boundary
from scatgraph.sampling.length import Length
from scatgraph.spec import Spec
from scatgraph.steps import ops


@dataclass(frozen=True)
class Context:
    name: str  # of the layer, prefixed with that of the layer that contains it
    spec: Spec
    parameters: Parameters
    usage: ResourceUsage
    periods: PeriodConstraints
    location: Location = ()  # of the layer in the spec
    weights: PixelWeights | None = None  # under `input.weight`

    @property
    def is_kymatio(self) -> bool:
        return self.spec.convention == "kymatio"

    @property
    def boundary(self) -> Boundary:
        return "periodic" if self.is_kymatio else self.spec.boundary

    def get_fitted_length(self, key: str, axis: int) -> int:
        """Return the length along `axis` of the parameter `key`, or 1 until it is fitted."""
        array = self.parameters.arrays.get(f"{self.name}/{key}")
        return 1 if array is None else array.shape[axis]

    def make_parameter(
        self, key: str, initializer: ops.UniformInitializer | None = None, **axes: Length
    ) -> ops.Parameter:
        """Return the layer's parameter `key`, which `initializer` supplies if it is not stored."""
        name, expected_shape = f"{self.name}/{key}", tuple(axes.values())
        array = self.parameters.arrays.get(name)
        if array is not None and not _is_compatible(array.shape, expected_shape):
            raise SpecError(
                f"its `{key}` has the shape {array.shape}, and here it needs"
                f" ({', '.join(map(str, expected_shape))}). To take other image sizes, set"
                " `input.shape` and `input.fit`, or average globally"
            )
        return ops.Parameter(self.name, (), name, axes, initializer if array is None else array)


def _is_compatible(shape: tuple[int, ...], expected: tuple[Length, ...]) -> bool:
    pairs = zip(shape, expected, strict=False)
    return len(shape) == len(expected) and all(a == b for a, b in pairs if isinstance(b, int))
