"""A fitted model gives the same class for an image at another scale, or an error."""

import json
import pickle
import runpy
from functools import cache

import dask.array
import numpy as np
import onnx
import pytest
import tifffile
from PIL import Image

import scatgraph
from scatgraph.runtime.verification import compare_with_reference
from scatgraph.sklearn import ScatteringClassifier, ScatteringTransformer
from tests.support import compute_relative_error, generate_gratings

SCATTERING = {"op": "scattering", "scales": 2, "orientations": 2, "average": "global"}
SPEC = {"layers": [SCATTERING, {"op": "nearest"}]}
WAVES, LABELS = generate_gratings(4, side=16)
PIXELS = (128 + 60 * WAVES).clip(0, 255).astype(np.uint8)
ENCODINGS = {
    "uint8": PIXELS,
    "uint16": PIXELS.astype(np.uint16) * 257,
    "unit_float": PIXELS / 255,
    "byte_float": PIXELS.astype(np.float32),
    "int64": PIXELS.astype(np.int64),
    "12_bit": np.rint(PIXELS * (4095 / 255)).astype(np.uint16),
    "8_bit_in_uint16": PIXELS.astype(np.uint16),
    "8_bit_in_uint32": PIXELS.astype(np.uint32),
}
# For each training encoding, the encodings that the model accepts. It refuses the others.
ACCEPTED = {
    "uint8": {"uint8", "uint16", "unit_float"},
    "unit_float": {"uint8", "uint16", "unit_float"},
    "byte_float": {"uint8", "uint16", "byte_float", "int64"},
    "int64": {"uint8", "uint16", "byte_float", "int64"},
}


@cache
def fit_model(encoding):
    return scatgraph.fit(SPEC, ENCODINGS[encoding], LABELS, target="numpy")


def export_run(model, directory):
    model.save(directory / "model.py")
    return runpy.run_path(str(directory / "model.py"))["run"]


@pytest.mark.parametrize("training", ACCEPTED)
def test_another_scale_gives_the_same_scores_or_an_error(training, tmp_path):
    model = fit_model(training)
    run, expected = export_run(model, tmp_path), model(ENCODINGS[training])
    for function in (model, run, pickle.loads(pickle.dumps(scatgraph.load(tmp_path / "model.py")))):
        for encoding, images in ENCODINGS.items():
            if encoding in ACCEPTED[training]:
                assert compute_relative_error(function(images), expected) < 1e-3
            else:
                with pytest.raises(ValueError, match=f"image 0 is {images.dtype} in .*fitted on"):
                    function(images)


def write_tiff_files(images, mode, directory):
    """Write each grey image with the channels of `mode`, fully opaque, and return the paths."""
    paths = [directory / f"{index}.tif" for index in range(len(images))]
    for path, grey in zip(paths, images, strict=True):
        opaque = np.full_like(grey, np.iinfo(grey.dtype).max)
        tifffile.imwrite(
            path,
            np.dstack([opaque if channel == "A" else grey for channel in mode]),
            photometric="rgb" if "R" in mode else "minisblack",
            planarconfig="contig",
            extrasamples=["unassalpha"] * ("A" in mode),
        )
    return paths


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA"])
@pytest.mark.parametrize("training", ["byte_float", "uint8"])
def test_converted_files_declare_their_white_level(training, mode, tmp_path):
    model = fit_model(training)
    pixels = PIXELS.swapaxes(1, 2)  # a training image's distance to itself is only rounding error
    pixels16, dark = pixels.astype(np.uint16) * 257 | 1, pixels // 8
    for stored, grey in [
        (pixels, pixels),
        (pixels16, pixels16),
        (dark.astype(np.uint16) * 257, dark),
    ]:
        assert (
            compute_relative_error(model(write_tiff_files(stored, mode, tmp_path)), model(grey))
            < 1e-5
        )


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA"])
def test_12_bit_data_in_a_converted_16_bit_file_is_detected(mode, tmp_path):
    images = ENCODINGS["12_bit"]
    paths = write_tiff_files(images, mode, tmp_path)
    with pytest.raises(scatgraph.InputError, match=r"0\.tif is uint16 in .*fitted on"):
        fit_model("uint8")(paths)
    assert compute_relative_error(fit_model("12_bit")(paths), fit_model("12_bit")(images)) < 1e-6


def test_a_dark_image_with_a_declared_white_level_is_accepted(tmp_path):
    dark = ENCODINGS["12_bit"][0] // 8
    tifffile.imwrite(tmp_path / "dark.tif", dark, extratags=[(281, "H", 1, 4095, True)])
    model = fit_model("byte_float")
    assert compute_relative_error(model(tmp_path / "dark.tif"), model(dark * (255 / 4095))) < 1e-5


