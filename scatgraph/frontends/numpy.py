"""Kymatio's interface on NumPy arrays."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.arrays import Array
from scatgraph.errors import InputTypeError
from scatgraph.frontends.configuration import Configuration
from scatgraph.frontends.scattering import Coefficients, ScatteringBase
from scatgraph.graph.layer_graph import FEATURES
from scatgraph.runtime.compiled_model import CompiledModel


class NumpyScattering(ScatteringBase[Array]):
    frontend_name = "numpy"

    def __call__(self, x: ArrayLike) -> Coefficients[Array]:
        """Compute the scattering coefficients.

        Args:
            x: Real images of shape (..., M, N).

        Returns:
            An array (..., paths, M / 2^J, N / 2^J), or one dict per path if `out_type` is "list".
        """
        return self.scattering(self._convert_input(x))

    def _convert_input(self, input: object) -> Array:
        images = np.asanyarray(input)
        if images.dtype.kind not in "buif":
            raise InputTypeError(
                "the input should be an array of real numbers,"
                f" not {type(input).__name__} with dtype {images.dtype}"
            )
        if images.dtype.kind != "f":
            return images.astype(np.float64)
        return images

    def _create_transform(self, configuration: Configuration) -> Callable[[Array], Array]:
        @cache
        def get_model(dtype: str) -> CompiledModel:
            return CompiledModel(configuration.definition.with_spec(dtype=dtype))

        def transform_batch(batch: Array) -> Array:
            model = get_model("float32" if batch.itemsize <= 4 else "float64")
            is_finite = np.isfinite(np.asarray(batch)).all(axis=(1, 2, 3))
            if is_finite.all() or np.ma.is_masked(batch):
                return model.compute_outputs(batch)[FEATURES]
            # As with Kymatio's FFT, one NaN or infinity makes every coefficient of its image NaN.
            mask = is_finite[:, None, None, None]
            maps = model.compute_outputs(np.where(mask, batch, 0))[FEATURES]
            return np.where(mask, maps, np.nan)

        return transform_batch
