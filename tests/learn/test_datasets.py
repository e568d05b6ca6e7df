"""Paths, PIL images and RGB arrays as inputs, and data sets on disk."""

import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image

import scatgraph
from scatgraph.inputs import image_sources
from scatgraph.learn import batches, image_set
from scatgraph.sklearn import ScatteringClassifier
from scatgraph.spec import Input
from scatgraph.viz.coefficients import read_single_image
from tests.inputs.test_pixel_scale import LABELS, PIXELS, SCATTERING, SPEC
from tests.support import compute_relative_error, generate_noise

RGB = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
LUMA = RGB @ [0.299, 0.587, 0.114] / 255


def write_dataset(directory, images=PIXELS, labels=LABELS):
    paths = [directory / label / f"{index:02}.png" for index, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return paths


def test_every_kind_of_input_gives_the_same_features(tmp_path):
    network = scatgraph.compile({"layers": [SCATTERING]}, "numpy")
    paths, expected = write_dataset(tmp_path, RGB, "aaaa"), network(LUMA)
    planes = np.moveaxis(RGB, -1, 1)
    mixed = [paths[0], Image.fromarray(RGB[1]), RGB[2], LUMA[3]]
    columns = np.array([str(path) for path in paths])
    for images in (tmp_path, paths, iter(paths), columns, RGB, list(RGB), planes, [*planes], mixed):
        assert compute_relative_error(network(images), expected) < 1e-6
    transform = scatgraph.WaveletTransform((16, 16), scales=2)
    for image in (str(paths[0]), Image.open(paths[0]), RGB[0]):
        assert compute_relative_error(network(image), expected[:1]) < 1e-6
        assert compute_relative_error(read_single_image(network.definition, image), LUMA[:1]) < 1e-6
        assert compute_relative_error(transform.inverse(transform(image)), LUMA[0]) < 1e-6
    assert network(RGB[:0]).shape == (0, 9)
    palette = Image.fromarray(RGB[0]).convert("P")
    assert (
        compute_relative_error(network(palette), network(np.asarray(palette.convert("RGB")))) < 1e-6
    )


def test_fit_and_evaluate_take_directories(tmp_path):
    paths = write_dataset(tmp_path / "train", PIXELS[:6], LABELS[:6])
    write_dataset(tmp_path / "test", PIXELS[6:], LABELS[6:])
    model = scatgraph.fit(SPEC, str(tmp_path / "train"), target="numpy")
    assert list(model.predict(tmp_path / "test")) == sorted(LABELS[6:])
    result = scatgraph.evaluate(SPEC, tmp_path / "train", test=tmp_path / "test")
    assert result.confusion.tolist() == (2 * np.eye(3)).tolist()
    assert ScatteringClassifier(SPEC).fit(paths, LABELS[:6]).score(paths, LABELS[:6]) == 1
    tifffile.imwrite(tmp_path / "bright.tif", PIXELS[0].astype(np.float32))
    with pytest.raises(scatgraph.InputError, match=r"bright\.tif is float32"):
        model([paths[0], tmp_path / "bright.tif"])


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["Train/cat", "Train/dog", "Test/cat"], "give .*Train instead"),
        (["train/cat", "train/dog", "test"], "give .*train instead"),
        (["seg_train/cat", "seg_test/cat", "seg_pred"], "give .*seg_train instead"),
        (["training", "Validation"], "give .*training instead"),
        (["cat", "dog", "val"], "val is named like a split"),
        (["cat", "dog", "."], r"02\.png is beside the class directories"),
    ],
)
def test_a_wrong_layout_is_named(directories, message, tmp_path):
    write_dataset(tmp_path, PIXELS[: len(directories)], directories)
    with pytest.raises(scatgraph.InputError, match=message):
        scatgraph.fit(SPEC, tmp_path)