def test_a_12_bit_model_refuses_full_range_images(tmp_path):
    model = fit_model("12_bit")
    for function in (model, export_run(model, tmp_path)):
        assert function(ENCODINGS["12_bit"] // 40).shape == (12, 3)
        assert (
            compute_relative_error(
                function(ENCODINGS["12_bit"] / 65535), model(ENCODINGS["12_bit"])
            )
            < 1e-3
        )
        for encoding in ("uint8", "uint16", "unit_float", "byte_float"):
            with pytest.raises(ValueError, match=r"fitted on.*12"):
                function(ENCODINGS[encoding])


@pytest.mark.parametrize("training", [*ACCEPTED, "uint16"])
def test_dark_frames_are_ordinary_images(training):
    model, images = fit_model(training), ENCODINGS[training]
    dark = (images / 40).astype(images.dtype)
    for frames in (dark, 0 * images, PIXELS // 128):
        assert np.isfinite(model(frames)).all()


def test_each_image_is_checked_independently():
    images = ENCODINGS["byte_float"].copy()
    images[7] /= 255
    with pytest.raises(scatgraph.InputError, match=r"image 7 is float32 in 0.* in 0\.\.255"):
        fit_model("byte_float")(images)
    with pytest.raises(scatgraph.InputError, match="image 7 is float32"):
        fit_model("byte_float")(dask.array.from_array(images, (3, -1, -1))).compute()


def test_an_onnx_model_stores_its_scale(tmp_path):
    fit_model("byte_float").save(tmp_path / "model.onnx")
    metadata = {p.key: p.value for p in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(metadata["scatgraph.input"])["range"] == [0, 255]
    loaded = scatgraph.load(tmp_path / "model.onnx")
    rgb = np.repeat(PIXELS[..., None], 3, axis=-1)
    for images in (PIXELS, rgb, list(map(Image.fromarray, rgb))):
        assert compute_relative_error(loaded(images), loaded(ENCODINGS["byte_float"])) < 1e-3
    assert all(comparison.is_within_limit for comparison in compare_with_reference(loaded._model))


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x,
        lambda x: 1e-20 * x,
        lambda x: 1e6 * x,
        lambda x: 280 + 5 * x,
        lambda x: np.exp(3 * x),
        lambda x: np.abs(x) * np.geomspace(0.1, 100, len(x))[:, None, None],
    ],
)
def test_physical_data_keeps_working(transform):
    images = transform(WAVES.astype(float))
    model = scatgraph.fit(SPEC, images, LABELS, target="numpy")
    assert list(model.predict(images)) == list(LABELS)
    images[:, 3, 4] *= 1000
    assert np.isfinite(model(images)).all()


def test_a_model_of_standardised_data_refuses_display_images(tmp_path):
    model = scatgraph.fit(SPEC, WAVES, LABELS, target="numpy")
    for function in (model, export_run(model, tmp_path)):
        assert np.isfinite(function(100 * WAVES)).all()
        for encoding in ("uint8", "byte_float"):
            with pytest.raises(ValueError, match="fitted on"):
                function(ENCODINGS[encoding])


def test_a_model_that_standardises_each_image_accepts_any_scale():
    spec = {"layers": [{"op": "standardize"}, *SPEC["layers"]]}
    mixed = [*PIXELS[:6], *ENCODINGS["byte_float"][6:]]
    model = scatgraph.fit(spec, mixed, LABELS, target="numpy")
    for images in ENCODINGS.values():
        assert list(model.predict(images)) == list(LABELS)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("uint8", "byte_float"),
        ("uint8", "12_bit"),
        ("unit_float", "int64"),
        ("byte_float", "unit_float"),
        ("uint16", "12_bit"),
    ],
)
def test_a_training_set_that_mixes_scales_is_refused(first, second):
    with pytest.raises(scatgraph.InputError, match=r"mix pixel scales: image \d+ is .*and image"):
        scatgraph.fit(SPEC, [*ENCODINGS[first][:8], *ENCODINGS[second][8:]], LABELS)


def test_evaluate_converts_or_refuses_the_test_set():
    training = ENCODINGS["byte_float"][:6], LABELS[:6]
    assert scatgraph.evaluate(SPEC, *training, test=(PIXELS[6:], LABELS[6:])).accuracy == 1
    with pytest.raises(scatgraph.InputError, match=r"fitted on images in 0\.\.255"):
        scatgraph.evaluate(SPEC, *training, test=(PIXELS[6:] / 255, LABELS[6:]))


def test_estimators_record_the_scale():
    floats = ENCODINGS["byte_float"]
    assert ScatteringClassifier(SPEC).fit(floats, LABELS).score(PIXELS, LABELS) == 1
    transformer = ScatteringTransformer({"layers": [SCATTERING]}).fit(floats)
    np.testing.assert_array_equal(transformer.transform(PIXELS), transformer.transform(floats))
    with pytest.raises(scatgraph.InputError, match="fitted on"):
        transformer.transform(floats / 255)
