"""Draws the training and test images of an evaluation's splits."""

import logging
from collections.abc import Sequence

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.errors import InputError
from scatgraph.learn.examples import Examples
from scatgraph.learn.label_mask import UNLABELLED
from scatgraph.spec.tasks import Task

type Split = tuple[Integers, Integers]
type TrainingSizes = Sequence[int | None]  # None trains on all images

_log = logging.getLogger("scatgraph")


def check_split_options(has_test: bool, sizes: TrainingSizes, split_count: int, seed: int) -> None:
    """Raise an `InputError` unless the options of `draw_splits` define at least one split."""
    if not sizes or (None in sizes and (not has_test or split_count != 1)):
        raise InputError(
            "give a test set (--test) for one fixed split, or train_per_class (--train-per-class)"
            " for random ones"
        )
    if split_count < 1 or seed < 0 or any(size is not None and size < 1 for size in sizes):
        raise InputError(
            "splits and train_per_class must be at least 1, and seed at least 0; got"
            f" splits={split_count}, train_per_class={','.join(map(str, sizes))}, seed={seed}"
        )


def draw_splits(
    task: Task,
    training: Examples,
    testing: Examples | None,
    sizes: TrainingSizes,
    split_count: int,
    seed: int,
) -> tuple[Examples, list[Split]]:
    """Return the examples that any split uses, and `split_count` splits for each of `sizes`.

    The splits of a size do not depend on the other sizes, and a larger size extends a smaller one.
    """
    if testing is not None and not len(testing):
        raise InputError("the test set holds no images")
    examples = training if testing is None else training.concatenate(testing)
    strata = _list_strata(task, training)
    max_size = max(size or 0 for size in sizes)
    for description, indices in strata.items():
        if len(indices) < max_size + (testing is None):
            raise InputError(
                f"{description} has {len(indices)} images, too few to train on {max_size}"
                + " and test on the rest" * (testing is None)
            )
    splits = []
    for size in sizes:
        generator = np.random.default_rng(seed)
        for _ in range(split_count):
            orders = [generator.permutation(indices) for indices in strata.values()]
            if task == "segmentation" and training.has_masks:
                orders = [_cover_classes_first(training, order) for order in orders]
            train = np.sort(np.concatenate([order[:size] for order in orders]))
            if testing is None:
                splits.append((train, np.setdiff1d(np.arange(len(training)), train)))
            else:
                splits.append((train, np.arange(len(training), len(examples))))
    splits = _exclude_training_images(examples, splits)
    used_indices = np.unique(np.concatenate([part for split in splits for part in split]))
    return examples.select(used_indices), [
        (used_indices.searchsorted(a), used_indices.searchsorted(b)) for a, b in splits
    ]


def _list_strata(task: Task, training: Examples) -> dict[str, Integers]:
    """Return the groups of examples that training images are drawn from, by their description."""
    if task == "anomaly":
        return {"the class 'good'": np.flatnonzero(training.labels == 0)}
    if task != "regression":
        training.require_two_classes()
    if task == "regression" or training.has_masks:
        return {"the data set": np.arange(len(training))}
    return {
        f"the class {name!r}": np.flatnonzero(training.labels == label)
        for label, name in enumerate(training.classes)
    }


def _cover_classes_first(examples: Examples, order: Integers) -> Integers:
    """Return `order`, led by the first image whose mask has each class, so that none is missing."""
    covered: set[int] = {UNLABELLED}
    is_redundant = []
    for mask in (examples.masks[index] for index in order):
        class_indices = set(mask.class_indices.tolist() if mask else ())
        is_redundant.append(class_indices <= covered)
        covered |= class_indices
    return order[np.argsort(is_redundant, kind="stable")]


def _exclude_training_images(examples: Examples, splits: list[Split]) -> list[Split]:
    """Return `splits` without the test images whose pixels equal those of a training image."""
    digests = [record.digest for record in examples.images.records]
    _, content_ids = np.unique(digests, return_inverse=True)
    disjoint, excluded_count = [], 0
    for train, test in splits:
        is_trained = np.isin(content_ids[test], content_ids[train])
        if is_trained.all():
            raise InputError(
                f"every test image, such as {examples.names[test[0]]}, is also a training image;"
                " give a separate test set, or fewer training images per class"
            )
        excluded_count = max(excluded_count, int(is_trained.sum()))
        disjoint.append((train, test[~is_trained]))
    if excluded_count:
        _log.info("excluded up to %d training images from each split's test set", excluded_count)
    return disjoint
