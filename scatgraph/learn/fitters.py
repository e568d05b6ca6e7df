"""Computes the parameters of each kind of fitted layer from its input features."""

import numpy as np
from sklearn.svm import SVC, LinearSVC

from scatgraph.arrays import Array, Floats, Integers
from scatgraph.errors import CompilerError, InputError
from scatgraph.graph.parameters import ClassName
from scatgraph.learn.gaussian import fit_gaussian
from scatgraph.learn.regression import fit_ridge
from scatgraph.learn.subspaces import Subspaces, select_dimension
from scatgraph.learn.training_set import TrainingSet, compute_mean_and_deviation
from scatgraph.spec import AffinePca, Linear, Mahalanobis, Nearest, Normalize, Ridge, Standardize
from scatgraph.spec.layers import BaseLayer


def fit_layer(
    layer: BaseLayer | None, data: TrainingSet, classes: tuple[ClassName, ...]
) -> dict[str, Array]:
    """Return the parameters of `layer` by key. The labels of `data` are indices into `classes`."""
    features, labels = data.features, data.labels
    samples = features.copies.reshape(-1, *features.copies.shape[2:])
    vectors, sample_labels = features.vectors, np.tile(labels, len(features.copies))
    match layer:
        case Standardize():
            mean, deviation = (
                a.reshape(samples.shape[1:]) for a in compute_mean_and_deviation(vectors)
            )
            return {"mean": mean, "deviation": deviation}
        case Normalize():
            maps = samples.reshape(*samples.shape[:3], -1)
            norm = np.sqrt(np.einsum("ncps,ncps->ncp", maps, maps, dtype=float).max(axis=0))
            return {"norm": np.where(norm > 0, norm, 1).astype(samples.dtype)}
        case Linear():
            return _fit_linear_svm(vectors, sample_labels, len(classes), layer.c)
        case Ridge():
            return fit_ridge(layer, data)
        case Mahalanobis():
            return fit_gaussian(layer, vectors)
        case Nearest():
            centre, unit = (
                vectors.mean(axis=0, dtype=float).astype(vectors.dtype),
                _compute_unit(vectors),
            )
            groups = [np.flatnonzero(sample_labels == label) for label in range(len(classes))]
            members = np.array([np.resize(group, max(map(len, groups))) for group in groups])
            examples = (vectors - centre) / unit
            return {"unit": unit, "centre": centre, "examples": examples, "members": members}
        case AffinePca():
            unit = _compute_unit(vectors)
            points = features.apply(lambda x: x.reshape(len(x), -1) / unit)
            if layer.dimension == "auto":
                _require_two_images(labels, classes)
                dimension = select_dimension(layer, data._replace(features=points))
            else:
                dimension = len(vectors) if layer.dimension == "all" else layer.dimension
            subspaces = Subspaces.fit(layer, points.copies, labels, dimension)
            return {"unit": unit, **subspaces.build_arrays()}
    raise CompilerError(f"{layer} is not a fitted layer")


def _compute_unit(vectors: Floats) -> Floats:
    """Return a power of two near the features' range, so that scaled squares do not overflow."""
    half_range = float(np.max(vectors.max(axis=0) / 2 - vectors.min(axis=0) / 2))
    return np.array([2.0 ** np.frexp(half_range)[1]], vectors.dtype)


def _fit_linear_svm(
    vectors: Floats, labels: Integers, class_count: int, c: float
) -> dict[str, Array]:
    """Fit one-vs-rest SVMs on standardized features, and fold the standardization into them."""
    mean, deviation = compute_mean_and_deviation(vectors)
    points = vectors - mean
    points /= deviation
    if len(points) <= points.shape[1]:
        # With more features than images, the dual problem is the smaller one.
        gram = (points @ points.T).astype(float)
        dual_coefficients, bias = (
            np.zeros((class_count, len(points)), points.dtype),
            np.zeros(class_count),
        )
        for label in range(class_count):
            svm = SVC(C=c, kernel="precomputed").fit(gram, labels == label)
            dual_coefficients[label, svm.support_], bias[label] = (
                svm.dual_coef_[0],
                svm.intercept_[0],
            )
        weight = dual_coefficients @ points
    else:
        svm = LinearSVC(C=c, dual=False).fit(points, labels)
        signs = np.array([-1, 1] if class_count == 2 else [1])
        weight, bias = signs[:, None] * svm.coef_, signs * svm.intercept_
    weight = (weight / deviation).astype(vectors.dtype)
    return {"weight": weight, "bias": bias - weight @ mean.astype(float)}


def _require_two_images(labels: Integers, classes: tuple[ClassName, ...]) -> None:
    counts = np.bincount(labels)
    if counts.min() < 2:
        raise InputError(
            f"the class {classes[counts.argmin()]!r} has one image, too few to cross-validate;"
            " add images, set `dimension`, or use `nearest`"
        )
