"""Labelled images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.arrays import Floats, Integers
from scatgraph.errors import InputError
from scatgraph.graph.parameters import ClassName
from scatgraph.inputs.image_sources import normalize_collection, read_images
from scatgraph.inputs.preprocessing import BadImageError, Images
from scatgraph.learn.image_set import ImageSet
from scatgraph.learn.label_mask import UNLABELLED, LabelMask, fit_mask
from scatgraph.spec import Input

# The classes of an anomaly detector's examples.
ANOMALY_CLASSES = ("good", "defective")

# Integral float labels count as continuous if they have more distinct values and few repeat.
MAX_RARE_CLASSES = 20


@dataclass(frozen=True)
class Examples:
    images: ImageSet
    labels: Integers  # indices into `classes`
    classes: tuple[ClassName, ...]  # sorted, except for ANOMALY_CLASSES
    training_images: ImageSet  # the whole training set, which determines the pixel scale
    targets: Floats | None = None  # (image, target), for regression
    target_names: tuple[str, ...] = ()
    masks: tuple[LabelMask | None, ...] = ()  # one for each image, or none at all

    @staticmethod
    def from_images(
        images: Images,
        labels: ArrayLike | None,
        input_spec: Input,
        names: Sequence[str] | None = None,
    ) -> Examples:
        """Read `images` for `input_spec`. Without `labels`, they form one class.

        `names` replaces their names in error messages.
        """
        sources = read_images(normalize_collection(images), input_spec)
        try:
            image_set = ImageSet.scan(sources, input_spec)
        except BadImageError as error:
            raise error.with_source_name(names) if names else error from None
        if names and len(names) == len(image_set):
            records = [x._replace(name=n) for x, n in zip(image_set.records, names, strict=True)]
            image_set = ImageSet(records, input_spec)
        return Examples.from_image_set(
            image_set, np.zeros(len(image_set), int) if labels is None else labels
        )

    @staticmethod
    def from_image_set(images: ImageSet, labels: ArrayLike) -> Examples:
        """Return the examples of `images`, with one of `labels` for each."""
        label_array = np.asarray(labels)
        label_array = label_array[:, 0] if label_array.shape[1:] == (1,) else label_array
        if label_array.shape != (len(images),):
            raise InputError(
                f"{len(images)} images need as many labels, not an array of {label_array.shape};"
                " images are (N, C, H, W) or (N, H, W), not flat rows"
            )
        if any(label is None or label != label for label in label_array.tolist()):
            raise InputError("some labels are missing: None or NaN")
        # Converting to a list turns the objects of a pandas column into plain strings or numbers.
        label_array = np.array(label_array.tolist())
        if label_array.dtype.kind in "SO":
            label_array = label_array.astype(str)
        classes, indices = np.unique(label_array, return_inverse=True)
        return Examples(images, indices, tuple(classes.tolist()), images)

    def with_targets(self, targets: ArrayLike, names: Sequence[str] = ()) -> Examples:
        """Return these images with regression `targets`, as (image,) or (image, target).

        `names` defaults to the column names of a data frame or a series.
        """
        try:
            array = np.asanyarray(targets)
            values = np.ma.filled(array.real.astype(float), np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"regression targets must be numbers: {error}") from None
        if np.iscomplexobj(array):
            raise InputError("the targets are complex; pass their two parts as two columns")
        if values.ndim not in (1, 2) or len(values) != len(self) or not values.size:
            raise InputError(
                f"{len(self)} images need targets of shape ({len(self)},) or ({len(self)}, T),"
                f" not {values.shape}"
            )
        values = values.reshape(len(self), -1)
        if not (is_finite := np.isfinite(values).all(axis=1)).all():
            raise InputError(f"a target of {self.names[is_finite.argmin()]} is missing or infinite")
        count = values.shape[1]
        columns = list(names or getattr(targets, "columns", [getattr(targets, "name", None)]))
        if not all(isinstance(name, str) for name in columns):
            columns = ["target"] if count == 1 else [f"target{index}" for index in range(count)]
        if len(set(columns)) < count:
            raise InputError(f"the targets need distinct names, not {', '.join(columns)}")
        labels = np.zeros(len(self), int)
        return replace(
            self, labels=labels, classes=(0,), targets=values, target_names=tuple(columns)
        )

    @property
    def names(self) -> list[str]:
        return self.images.names

    def __len__(self) -> int:
        return len(self.labels)

    def require_two_classes(self) -> None:
        if len(self.classes) < 2:
            description = (
                f"there is one class, {self.classes[0]!r}"
                if self.classes
                else "there are no images"
            )
            raise InputError(f"{description}; a classifier needs at least two classes")
        floats = [name for name in self.classes if isinstance(name, float)]
        are_rare = len(floats) > max(MAX_RARE_CLASSES, len(self) / 2)
        if are_rare or not all(name.is_integer() for name in floats):
            raise InputError(
                f"the labels are continuous: {len(floats)} distinct floats from {floats[0]:g} to"
                f" {floats[-1]:g}; a classifier needs integers or strings that name classes"
            )

    @property
    def most_common_size(self) -> tuple[int, int]:
        sizes = Counter((x.shape[1], x.shape[2]) for x in self.images.records)
        return sizes.most_common(1)[0][0]

    @property
    def has_masks(self) -> bool:
        return any(self.masks)

    def read_mask(self, index: int) -> Integers:
        """Return the class index of each pixel of the image at `index`, or UNLABELLED, as (H, W).

        The mask is cropped or resized like the image, so its shape is `input.shape` if that is set.
        An image without a mask has its own label everywhere. A defective one is unlabelled,
        because the position of its defect is unknown.
        """
        input_spec = self.images.input_spec
        if self.masks and (mask := self.masks[index]):
            return fit_mask(mask.read_class_indices(), input_spec)
        label = self.labels[index]
        is_defective = self.classes == ANOMALY_CLASSES and label
        shape = input_spec.shape or self.images.records[index].shape[1:]
        return np.full(shape, UNLABELLED if is_defective else label)

    def select(self, indices: Integers) -> Examples:
        return replace(
            self,
            images=self.images.select(indices),
            labels=self.labels[indices],
            targets=None if self.targets is None else self.targets[indices],
            masks=tuple(self.masks[index] for index in indices) if self.masks else (),
        )

    def select_for_training(self, indices: Integers) -> Examples:
        """Return the examples at `indices`, which alone determine the pixel scale."""
        selected = self.select(indices)
        return replace(selected, training_images=selected.images)

    def concatenate(self, test_examples: Examples) -> Examples:
        """Return these examples followed by `test_examples`. Classes and targets match by name."""
        class_names = [str(name) for name in self.classes]
        if unknown := [name for name in map(str, test_examples.classes) if name not in class_names]:
            raise InputError(f"the test class {unknown[0]!r} is not among the training classes")
        new_indices = np.array([class_names.index(str(x)) for x in test_examples.classes], int)
        test_masks = [mask and mask.remap_classes(new_indices) for mask in test_examples.masks]
        masks = (*(self.masks or [None] * len(self)), *(test_masks or [None] * len(test_examples)))
        records = [*self.images.records, *test_examples.images.records]
        return replace(
            self,
            images=ImageSet(records, self.images.input_spec),
            labels=np.concatenate([self.labels, new_indices[test_examples.labels]]),
            targets=self._concatenate_targets(test_examples),
            masks=masks if any(masks) else (),
        )

    def _concatenate_targets(self, test_examples: Examples) -> Floats | None:
        if self.targets is None or test_examples.targets is None:
            return None
        names, test_names = self.target_names, test_examples.target_names
        if len(names) == len(test_names) == 1:
            return np.concatenate([self.targets, test_examples.targets])
        if sorted(names) != sorted(test_names):
            raise InputError(
                f"the test set has the targets {', '.join(test_names)}, but the training set has"
                f" {', '.join(names)}"
            )
        columns = [test_names.index(name) for name in names]
        return np.concatenate([self.targets, test_examples.targets[:, columns]])
