"""`scatgraph.Scattering2D`, which selects a front end by name."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, SupportsIndex

from scatgraph.arrays import Array
from scatgraph.errors import BackendError, OptionError, format_suggestion
from scatgraph.frontends.scattering import OutputType, ScatteringBase

if TYPE_CHECKING:
    import jax
    import torch

type Transform = ScatteringBase[Array] | ScatteringBase[torch.Tensor] | ScatteringBase[jax.Array]

_FRONTENDS = ("numpy", "torch", "jax", "sklearn")


class Scattering2D:
    """Kymatio's entry point, which creates the `Scattering2D` of a front end."""

    def __new__(  # type: ignore[misc]
        cls,
        J: SupportsIndex,  # noqa: N803
        shape: Sequence[SupportsIndex],
        L: SupportsIndex = 8,  # noqa: N803
        max_order: int = 2,
        pre_pad: bool = False,
        backend: object = None,
        out_type: OutputType = "array",
        *,
        frontend: str = "numpy",
    ) -> Transform:
        """Create the transform of `frontend`.

        Args:
            J: The number of scales.
            shape: The height and width of the images, before padding.
            L: The number of orientations.
            max_order: Below 2, orders 0 and 1 are computed; otherwise orders 0, 1 and 2.
            pre_pad: Whether the images are already padded.
            backend: A Kymatio back end of `frontend`, or its name.
            out_type: "array" for one array, or "list" for one labelled dict for each path.
            frontend: "numpy", "torch", "jax" or "sklearn".

        Returns:
            An instance of the `Scattering2D` class of that front end.
        """
        if frontend.lower() not in _FRONTENDS:
            raise OptionError(
                f"the frontend {frontend!r} is not valid; {format_suggestion(frontend, _FRONTENDS)}"
            )
        # Only the selected library is imported, since PyTorch and JAX are optional.
        frontend_class: type[Transform] = import_module(
            f"scatgraph.{frontend.lower()}"
        ).Scattering2D
        name = str(getattr(backend, "name", backend))
        if backend is not None and not name.startswith(frontend_class.frontend_name):
            raise BackendError(
                f"the backend {name!r} is not supported: it can not be called from the"
                f" frontend {frontend!r}"
            )
        return frontend_class(J, shape, L, max_order, pre_pad, backend, out_type)
