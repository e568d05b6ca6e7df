"""The arguments, attributes, axes and output types of Kymatio's `Scattering2D`."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple, SupportsIndex, TypedDict

from scatgraph.arrays import Array
from scatgraph.backends.tensor.emitters.array_api import StandardArray
from scatgraph.errors import InputShapeError, OptionError
from scatgraph.frontends.configuration import Configuration
from scatgraph.frontends.filter_bank import Filter
from scatgraph.graph.paths import Paths
from scatgraph.migrations.state import State, migrate_scattering_state

type OutputType = Literal["array", "list"]
type Coefficients[T] = T | list[PathCoefficients[T]]

_CONFIGURATION_ARGUMENTS = ("J", "shape", "L", "max_order", "pre_pad")


class PathCoefficients[T](TypedDict):
    """One entry of the output, for `out_type="list"`."""

    coef: T
    j: tuple[int, ...]
    n: tuple[int, ...]
    theta: tuple[int, ...]


class Backend(NamedTuple):
    """Stands for one of Kymatio's back ends. The compiler selects the algorithm."""

    name: str


class ScatteringBase[T](ABC):
    """Kymatio's interface on arrays of type `T`. Each argument is also an assignable attribute."""

    frontend_name: ClassVar[str]
    # What error messages call the input, without and with `pre_pad`.
    _input_names: ClassVar[tuple[str, str]] = ("NumPy array", "Padded array")

    def __init__(
        self,
        J: SupportsIndex,  # noqa: N803
        shape: Sequence[SupportsIndex],
        L: SupportsIndex = 8,  # noqa: N803
        max_order: int = 2,
        pre_pad: bool = False,
        backend: object = None,
        out_type: OutputType = "array",
    ) -> None:
        """Create the transform. It is compiled on the first call.

        Args:
            J: The number of scales. The output has one sample every 2^J pixels.
            shape: The height and width of the images, before padding.
            L: The number of orientations.
            max_order: Below 2, orders 0 and 1 are computed; otherwise orders 0, 1 and 2.
            pre_pad: Whether the images are already padded to `M_padded` x `N_padded`.
            backend: The name of a Kymatio back end, or an object with that `name`. It has no
                effect on the computation.
            out_type: "array" for one array, or "list" for one labelled dict for each path.
        """
        super().__init__()
        self.J, self.shape, self.L, self.max_order = J, shape, L, max_order
        self.pre_pad, self.out_type, self.backend = pre_pad, out_type, backend
        self.build()

    def build(self) -> None:
        """Validate the attributes, and discard the compiled transform."""
        self._check_out_type()
        self._configure()
        self._configuration.definition.validate()

    def scattering(self, input: T) -> Coefficients[T]:
        """Compute the scattering coefficients.

        Args:
            input: Real images of shape (..., M, N).

        Returns:
            An array (..., paths, M / 2^J, N / 2^J), or one dict per path if `out_type` is "list".
        """
        images, size = self._convert_input(input), self._configuration.input_shape
        if images.ndim < 2:
            raise InputShapeError(
                f"the input must have at least two dimensions: the last two axes must be {size},"
                f" but the shape is {tuple(images.shape)}"
            )
        if tuple(images.shape[-2:]) != size:
            name = self._input_names[1 if self._configuration.is_padded else 0]
            raise InputShapeError(
                f"{name} must be of spatial size ({size[0]},{size[1]}) in its last two axes,"
                f" but the shape is {tuple(images.shape)}"
            )
        self._check_out_type()
        batch_shape = tuple(images.shape[:-2])
        maps = self._transform(images.reshape(math.prod(batch_shape), 1, *size))
        maps = maps.reshape(*batch_shape, *maps.shape[1:])
        if self.out_type == "array":
            return maps  # type: ignore[no-any-return]
        return [
            {"coef": maps[..., i, :, :], "j": path["j"], "n": path["n"], "theta": path["theta"]}
            for i, path in enumerate(self._configuration.list_labels())
        ]

    @property
    def paths(self) -> Paths:
        """One labelled row for each path, as in `Network.paths`."""
        return self._configuration.paths

    @property
    def phi(self) -> Filter[Array]:
        """The low-pass filter at the padded size, in the Fourier domain. It is read-only."""
        return self._configuration.low_pass

    @property
    def psi(self) -> list[Filter[Array]]:
        """The wavelets at the padded size, in the Fourier domain. They are read-only."""
        return self._configuration.wavelets

    @property
    def M_padded(self) -> int:  # noqa: N802
        """The height of a padded image."""
        return self._configuration.padded_shape[0]

    @property
    def N_padded(self) -> int:  # noqa: N802
        """The width of a padded image."""
        return self._configuration.padded_shape[1]

    _M_padded, _N_padded = M_padded, N_padded  # Kymatio uses both spellings

    @abstractmethod
    def _convert_input(self, input: object) -> StandardArray:
        """Return `input` as a real floating-point array. Integers keep their values."""

    @abstractmethod
    def _create_transform(
        self, configuration: Configuration
    ) -> Callable[[StandardArray], StandardArray]:
        """Return a function from (N, 1, H, W) to (N, paths, h, w) that compiles when called."""

    def _check_out_type(self) -> None:
        if self.out_type not in ("array", "list"):
            raise OptionError(
                f"the out_type must be one of 'array' or 'list', not {self.out_type!r}"
            )

    def _configure(self) -> None:
        height, width = map(operator.index, self.shape)
        self._configuration = Configuration(
            scale_count=operator.index(self.J),
            shape=(height, width),
            orientation_count=operator.index(self.L),
            order=self._order,
            is_padded=bool(self.pre_pad),
        )
        self._transform = self._create_transform(self._configuration)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "backend" and isinstance(value, str | None):
            value = Backend(value or self.frontend_name)
        super().__setattr__(name, value)
        if name == "max_order":
            self._order = 1 if self.max_order < 2 else 2
        if name in _CONFIGURATION_ARGUMENTS and "_configuration" in vars(self):
            self._configure()

    def __getstate__(self) -> State:
        derived = ("_configuration", "_transform", "_compiled_call_impl")
        state = {name: value for name, value in vars(self).items() if name not in derived}
        return state | {"backend": getattr(self.backend, "name", None)}

    def __setstate__(self, state: State) -> None:
        state = migrate_scattering_state(state, self.frontend_name)
        vars(self).update(state)
        self.backend = state["backend"]
        self._configure()
