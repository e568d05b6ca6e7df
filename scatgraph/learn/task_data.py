"""Turns what a user gives to `fit` or `evaluate` into the examples of the spec's task."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.errors import InputError
from scatgraph.files import split_array_names
from scatgraph.inputs.file_discovery import find_files
from scatgraph.inputs.image_sources import is_path, normalize_collection
from scatgraph.inputs.preprocessing import Images
from scatgraph.learn import directories
from scatgraph.learn.anomaly_labels import (
    has_mvtec_layout,
    label_anomalies,
    reject_defect_directory,
    select_good_examples,
)
from scatgraph.learn.datasets import Dataset, read_dataset
from scatgraph.learn.examples import Examples
from scatgraph.learn.mask_classes import MaskSources, attach_class_masks, attach_defect_masks
from scatgraph.learn.mask_matching import MaskDirectory, Masks, list_mask_sources
from scatgraph.learn.progress import ProgressCallback, ignore_progress
from scatgraph.spec import Spec
from scatgraph.spec.tasks import get_task


class DataSource(NamedTuple):
    """A training or test set, as the user gives it."""

    images: Images
    labels: ArrayLike | None = None
    masks: Masks | None = None

    @property
    def path(self) -> Path | None:
        """The path of a data set, which holds its own labels."""
        return self._split_path()[0]

    @property
    def array_names(self) -> str | None:
        """The arrays that a suffix `:NAMES` of the path selects in each file."""
        return self._split_path()[1]

    def _split_path(self) -> tuple[Path | None, str | None]:
        if self.labels is None and is_path(self.images):
            return split_array_names(Path(self.images))
        return None, None


def complete_sources(
    spec: Spec, training: DataSource, test: DataSource | None
) -> tuple[DataSource, DataSource | None]:
    """Return the sets of an evaluation, each with the masks that apply to it."""
    training, test = _separate_masks(spec, training), test and _separate_masks(spec, test)
    is_anomaly, masks = get_task(spec) == "anomaly", training.masks
    if is_anomaly and (root := training.path) and has_mvtec_layout(root):
        training = training._replace(images=root / "train")
        if test is None and (root / "test").is_dir():
            test = DataSource(root / "test")
            if masks is None and (root / "ground_truth").is_dir():
                masks = root / "ground_truth"
    if test is None:
        return training, None
    if training.path and test.path:
        directories.check_not_nested(training.path, test.path)
    is_for_test = is_anomaly or (training.labels is not None and masks is not None)
    if test.masks is None and (is_for_test or is_path(masks)):
        test = test._replace(masks=masks)
    return training._replace(masks=None) if is_for_test else training, test


def read_training_examples(
    spec: Spec,
    source: DataSource,
    unlabelled: int | str | None = None,
    track_progress: ProgressCallback = ignore_progress,
) -> Examples:
    """Return the examples of `source` that `spec` is fitted on. They exclude defective images."""
    (examples,) = read_task_examples(spec, source, None, unlabelled, track_progress)
    return select_good_examples(examples) if get_task(spec) == "anomaly" else examples


def read_task_examples(
    spec: Spec,
    training: DataSource,
    test: DataSource | None = None,
    unlabelled: int | str | None = None,
    track_progress: ProgressCallback = ignore_progress,
) -> list[Examples]:
    """Return the examples of `training`, followed by those of `test` if it is given."""
    task, reader = get_task(spec), _SourceReader(spec, track_progress)
    sources: dict[directories.SplitName, DataSource] = {"train": training}
    if test is not None:
        sources["test"] = test
    has_masks = any(source.masks is not None for source in sources.values())
    if has_masks and task not in ("segmentation", "anomaly"):
        raise InputError("masks need a classifier with `per: position`, or a mahalanobis layer")
    sets = [reader.read_source(source, split_name) for split_name, source in sources.items()]
    if task == "segmentation" and any(masks for _, masks in sets):
        return attach_class_masks(sets, unlabelled)
    if task == "segmentation" and has_masks:
        raise _build_missing_mask_error(sets[-1][0].names[0], (test or training).masks)
    if unlabelled is not None:
        raise InputError("unlabelled (--unlabelled) applies only to the masks of a segmentation")
    return [examples for examples, _ in sets]


@dataclass
class _SourceReader:
    spec: Spec
    track_progress: ProgressCallback
    _mask_directories: dict[Path, MaskDirectory] = field(default_factory=dict)

    def read_source(
        self, source: DataSource, split_name: directories.SplitName
    ) -> tuple[Examples, MaskSources]:
        """Return the examples of `source`, and the masks of a segmentation, if it has any."""
        source = _separate_masks(self.spec, source)
        task, masks = get_task(self.spec), source.masks
        if task == "anomaly" and source.path and has_mvtec_layout(source.path):
            source = source._replace(images=source.path / split_name)
        images, labels, target_names = self._read_dataset(source, split_name)
        if task in ("segmentation", "anomaly") and masks is None and _are_masks(labels):
            labels, masks = None, labels  # from an .npz file
        examples = Examples.from_image_set(images, np.zeros(len(images), int))
        try:
            if labels is not None and task == "regression":
                return examples.with_targets(labels, target_names), []
            if labels is not None:
                examples = Examples.from_image_set(images, labels)
            elif task and task != "anomaly" and masks is None:
                expected = {
                    "regression": "targets",
                    "segmentation": "masks (--masks), or a directory for each class,",
                }
                raise InputError(f"give {expected.get(task, '`labels`')} for the images")
            if task == "anomaly":
                examples = label_anomalies(examples)
        except InputError as error:
            raise InputError(f"{source.path}: {error}") if source.path else error from None
        if masks is None:
            return examples, []
        if not is_path(masks) or Path(masks).is_file():
            sources = list_mask_sources(masks, examples.names)
        else:
            sources = self._match_masks(source, examples, labels is not None)
        if task == "anomaly":
            return attach_defect_masks(examples, sources, labels is not None), []
        return examples, sources if any(sources) else []

    def _read_dataset(self, source: DataSource, split_name: directories.SplitName) -> Dataset:
        task, input_spec = get_task(self.spec), self.spec.input
        if (path := source.path) is None:
            return Dataset(
                Examples.from_images(source.images, None, input_spec).images, source.labels
            )
        has_classes = bool(task) and path.is_dir() and self._has_classes(path, source, split_name)
        return read_dataset(
            path, split_name, input_spec, self.track_progress, task, has_classes, source.array_names
        )

    def _has_classes(self, path: Path, source: DataSource, split_name: str) -> bool:
        """Return whether the subdirectories of the directory `path` are the labels."""
        task, subdirectories = get_task(self.spec), directories.list_subdirectories(path)
        if task == "regression":
            if not subdirectories or not all(_is_number(x.name) for x in subdirectories):
                raise InputError(
                    f"{path} has no targets; give a CSV of paths and targets, or name each"
                    " subdirectory of images after its target"
                )
            return True
        if task == "classification":
            return True
        directories.reject_mask_directories(path, source.masks if is_path(source.masks) else None)
        if task == "anomaly" and split_name == "train":
            reject_defect_directory(path)
        if task == "segmentation" and source.masks is not None:
            if not is_path(source.masks):
                return False
            if subdirectories:
                masks = self._open_masks(source)
                return not any(masks.find_mask(file, path) for file in find_files([path]))
        return bool(subdirectories)

    def _open_masks(self, source: DataSource) -> MaskDirectory:
        path = Path(cast(str, source.masks))
        if path not in self._mask_directories:
            self._mask_directories[path] = MaskDirectory(path)
        return self._mask_directories[path]

    def _match_masks(
        self, source: DataSource, examples: Examples, is_labelled: bool
    ) -> MaskSources:
        masks, is_anomaly = self._open_masks(source), get_task(self.spec) == "anomaly"
        # Class directories of a segmentation repeat file names, so a bare name does not match.
        root = source.path if not is_anomaly and source.path and source.path.is_dir() else None
        sources = []
        for name, label in zip(examples.names, examples.labels, strict=True):
            is_good = is_anomaly and is_labelled and not label
            sources.append(None if is_good else masks.assign_mask(name, root))
            if is_anomaly and label and not sources[-1]:
                raise _build_missing_mask_error(name, masks.path)
        if not is_labelled and not any(sources):
            raise _build_missing_mask_error(examples.names[0], masks.path)
        return sources


def _separate_masks(spec: Spec, source: DataSource) -> DataSource:
    """Return `source` with its `labels` as its masks, if that is what they are."""
    takes_masks = get_task(spec) in ("segmentation", "anomaly") and source.masks is None
    if takes_masks and _are_masks(source.labels):
        return DataSource(source.images, masks=source.labels)
    return source


def _are_masks(labels: object) -> bool:
    """Return whether `labels` is a path, or holds 2-D arrays, PIL images or paths of files."""
    if isinstance(items := normalize_collection(cast(Images, labels)), list | tuple):
        return any(Path(x).is_file() if is_path(x) else np.ndim(x) > 1 for x in items)
    return is_path(labels) or getattr(labels, "ndim", 0) > 2


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def _build_missing_mask_error(image_name: str, masks: object) -> InputError:
    return InputError(
        f"{image_name} has no mask{f' in {masks}' * is_path(masks)}; a mask has its image's name"
        " and subdirectory, with any extension and optionally `_mask`"
    )
