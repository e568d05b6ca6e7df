"""scikit-learn estimators. They compile in `fit`, so parameters can change freely before it."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    ClassifierMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_feature_names_in,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from scatgraph.api.estimator import Estimator, is_image_collection
from scatgraph.arrays import Array
from scatgraph.errors import SpecError
from scatgraph.frontends.sklearn import Scattering2D
from scatgraph.graph.layer_graph import SCORES, get_default_output_name
from scatgraph.inputs.image_sources import normalize_collection
from scatgraph.inputs.preprocessing import Images
from scatgraph.runtime.feature_names import build_feature_names
from scatgraph.runtime.predictions import is_calibrated, require_calibrated
from scatgraph.spec import AffinePca, Log, Ridge, Scattering, Spec
from scatgraph.spec.document import Document
from scatgraph.spec.tasks import get_task

__all__ = ["Scattering2D", "ScatteringClassifier", "ScatteringRegressor", "ScatteringTransformer"]


class ScatteringTransformer(TransformerMixin, Estimator):  # type: ignore[misc]
    """Maps each image to its features, flattened."""

    _default_spec = Spec(layers=(Scattering(scales=2),))

    def fit(self, X: Images, y: ArrayLike | None = None) -> Self:  # noqa: N803
        """Compile the network, and fit any layers that learn from data.

        Args:
            X: Images (arrays, paths or PIL images), or a table with one flattened image per row.
            y: The class of each image, if the spec has a classifier.

        Returns:
            This transformer.
        """
        rows = normalize_collection(X)
        if not is_image_collection(rows):
            rows = validate_data(self, rows, **self._get_validation_options())
        self._fit_network(self._build_definition(rows), rows, y)
        if isinstance(self.network_.paths, dict):
            raise SpecError("a transformer needs a spec with one output on one grid")
        return self

    def transform(self, X: Images) -> Array:  # noqa: N803
        """Compute the features of each image.

        Args:
            X: Images, in any form that `fit` takes.

        Returns:
            An array of shape (images, features).
        """
        features = self._run_network(X)
        return features.reshape(len(features), -1)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns of `transform`.

        Args:
            input_features: The input's column names, which are only validated.

        Returns:
            A name such as `channel=0 order=1 j1=0 theta1=3 row=2 column=5` for each column.
        """
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        (result,) = self.network_.definition.graph.results.values()
        return np.array(build_feature_names(result.paths, result.shape[1:], "sklearn"), object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # the output has the spec's `dtype`
        return tags


class ScatteringClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Classifies images with a spec that ends in a classifier, by default `affine_pca`."""

    _default_spec = Spec(layers=(Scattering(scales=2), AffinePca()))

    def fit(self, X: Images, y: ArrayLike) -> Self:  # noqa: N803
        """Fit the classifier.

        Args:
            X: Images (arrays, paths or PIL images), or a table with one flattened image per row.
            y: The class of each image.

        Returns:
            This classifier.
        """
        rows = normalize_collection(X)
        if is_image_collection(rows):
            labels = column_or_1d(y, warn=True)
        else:
            rows, labels = validate_data(self, rows, y, **self._get_validation_options())
        check_classification_targets(labels)
        definition = self._build_definition(rows)
        spec = definition.spec
        if get_task(spec) != "classification" or get_default_output_name(spec) != SCORES:
            raise SpecError("end the spec with affine_pca, nearest or linear, for each image")
        self._fit_network(definition, rows, labels)
        self.classes_ = np.unique(labels)
        return self

    def decision_function(self, X: Images) -> Array:  # noqa: N803
        """Compute the scores of each image.

        Args:
            X: Images, in any form that `fit` takes.

        Returns:
            An array (images, classes). For two classes, the second score minus the first. With
            `calibrate`, the scores are those of `predict_proba`.
        """
        scores = self._run_network(X)
        if is_calibrated(self.network_.spec):
            scores = _normalize_probabilities(scores)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _require_calibrated(self) -> bool:
        network = getattr(self, "network_", None)
        require_calibrated(network.spec if network else Document.read(self._get_spec_source()).spec)
        return True

    @available_if(_require_calibrated)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Images) -> Array:  # noqa: N803
        """Estimate each class's probability, given that the image belongs to one of `classes_`.

        This method exists only if the spec ends in `calibrate`.

        Args:
            X: Images, in any form that `fit` takes.

        Returns:
            An array (images, classes) whose rows sum to 1. They are the rows of
            `network_.predict_proba`, divided by their sums.
        """
        return _normalize_probabilities(self._run_network(X))

    def predict(self, X: Images) -> Array:  # noqa: N803
        """Classify each image.

        Args:
            X: Images, in any form that `fit` takes.

        Returns:
            For each image, the element of `classes_` that has the largest score.
        """
        class_indices = self._run_network(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])


class ScatteringRegressor(MultiOutputMixin, RegressorMixin, Estimator):  # type: ignore[misc]
    """Predicts one or several targets from images, with a spec that ends in `ridge`."""

    _default_spec = Spec(layers=(Scattering(scales=2, average="global"), Log(), Ridge()))

    def fit(self, X: Images, y: ArrayLike) -> Self:  # noqa: N803
        """Fit the regression.

        Args:
            X: Images (arrays, paths or PIL images), or a table with one flattened image per row.
            y: The targets, as (images,) or (images, targets).

        Returns:
            This regressor.
        """
        rows = normalize_collection(X)
        if is_image_collection(rows):
            targets = validate_data(self, y=y, multi_output=True, y_numeric=True)
        else:
            rows, targets = validate_data(
                self,
                rows,
                y,
                **self._get_validation_options(),
                multi_output=True,
                y_numeric=True,
                ensure_min_samples=2,
            )
        definition = self._build_definition(rows)
        last_layer = definition.spec.layers[-1]
        if (
            not isinstance(last_layer, Ridge)
            or last_layer.per != "image"
            or definition.spec.outputs
        ):
            raise SpecError("end the spec with ridge, for each image, and omit `outputs`")
        # A data frame or a series names the network's targets.
        self._fit_network(definition, rows, y if hasattr(y, "iloc") else targets)
        self._target_shape = targets.shape[1:]
        return self

    def predict(self, X: Images) -> Array:  # noqa: N803
        """Predict the targets of each image.

        Args:
            X: Images, in any form that `fit` takes.

        Returns:
            An array (images,) or (images, targets), like the `y` of `fit`.
        """
        predictions = self._run_network(X)
        return predictions.astype(float).reshape(len(predictions), *self._target_shape)


def _normalize_probabilities(probabilities: Array) -> Array:
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True, dtype=float))
