"""`fit` and `evaluate`."""

import os
from collections.abc import Iterable
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.api.network import Network
from scatgraph.errors import InputError
from scatgraph.graph.layer_graph import Shape
from scatgraph.inputs.preprocessing import Images
from scatgraph.learn.evaluation import evaluate_sources
from scatgraph.learn.fitting import fit_examples
from scatgraph.learn.mask_matching import Masks
from scatgraph.learn.results import EvaluationResult
from scatgraph.learn.task_data import DataSource, read_training_examples
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.compiler import resolve_options
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec.document import SpecLike

type TestSet = tuple[Images, ArrayLike | None] | str | os.PathLike[str]


def fit(
    spec: SpecLike,
    images: Images,
    labels: ArrayLike | None = None,
    *,
    masks: Masks | None = None,
    unlabelled: int | str | None = None,
    target: str | None = None,
    shape: Shape | str | None = None,
    threads: int | None = None,
) -> Network:
    """Fit the layers of `spec` that learn from data.

    Args:
        spec: A spec, in any form that `compile` takes.
        images: Anything that a network takes. Without `labels`, it may be the path of a data
            set: a directory, a CSV file or an .npz file.
        labels: The class of each image, or for a regression its targets, as (N,) or (N, T). An
            anomaly detector needs none, and skips the images that are labelled defective.
        masks: For a segmentation, a directory of label masks, or a mask or None for each image.
        unlabelled: The masks' value for pixels without a class: an integer, "#rrggbb" or "none".
            By default it is 255, if the other values are class indices.
        target: The back end of the result, as in `compile`.
        shape: The image size at which the model is saved. For a spec without `input.shape`, it
            defaults to the most common size of `images`, and the network accepts other sizes.
        threads: The maximum number of threads; by default, one for each usable core.

    Returns:
        The whole network, from pixels to scores, with its `classes` and `predict`.
    """
    definition, options = ModelDefinition.read(spec, shape), resolve_options(target)
    source = DataSource(images, labels, masks)
    examples = read_training_examples(definition.spec, source, unlabelled)
    return Network(CompiledModel(fit_examples(definition, examples, threads), options, threads))


@overload
def evaluate(
    spec: SpecLike,
    images: Images,
    labels: ArrayLike | None = None,
    *,
    test: TestSet | None = None,
    masks: Masks | None = None,
    test_masks: Masks | None = None,
    unlabelled: int | str | None = None,
    train_per_class: int | None = None,
    splits: int = 1,
    seed: int = 0,
    threads: int | None = None,
) -> EvaluationResult: ...


@overload
def evaluate(
    spec: SpecLike,
    images: Images,
    labels: ArrayLike | None = None,
    *,
    test: TestSet | None = None,
    masks: Masks | None = None,
    test_masks: Masks | None = None,
    unlabelled: int | str | None = None,
    train_per_class: Iterable[int],
    splits: int = 1,
    seed: int = 0,
    threads: int | None = None,
) -> list[EvaluationResult]: ...


def evaluate(
    spec: SpecLike,
    images: Images,
    labels: ArrayLike | None = None,
    *,
    test: TestSet | None = None,
    masks: Masks | None = None,
    test_masks: Masks | None = None,
    unlabelled: int | str | None = None,
    train_per_class: int | Iterable[int] | None = None,
    splits: int = 1,
    seed: int = 0,
    threads: int | None = None,
) -> EvaluationResult | list[EvaluationResult]:
    """Fit and test a spec on each of several splits.

    A test image whose pixels equal those of a training image is excluded from that split's test.

    Args:
        spec: A spec with a classifier, `ridge` or `mahalanobis`, in any form that `compile` takes.
        images: The training images, or the path of a data set, as in `fit`.
        labels: The class or the targets of each image, unless `images` is a data set.
        test: The path of a test set, or a pair of images and their labels, targets or masks. By
            default, each split is tested on the images that it does not train on.
        masks: Label masks, as in `fit`, or the masks of the test images' defects.
        test_masks: The masks of the test set, if they are not among `masks`.
        unlabelled: The masks' value for pixels without a class, as in `fit`.
        train_per_class: The number of training images drawn from each class; by default, all.
            Without classes of images, it is their total. Several numbers give a learning curve.
        splits: The number of random splits.
        seed: The seed from which the splits are drawn.
        threads: The maximum number of threads; by default, one for each usable core.

    Returns:
        The metrics of the spec's task, or for a learning curve a list of them.
    """
    match test:
        case None if test_masks is None:
            test_source = None
        case str() | os.PathLike():
            test_source = DataSource(test, masks=test_masks)
        case (test_images, test_labels):
            test_source = DataSource(test_images, test_labels, test_masks)
        case _:
            raise InputError("`test` must be a pair (images, labels), or the path of a data set")
    sizes = list(train_per_class) if isinstance(train_per_class, Iterable) else [train_per_class]
    if not all(isinstance(size, int | np.integer | None) for size in sizes):
        raise InputError(f"train_per_class takes one or more integers, not {train_per_class!r}")
    definition, source = ModelDefinition.read(spec), DataSource(images, labels, masks)
    results = evaluate_sources(
        definition, source, test_source, sizes, splits, seed, unlabelled, threads
    )
    return results if isinstance(train_per_class, Iterable) else results[0]