@pytest.mark.parametrize("classes", [["bus", "train"], ["invalid", "valid"], ["cup", "test_tube"]])
def test_classes_may_resemble_split_names(classes, tmp_path):
    write_dataset(tmp_path, PIXELS[:2], classes)
    assert scatgraph.fit(SPEC, tmp_path).classes == classes


def test_a_broken_class_symlink_is_named(tmp_path):
    write_dataset(tmp_path)
    (tmp_path / "velvet").symlink_to("missing")
    with pytest.raises(scatgraph.InputError, match="velvet is a broken symbolic link"):
        scatgraph.fit(SPEC, tmp_path)


def test_no_training_image_is_tested(tmp_path):
    archive, directory, link = tmp_path / "data.npz", tmp_path / "data", tmp_path / "link"
    np.savez(archive, images=PIXELS, labels=LABELS)
    write_dataset(directory)
    link.symlink_to(directory)
    for training, test in [
        ([archive], archive),
        ([directory], link),
        ([PIXELS, LABELS], (PIXELS[::-1].copy(), LABELS[::-1])),
    ]:
        result = scatgraph.evaluate(SPEC, *training, test=test, train_per_class=3, splits=2)
        assert result.confusions.sum(axis=2).tolist() == [[1, 1, 1]] * 2
        with pytest.raises(scatgraph.InputError, match="is also a training image"):
            scatgraph.evaluate(SPEC, *training, test=test)
    overlapping = scatgraph.evaluate(SPEC, PIXELS[:7], LABELS[:7], test=(PIXELS[6:], LABELS[6:]))
    assert overlapping.confusion.sum() == 5
    write_dataset(directory / "holdout")
    with pytest.raises(scatgraph.InputError, match="inside the training directory"):
        scatgraph.evaluate(SPEC, directory, test=directory / "holdout", train_per_class=1)


def test_continuous_labels_are_refused():
    images = generate_noise(56, 8, 8)
    for labels in (generate_noise(56), np.arange(56.0)):
        with pytest.raises(scatgraph.InputError, match="continuous: 56 distinct floats"):
            scatgraph.fit(SPEC, images, labels)
    assert scatgraph.fit(SPEC, images, np.arange(56.0) % 2).classes == [0, 1]


def test_uncached_pages_are_decoded_again(tmp_path, monkeypatch):
    for label in set(LABELS):
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "stack.npy", PIXELS[label == LABELS])
    expected = scatgraph.fit(SPEC, PIXELS, LABELS, target="numpy")(PIXELS)
    monkeypatch.setattr(image_set, "CACHE_BYTES", 0)
    assert (
        compute_relative_error(scatgraph.fit(SPEC, tmp_path, target="numpy")(PIXELS), expected)
        < 1e-3
    )
    stack = image_sources.read_images(tmp_path / "fine", Input())
    selected = image_set.ImageSet.scan(stack, Input()).select([0, 2, 3, 1])
    np.testing.assert_array_equal(list(selected), PIXELS[LABELS == "fine"][[0, 2, 3, 1], None])


def test_memory_does_not_grow_with_the_photos(tmp_path, monkeypatch):
    monkeypatch.setattr(image_set, "CACHE_BYTES", 1 << 18)
    monkeypatch.setattr(batches, "_MAX_BATCH_SAMPLES", 1 << 18)
    monkeypatch.setattr(batches, "_TARGET_BATCH_SAMPLES", 1 << 18)
    monkeypatch.setattr(image_sources, "GROUP_SAMPLES", 1 << 18)
    photos = np.broadcast_to(np.arange(64, dtype=np.uint8)[:, None, None], (64, 512, 512))
    write_dataset(tmp_path, photos, "ab" * 32)
    spec = SPEC | {"input": {"shape": [8, 8], "fit": "resize"}}
    scatgraph.fit(spec, list(photos[:2]), ["a", "b"]).predict(tmp_path / "a" / "00.png")  # imports
    tracemalloc.start()
    try:
        assert len(scatgraph.fit(spec, tmp_path).predict(tmp_path)) == 64
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < photos.nbytes / 2
