"""Label masks, and the data sets of segmentations and anomaly detectors."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import scatgraph
from scatgraph.learn.splits import draw_splits
from scatgraph.learn.task_data import (
    DataSource,
    complete_sources,
    read_task_examples,
    read_training_examples,
)

SEGMENTATION = scatgraph.Spec(layers=[{"op": "nearest", "per": "position"}])
ANOMALY = scatgraph.Spec(layers=[{"op": "mahalanobis"}])
IMAGE = np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8)
DENSE = np.broadcast_to(np.arange(16) // 6, IMAGE.shape)
STROKES = np.where(np.arange(12)[:, None] == 4, DENSE, -1)
COLOURS = np.array([[0, 0, 255], [0, 255, 0], [255, 0, 0], [0, 0, 0]], np.uint8)


def write_images(directory, files):
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(path, content)
        elif name.endswith(".tif"):
            tifffile.imwrite(path, content)
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)


def make_indexed(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.resize(palette, (256, 3)).tobytes())
    return image


def read_sets(spec, training, test):
    first, second = read_task_examples(spec, *complete_sources(spec, training, test))
    return first.concatenate(second)


HEX = ("#0000ff", "#00ff00", "#ff0000")
RGBA = np.dstack([COLOURS[STROKES], (STROKES >= 0) * np.uint8(255)])


@pytest.mark.parametrize(
    ("name", "mask", "unlabelled", "classes", "expected"),
    [
        ("a.png", DENSE.astype(np.uint8), None, (0, 1, 2), DENSE),
        ("a_mask.png", STROKES.astype(np.uint8), None, (0, 1, 2), STROKES),
        ("a.png", STROKES.astype(np.uint16), None, (0, 1, 2), STROKES),
        ("a.png", np.uint8([0, 128, 255])[DENSE], None, (0, 128, 255), DENSE),
        ("a.png", np.uint8([0, 100, 255])[DENSE], None, (0, 100, 255), DENSE),
        ("a.bmp", Image.fromarray(DENSE > 0), None, (0, 255), DENSE.clip(max=1)),
        ("a.png", (STROKES + 1).astype(np.uint8), 0, (1, 2, 3), STROKES),
        ("a.png", (STROKES + 1).astype(np.uint8), "none", (0, 1, 2, 3), STROKES + 1),
        ("a.png", make_indexed(STROKES, COLOURS), None, (0, 1, 2), STROKES),
        ("a.png", COLOURS[DENSE], None, HEX, DENSE),
        ("a.png", COLOURS[STROKES], "#000000", HEX, STROKES),
        ("a.png", RGBA, None, HEX, STROKES),
        ("a.tif", STROKES, None, (0, 1, 2), STROKES),
        ("a.npy", np.where(STROKES < 0, np.nan, STROKES), None, (0, 1, 2), STROKES),
    ],
)
def test_mask_encodings(name, mask, unlabelled, classes, expected, tmp_path):
    write_images(tmp_path, {"images/a.png": IMAGE, "images/b.png": IMAGE, f"masks/{name}": mask})
    for source in [
        DataSource(tmp_path / "images", masks=tmp_path / "masks"),
        DataSource([IMAGE, IMAGE], masks=[None, tmp_path / "masks" / name]),
        DataSource([IMAGE], [mask]),
        DataSource([IMAGE], [str(tmp_path / "masks" / name)]),
        DataSource(tmp_path / "images", tmp_path / "masks"),
    ]:
        examples = read_training_examples(SEGMENTATION, source, unlabelled)
        assert (len(examples), examples.classes) == (1, classes)
        np.testing.assert_array_equal(examples.read_mask(0), expected)


def test_palettes_that_differ_are_read_as_colours():
    masks = [make_indexed(DENSE, COLOURS), make_indexed(2 - DENSE, COLOURS[2::-1])]
    examples = read_training_examples(SEGMENTATION, DataSource([IMAGE, IMAGE], masks=masks))
    assert examples.classes == HEX
    np.testing.assert_array_equal([examples.read_mask(0), examples.read_mask(1)], [DENSE, DENSE])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.png": (STROKES + 1).astype(np.uint8)}, r"0 \(black\) covers 92%.*--unlabelled"),
        ({"a.png": np.uint8([90, 200, 255, 0])[STROKES]}, r"0 \(black\) covers 92%"),
        ({"a.png": IMAGE}, "anti-aliasing"),
        ({"a.jpg": DENSE.astype(np.uint8)}, "JPEG compression"),
        ({"a.tif": DENSE / 3}, "fractions"),
        ({"a.tif": DENSE.T}, "is 16x12, but its image is 12x16"),
        ({"a.tif": DENSE * 0 - 1}, "no pixel is labelled"),
        ({"b.tif": DENSE}, r"a\.png has no mask in"),
        ({"a.tif": DENSE, "a_mask.tif": DENSE}, "has two masks"),
    ],
)
def test_bad_masks(files, message, tmp_path):
    write_images(tmp_path / "images", {"a.png": IMAGE})
    write_images(tmp_path / "masks", files)
    with pytest.raises(scatgraph.InputError, match=message):
        read_training_examples(
            SEGMENTATION, DataSource(tmp_path / "images", None, tmp_path / "masks")
        )
    with pytest.raises(scatgraph.InputError, match="named like a directory of masks"):
        read_training_examples(SEGMENTATION, DataSource(tmp_path))


def test_masks_follow_the_fit_of_their_images():
    def read_mask(mask, fit, shape):
        spec = scatgraph.Spec(input={"shape": shape, "fit": fit}, layers=SEGMENTATION.layers)
        return read_training_examples(spec, DataSource([IMAGE], [mask])).read_mask(0)

    np.testing.assert_array_equal(read_mask(STROKES, "crop", (6, 9)), STROKES[3:9, 3:12])
    enlarged = np.kron(STROKES, np.ones((2, 3), int))
    np.testing.assert_array_equal(read_mask(STROKES, "resize", (24, 48)), enlarged)
    np.testing.assert_array_equal(read_mask(DENSE, "resize", (3, 8)), DENSE[::4, ::2])
    np.testing.assert_array_equal(read_mask(STROKES, "resize", (3, 8)), STROKES[::4, ::2])


@pytest.mark.parametrize("names", [("cork", "felt", "wood"), ("0", "1", "2", "10")])
def test_test_masks_index_the_class_directories(names, tmp_path):
    files = {f"train/{name}/0.png": IMAGE for name in names} | {"test/0.png": IMAGE}
    write_images(tmp_path, files | {"masks/0.tif": DENSE, "shifted/0.tif": DENSE + 1})
    test = DataSource(tmp_path / "test")
    examples = read_sets(
        SEGMENTATION, DataSource(tmp_path / "train", None, tmp_path / "masks"), test
    )
    assert (np.take(examples.classes, examples.read_mask(0)) == names[0]).all()
    actual = np.take(examples.classes, examples.read_mask(len(names)))
    np.testing.assert_array_equal(actual, np.take(names, DENSE))
    with pytest.raises(scatgraph.InputError, match="value 3 is not a training class; use 0 for"):
        read_sets(SEGMENTATION, DataSource(tmp_path / "train", None, tmp_path / "shifted"), test)


def test_one_mask_never_serves_two_images(tmp_path):
    files = {"train/0.png": IMAGE, "test/0.png": IMAGE}
    write_images(tmp_path, files | {"masks/train/0.tif": DENSE})
    write_images(tmp_path, {"masks/test/0.tif": DENSE.clip(min=1)})
    training, test = DataSource(tmp_path / "train"), DataSource(tmp_path / "test")
    examples = read_sets(SEGMENTATION, training._replace(masks=tmp_path / "masks"), test)
    np.testing.assert_array_equal([*map(examples.read_mask, (0, 1))], [DENSE, DENSE.clip(min=1)])
    with pytest.raises(scatgraph.InputError, match=r"both match the mask.*--test-masks"):
        read_sets(SEGMENTATION, training._replace(masks=tmp_path / "masks/train"), test)


def test_random_splits_train_on_every_class_of_the_masks():
    masks = [DENSE * 0] * 7 + [DENSE]
    examples = read_training_examples(
        SEGMENTATION, DataSource(IMAGE + np.arange(8)[:, None, None], masks), "none"
    )
    _, splits = draw_splits("segmentation", examples, None, [2], 10, seed=0)
    assert all(7 in training and len(training) == 2 for training, _ in splits)


def test_anomaly_layouts(tmp_path):
    names = ["train/good/0", "train/crack/0", "test/good/0", "test/crack/0", "test/hole/0"]
    write_images(tmp_path, {f"{name}.png": IMAGE for name in names})
    masks = {"crack/0_mask.png": (DENSE == 1) * np.uint8(255), "hole/0.tif": DENSE}
    write_images(tmp_path / "ground_truth", masks)
    for path in (tmp_path, tmp_path / "train", tmp_path / "train/good"):
        examples = read_training_examples(ANOMALY, DataSource(path))
        assert examples.training_images.names == [str(tmp_path / "train/good/0.png")]
    examples = read_sets(ANOMALY, DataSource(tmp_path), None)
    assert examples.labels.tolist() == [1, 0, 1, 0, 1]
    expected = [DENSE * 0 - 1, DENSE * 0, DENSE == 1, DENSE * 0, DENSE > 0]
    np.testing.assert_array_equal([*map(examples.read_mask, range(5))], expected)
    examples = read_sets(ANOMALY, DataSource([IMAGE]), DataSource([IMAGE] * 2, [DENSE, DENSE * 0]))
    assert examples.labels.tolist() == [0, 1, 0]

    (tmp_path / "ground_truth/hole/0.tif").unlink()
    with pytest.raises(scatgraph.InputError, match=r"hole.0\.png has no mask"):
        read_sets(ANOMALY, DataSource(tmp_path), None)
    for source, message in [
        (DataSource(tmp_path / "test/crack"), "defective images; fit on good"),
        (DataSource([IMAGE] * 2, [-1, 1]), "none of the classes -1, 1 is named `good`"),
        (DataSource([IMAGE], [True]), "no good images"),
    ]:
        with pytest.raises(scatgraph.InputError, match=message):
            read_training_examples(ANOMALY, source)
