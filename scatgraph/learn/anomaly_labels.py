"""Divides an anomaly detector's examples into good and defective ones."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from scatgraph.errors import InputError
from scatgraph.graph.parameters import ClassName
from scatgraph.learn.directories import list_subdirectories
from scatgraph.learn.examples import ANOMALY_CLASSES, Examples
from scatgraph.learn.tables import Table

GOOD_NAMES = ("good", "ok", "normal")

_FLAGS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1}
_log = logging.getLogger("scatgraph")


def label_anomalies(examples: Examples) -> Examples:
    """Return `examples` with ANOMALY_CLASSES in place of their own classes."""
    names = [str(name).lower() for name in examples.classes]
    if set(names) <= set(_FLAGS):
        is_defective = [_FLAGS[name] for name in names]
    elif any(map(_is_good, names)):
        is_defective = [not _is_good(name) for name in names]
    else:
        raise InputError(
            f"none of the classes {', '.join(map(str, examples.classes[:5]))} is named `good`;"
            " name the good images' subdirectory or label so, or label them 0 and the others 1"
        )
    labels = np.array(is_defective, int)[examples.labels]
    return replace(examples, labels=labels, classes=ANOMALY_CLASSES)


def select_good_examples(examples: Examples) -> Examples:
    """Return the good ones of `examples`, which have ANOMALY_CLASSES."""
    indices = np.flatnonzero(examples.labels == 0)
    if not len(indices):
        raise InputError("there are no good images to fit on")
    if skipped_count := len(examples) - len(indices):
        _log.info("skipped %d defective training images", skipped_count)
    return examples.select_for_training(indices)


def has_mvtec_layout(path: Path) -> bool:
    """Return whether `path` holds the splits of an anomaly data set."""
    training = path / "train"
    return training.is_dir() and any(_is_good(x.name) for x in list_subdirectories(training))


def reject_defect_directory(path: Path) -> None:
    """Reject a directory of images that is a sibling of `good` in a test set."""
    directory = path.resolve()
    is_test_class = directory.parent.name.lower() == "test" and not _is_good(directory.name)
    if is_test_class and (directory.parent / GOOD_NAMES[0]).is_dir():
        raise InputError(f"{path} holds a test set's defective images; fit on good images only")


def reject_inverted_flags(table: Table) -> None:
    """Reject a column such as `is_good`, in which 1 would mean the opposite of defective."""
    name, *other_names = table.column_names or [""]
    is_flag = table.rows[0].cells[0].lower() in _FLAGS
    if is_flag and not other_names and _is_good(re.split(r"[ _.]", name)[-1]):
        raise InputError(
            f"{table.path}: 1 or true marks a defective image, which contradicts the header"
            f" {name!r}; use the labels good and defective"
        )


def _is_good(name: ClassName) -> bool:
    return str(name).lower() in GOOD_NAMES
