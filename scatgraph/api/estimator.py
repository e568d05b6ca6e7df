"""The base class of the estimators in `scatgraph.sklearn`."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import (
    check_array,
    check_is_fitted,
    validate_data,
)

from scatgraph.api.network import Network
from scatgraph.arrays import Array
from scatgraph.errors import InputError, SpecError
from scatgraph.inputs.image_sources import is_encoded, normalize_collection
from scatgraph.inputs.preprocessing import Images, find_missing_pixels
from scatgraph.learn.examples import Examples
from scatgraph.learn.fitting import fit_examples, record_pixel_scale
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec import Spec
from scatgraph.spec.catalogue import is_fitted
from scatgraph.spec.document import Document, SpecLike
from scatgraph.spec.tasks import get_task

_LAYER_PARAMETERS = ("scales", "orientations", "order", "kind")


class Estimator(BaseEstimator):  # type: ignore[misc]
    """The parameters and the input handling that the estimators share."""

    _default_spec: Spec

    def __init__(
        self,
        spec: SpecLike | None = None,
        *,
        scales: int | None = None,
        orientations: int | None = None,
        order: int | None = None,
        kind: str | None = None,
        shape: tuple[int, int] | None = None,
        threads: int | None = None,
    ) -> None:
        """Store the parameters. The network is compiled by `fit`.

        Args:
            spec: A spec, in any form that `compile` takes. The default has one `scattering` layer
                of 2 scales.
            scales: If given, replaces `scales` in each wavelet layer that sets it.
            orientations: If given, replaces `orientations` in those layers.
            order: If given, replaces `order` in those layers.
            kind: If given, replaces `kind` in those layers.
            shape: The height and width of a flattened image, one of which may be -1. The default
                is the spec's shape, or else a square.
            threads: The maximum number of threads; by default, one for each usable core.
        """
        self.spec, self.shape, self.threads = spec, shape, threads
        self.scales, self.orientations, self.order, self.kind = scales, orientations, order, kind

    def _get_spec_source(self) -> SpecLike:
        return self._default_spec if self.spec is None else self.spec

    def _get_validation_options(self, spec: Spec | None = None) -> dict[str, object]:
        """Return the options of scikit-learn's validation. NaN is a mask if `spec` takes one."""
        spec = spec or Document.read(self._get_spec_source()).spec
        return {"allow_nd": True, "ensure_all_finite": "allow-nan" if spec.input.weight else True}

    def _build_definition(self, rows: Images) -> ModelDefinition:
        definition = ModelDefinition.read(self._get_spec_source())
        fields = definition.spec.model_dump(exclude_none=True)
        shape: tuple[int, ...] = getattr(rows, "shape", ())
        is_rgb_last = len(shape) == 4 and shape[3] == 3 and shape[1] > 4
        if self.spec is None and len(shape) == 4 and not is_rgb_last:
            if shape[-1] <= 4 < shape[1]:
                raise InputError(f"expected (N, C, H, W), not {shape}: channels come first")
            fields["input"]["channels"] = shape[1]
        overrides = {
            key: getattr(self, key) for key in _LAYER_PARAMETERS if getattr(self, key) is not None
        }
        all_layers = (each for layer in fields["layers"] for each in layer.get("layers", [layer]))
        wavelet_layers = [
            each for each in all_layers if each["op"] != "average" and "scales" in each
        ]
        if overrides and not wavelet_layers:
            raise SpecError(f"the spec has no wavelet layer to take {', '.join(overrides)}")
        for layer in wavelet_layers:
            layer.update(overrides)
        return replace(definition, document=Document.read(fields))

    def _fit_network(
        self, definition: ModelDefinition, rows: Images, labels: ArrayLike | None
    ) -> None:
        """Set `network_`. For a regression, `labels` holds the targets."""
        spec = definition.spec
        examples = Examples.from_images(self._reshape_rows(rows, spec), None, spec.input)
        if not any(map(is_fitted, spec.layers)):
            # The next step of a pipeline is fitted on features at this pixel scale.
            sized_definition = definition.with_shape(definition.shape or examples.most_common_size)
            fitted_definition = record_pixel_scale(sized_definition, examples.images)
        else:
            fitted_definition = fit_examples(
                definition, _label_examples(examples, labels, spec), self.threads
            )
        self.network_ = Network(CompiledModel(fitted_definition, threads=self.threads))

    def _run_network(self, data: Images) -> Array:
        check_is_fitted(self)
        rows = data = normalize_collection(data)
        if not is_image_collection(data):
            # Only a table has a number of features; images may come in other sizes.
            options = self._get_validation_options(self.network_.spec)
            rows = check_array(data, estimator=self, ensure_2d=False, **options)
            if rows.ndim <= 2:
                rows = validate_data(self, data, reset=False, **options)
        return np.asarray(self.network_(self._reshape_rows(rows, self.network_.spec)))

    def _reshape_rows(self, rows: Images, spec: Spec) -> Images:
        if not isinstance(rows, np.ndarray) or is_image_collection(rows) or rows.ndim > 2:
            return rows
        side = round((rows.shape[1] / spec.input.channels) ** 0.5)
        shape = self.shape or spec.input.shape or (side, side)
        try:
            return rows.reshape(len(rows), spec.input.channels, *shape)
        except ValueError:
            raise InputError(
                f"rows of {rows.shape[1]} values are not {spec.input.channels} channels of {shape};"
                " set `shape`"
            ) from None


def _label_examples(examples: Examples, labels: ArrayLike | None, spec: Spec) -> Examples:
    if labels is None:
        return examples
    if get_task(spec) == "regression":
        return examples.with_targets(labels)
    return Examples.from_image_set(examples.images, labels)


def is_image_collection(data: Images) -> bool:
    """Return whether `data` holds paths, PIL images, or images that `check_array` mishandles."""
    if isinstance(data, np.ndarray):
        return data.ndim > 2 and bool(find_missing_pixels(data).any())
    if not isinstance(data, list | tuple):
        return is_encoded(data) and getattr(data, "ndim", 3) > 2  # a 2-D DataArray is a table
    layouts = {(x.shape, x.dtype) for x in data if isinstance(x, np.ndarray) and x.ndim > 1}
    planes = (x[None] for x in data if isinstance(x, np.ndarray) and x.ndim > 1)
    return len(layouts) > 1 or any(map(is_encoded, data)) or any(map(is_image_collection, planes))
