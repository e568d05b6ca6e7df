"""Kymatio's `Scattering2D` as a scikit-learn transformer."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from scatgraph.arrays import Array
from scatgraph.errors import InputShapeError, OptionError
from scatgraph.frontends.numpy import NumpyScattering


class Scattering2D(NumpyScattering, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Maps each sample, one or more images that may be flattened, to one row of coefficients."""

    __module__ = "scatgraph.sklearn"  # the public name, which pickles store

    def fit(self, x: ArrayLike | None = None, y: ArrayLike | None = None) -> Self:
        """Do nothing, because the filters are fixed.

        Args:
            x: Ignored.
            y: Ignored.

        Returns:
            This transformer.
        """
        return self

    def predict(self, x: ArrayLike) -> Array:
        """Compute the scattering coefficients of each sample.

        Args:
            x: One sample in each row: one or more images of `shape`, which may be flattened.

        Returns:
            An array of shape (samples, features).
        """
        samples, size = self._convert_input(x), self._configuration.input_shape
        image_count, remainder = divmod(math.prod(samples.shape[1:]), math.prod(size))
        if remainder or not image_count:
            raise InputShapeError(
                f"each sample must hold images of spatial size {size},"
                f" but the shape of x is {samples.shape}"
            )
        maps = self.scattering(samples.reshape(len(samples), image_count, *size))
        if not isinstance(maps, np.ndarray):
            raise OptionError("predict and transform need out_type='array', not 'list'")
        return maps.reshape(len(maps), math.prod(maps.shape[1:]))

    def transform(self, x: ArrayLike) -> Array:
        """Compute the scattering coefficients of each sample.

        Args:
            x: One sample in each row: one or more images of `shape`, which may be flattened.

        Returns:
            An array of shape (samples, features).
        """
        return self.predict(x)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
