"""Generates a small data set for each task, in the layout that `fit` and `evaluate` read."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from scatgraph.arrays import Array, Floats
from scatgraph.data.samples import CLASSES, PEBBLE_SIZE, generate_noise, render_texture, textures
from scatgraph.errors import ScatgraphError
from scatgraph.spec.tasks import Task

# Relative paths, each with the uint8 pixels of a PNG file or the text of a CSV file.
type Files = Iterator[tuple[str, Array | str]]

_SHAPE = (128, 128)
_REGION_CLASSES = ("bricks", "pebbles", "ripples", "wood")


class SampleDataset(NamedTuple):
    generate_files: Callable[[], Files]
    entries: tuple[str, ...]  # the paths that commands take
    description: str


def write_sample_dataset(directory: Path, task: Task) -> None:
    """Create `directory` atomically, with the sample data set of `task`."""
    try:
        if directory.exists():
            raise ScatgraphError(f"{directory} exists already; name a new directory")
        with TemporaryDirectory(".partial", ".", directory.parent) as temporary_directory:
            temporary_path = Path(temporary_directory, "sample")
            for name, content in SAMPLE_DATASETS[task].generate_files():
                (path := temporary_path / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, str):
                    path.write_text(content, "utf-8")
                else:
                    Image.fromarray(content).save(path)
            temporary_path.rename(directory)
    except OSError as error:
        raise ScatgraphError(f"cannot write {directory}: {error.strerror or error}") from None


def _generate_classification_files() -> Files:
    for seed, (split, per_class) in enumerate({"train": 5, "test": 10}.items()):
        for index, (image, label) in enumerate(zip(*textures(per_class, seed=seed), strict=True)):
            yield f"{split}/{label}/{index % per_class}.png", image


def _generate_anomaly_files() -> Files:
    random = np.random.default_rng(0)

    def render_fabric() -> Array:
        return render_texture("weave", _SHAPE, random.uniform(-0.05, 0.05), random, zoom=0.6)

    for split, image_count in {"train": 20, "test": 10}.items():
        for index in range(image_count):
            yield f"{split}/good/{index}.png", render_fabric()
    for kind, add_defect in _DEFECTS.items():
        for index in range(4):
            image, coverage = add_defect(render_fabric().astype(float), random)
            yield f"test/{kind}/{index}.png", image.round().astype(np.uint8)
            yield f"ground_truth/{kind}/{index}_mask.png", (coverage > 0.5) * np.uint8(255)


def _draw_ellipse(length: float, width: float, random: Generator) -> Floats:
    """Return each pixel's coverage by an irregular ellipse at a random position and angle."""
    centre = random.uniform(0.25, 0.75, 2) * _SHAPE
    rows, columns = np.indices(_SHAPE) - centre[:, None, None]
    angle = random.uniform(0, np.pi)
    x = columns * np.cos(angle) + rows * np.sin(angle)
    y = rows * np.cos(angle) - columns * np.sin(angle)
    radius = 2 * np.hypot(x / length, y / width) + 0.1 * generate_noise(x / 8, y / 8, random)
    return np.asarray((0.5 + (1 - radius) * width / 2).clip(0, 1))


def _add_cut(image: Floats, random: Generator) -> tuple[Floats, Floats]:
    coverage = _draw_ellipse(random.uniform(30, 50), 5, random)
    return image * (1 - 0.9 * coverage), coverage


def _add_knot(image: Floats, random: Generator) -> tuple[Floats, Floats]:
    coverage = _draw_ellipse(random.uniform(14, 20), 12, random)
    knot = render_texture("wood", _SHAPE, random.uniform(0, np.pi), random, zoom=1.5)
    return image + coverage * (knot.clip(max=215) + 40 - image), coverage


def _add_wear(image: Floats, random: Generator) -> tuple[Floats, Floats]:
    coverage = _draw_ellipse(random.uniform(28, 40), 24, random)
    return image + coverage * (ndimage.gaussian_filter(image, 2) - image), coverage


def _generate_segmentation_files() -> Files:
    random = np.random.default_rng(0)

    def render_rotated(kind: str) -> Array:
        return render_texture(kind, _SHAPE, random.uniform(0, 2 * np.pi), random)

    for kind in _REGION_CLASSES:
        for index in range(5):
            yield f"train/{kind}/{index}.png", render_rotated(kind)
    for index in range(8):
        label_map = _draw_regions(random)
        image = np.choose(label_map, [render_rotated(kind) for kind in _REGION_CLASSES])
        yield f"test/{index}.png", image
        yield f"masks/{index}.png", label_map.astype(np.uint8)


def _draw_regions(random: Generator) -> Array:
    """Return the class index of each pixel: a cell with irregular borders near each quadrant."""
    positions = np.indices(_SHAPE)
    offsets = [generate_noise(positions[1] / 24, positions[0] / 24, random) for _ in positions]
    rows, columns = positions + 5 * np.array(offsets)
    quadrants = random.permutation(list(np.ndindex(2, 2)))
    centres = (quadrants + random.uniform(0.2, 0.8, (4, 2))) * _SHAPE / 2
    return np.asarray(np.argmin([np.hypot(rows - y, columns - x) for y, x in centres], axis=0))


def _generate_regression_files() -> Files:
    random = np.random.default_rng(0)
    for split, image_count in {"train": 30, "test": 12}.items():
        lines = ["path,grain_size"]
        for index, size in enumerate(random.uniform(7, 24, image_count).round(1)):
            name, angle = f"{split}/{index}.png", random.uniform(0, 2 * np.pi)
            yield name, render_texture("pebbles", _SHAPE, angle, random, size / PEBBLE_SIZE)
            lines.append(f"{name},{size}")
        yield f"{split}.csv", "\n".join([*lines, ""])


# Each returns the defective image, and the defect's coverage of each pixel.
_DEFECTS = {"cut": _add_cut, "knot": _add_knot, "wear": _add_wear}

SAMPLE_DATASETS: dict[Task, SampleDataset] = {
    "classification": SampleDataset(
        _generate_classification_files, ("train", "test"), ", ".join(CLASSES)
    ),
    "anomaly": SampleDataset(
        _generate_anomaly_files,
        ("train", "test", "ground_truth"),
        ", ".join(["good", *_DEFECTS]),
    ),
    "segmentation": SampleDataset(
        _generate_segmentation_files, ("train", "test", "masks"), ", ".join(_REGION_CLASSES)
    ),
    "regression": SampleDataset(
        _generate_regression_files, ("train.csv", "test.csv"), "grain_size, in pixels"
    ),
}
