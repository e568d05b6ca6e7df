"""The data sets that `sample` generates have labels that match their images."""

# ruff: noqa: F811 - the `cli` fixture is imported
import csv
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from tests.cli.test_cli import cli  # noqa: F401


def read_pixels(path):
    return np.asarray(Image.open(path))


def test_each_defect_has_a_mask_at_its_position(cli):
    cli("sample", "parts", "--task", "anomaly")
    assert [path.name for path in Path("parts/train").iterdir()] == ["good"]
    defective = [p for p in sorted(Path("parts/test").glob("*/*")) if p.parent.name != "good"]
    masks = [Path("parts/ground_truth", p.parent.name, f"{p.stem}_mask.png") for p in defective]
    assert masks == sorted(Path("parts/ground_truth").glob("*/*"))
    assert len(masks) == 12
    for image_path, mask_path in zip(defective, masks, strict=True):
        image, mask = read_pixels(image_path), read_pixels(mask_path)
        assert set(np.unique(mask)) == {0, 255}
        # Each defect hides the weave, which has the strongest fine detail.
        detail = np.abs(ndimage.laplace(image.astype(float)))
        assert detail[ndimage.binary_erosion(mask)].mean() < 0.7 * detail[mask == 0].mean()


def test_each_mosaic_has_a_mask_with_all_classes(cli):
    cli("sample", "regions", "--task", "segmentation")
    class_count = len(list(Path("regions/train").iterdir()))
    mosaics = list(Path("regions/test").iterdir())
    assert len(mosaics) == 8
    for path in mosaics:
        mask = read_pixels(Path("regions/masks", path.name))
        assert mask.shape == read_pixels(path).shape
        assert np.unique(mask).tolist() == list(range(class_count))


def test_the_regression_target_is_the_size_of_a_grain(cli):
    cli("sample", "grains", "--task", "regression")
    rows = list(csv.DictReader(Path("grains/test.csv").read_text().splitlines()))
    assert len(rows) == 12
    for row in rows:
        image = ndimage.gaussian_filter(read_pixels(Path("grains", row["path"])), 0.5)
        grain_count = ndimage.label(image > np.median(image))[1]
        assert 0.8 < np.sqrt(image.size / grain_count) / float(row["grain_size"]) < 1.2
