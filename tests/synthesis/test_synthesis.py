"""`synthesize`, from Python and the command line."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from scipy.stats import skew

import scatgraph
from scatgraph import InputError, SpecError
from scatgraph.data.image_writer import write_image
from scatgraph.inputs.image_decoder import decode_image_file
from scatgraph.inputs.preprocessing import scale_pixels
from tests.cli.test_cli import cli  # noqa: F401
from tests.conftest import ROOT
from tests.support import (
    compute_relative_error,
    generate_natural_image,
    generate_noise,
    make_scattering_spec,
)

SHAPE = (32, 32)
GLOBAL_SPEC = make_scattering_spec(SHAPE, orientations=4, average="global")
FIELD = np.exp(4 * generate_natural_image(SHAPE))


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1e-30, 0), (1, 1e9)])
def test_global_features_give_a_new_sample(gain, offset):
    field, network = gain * FIELD.astype(float) + offset, scatgraph.compile(GLOBAL_SPEC, "numpy")
    result = scatgraph.synthesize(GLOBAL_SPEC, field, iterations=80)
    assert result.shape == SHAPE
    np.testing.assert_allclose(network((result - offset) / gain), network(FIELD), rtol=0.03)
    assert abs(compute_correlation(result, field)) < 0.6


def test_lognormal_field_keeps_its_power_skewness_and_statistics(tmp_path):
    wavenumbers = np.hypot(*np.meshgrid(*[np.fft.fftfreq(32, 1 / 32)] * 2))
    gaussian = np.fft.ifft2(np.fft.fft2(generate_noise(32, 32)) / (1 + wavenumbers)).real
    field, spec = np.exp(gaussian / gaussian.std()), tmp_path / "fields.yaml"
    spec.write_text((ROOT / "specs/fields.yaml").read_text().replace("scales: 5", "scales: 3"))
    result = scatgraph.synthesize(spec, field, seed=1, iterations=60)
    for octave in range(5):
        in_octave = (2**octave <= wavenumbers) & (wavenumbers < 2 ** (octave + 1))
        actual, expected = (np.sum(abs(np.fft.fft2(x)[in_octave]) ** 2) for x in (result, field))
        assert actual == pytest.approx(expected, rel=0.05)
    assert skew(result, None) == pytest.approx(skew(field, None), rel=0.15)
    network = scatgraph.compile(spec, "numpy")
    indices = network.paths.where(statistic="S1")
    assert compute_relative_error(network(result)[0, indices], network(field)[0, indices]) < 0.05
    assert abs(compute_correlation(result, field)) < 0.6


def test_seed_determines_the_result():
    first, same, other = (
        scatgraph.synthesize(GLOBAL_SPEC, FIELD[None, None], seed, iterations=3)
        for seed in (1, 1, 2)
    )
    assert first.shape == (1, 1, *SHAPE)
    np.testing.assert_array_equal(first, same)
    assert compute_correlation(first, other) < 0.6


def test_local_maps_reconstruct_pixels():
    rows, columns = np.indices(SHAPE)
    disk, bar = np.hypot(rows - 10, columns - 12) < 6, (abs(rows - 24) < 3) & (columns > 6)
    pixels = np.uint8([255 * disk, 200 * bar, np.full(SHAPE, 51)])
    spec = make_scattering_spec(SHAPE, 3)
    result = scatgraph.synthesize(spec, pixels)
    assert 0 <= result.min() <= result.max() <= 1
    assert compute_relative_error(result, pixels / 255) < 0.1
    np.testing.assert_allclose(result[2], 0.2, atol=1e-6)


def test_target_with_holes_gives_a_whole_field():
    spec = GLOBAL_SPEC | {"input": {"shape": SHAPE, "weight": True}}
    network, is_missing = scatgraph.compile(spec, "numpy"), np.zeros(SHAPE, bool)
    is_missing[4:14, 8:20] = True
    field = np.ma.array(np.where(is_missing, 1e9, FIELD), mask=is_missing)
    result = scatgraph.synthesize(spec, field, iterations=80)
    assert np.isfinite(result).all()
    np.testing.assert_allclose(network(result), network(field), rtol=0.03)


def test_fitted_network():
    spec = make_scattering_spec(
        SHAPE, then=[{"op": "standardize", "per": "feature"}], orientations=4, average="global"
    )
    with pytest.raises(SpecError, match="not fitted"):
        scatgraph.synthesize(spec, FIELD)
    images = [generate_natural_image(SHAPE, seed=seed) for seed in range(6)]
    network = scatgraph.fit(spec, images, target="numpy")
    result = scatgraph.synthesize(network, images[0], iterations=80)
    np.testing.assert_allclose(network(result), network(images[0]), atol=0.1)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.stack([FIELD, FIELD]), "takes one image, but found several"),
        (np.where(FIELD > 20, np.nan, FIELD), "image 0 .*NaN"),
        (FIELD[1:], "takes images of 32x32"),
    ],
)
def test_invalid_target(image, message):
    with pytest.raises(InputError, match=message):
        scatgraph.synthesize(GLOBAL_SPEC, image)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".tif", ".png", ".fits"])
def test_written_image_reads_back(suffix, channels, tmp_path):
    image, path = np.random.default_rng(0).random((channels, 6, 7)), tmp_path / f"a{suffix}"
    write_image(path, image)
    (actual,) = decode_image_file(path, channels)
    tolerance = 1e-5 if suffix == ".png" else 0
    np.testing.assert_allclose(scale_pixels(actual, "float64"), image, 0, tolerance)


def test_command(cli):  # noqa: F811
    Path("spec.json").write_text(json.dumps(GLOBAL_SPEC))
    fits.writeto("field.fits", FIELD)
    command = ["synthesize", "spec.json", "field.fits:0", "--seed", "3", "--iterations", "4", "-o"]
    expected = scatgraph.synthesize(GLOBAL_SPEC, FIELD, 3, iterations=4)
    cli(*command, "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), expected)
    cli(*command, "out.png")
    assert f"black at {expected.min():.6g} and white at {expected.max():.6g}" in cli.messages
    with Image.open("out.png") as image:
        np.testing.assert_allclose(
            np.array(image) / 65535, (expected - expected.min()) / np.ptp(expected), atol=1e-4
        )
    assert "would replace an input" in cli(*command, "field.fits", status=2)
    assert "must end in .npy" in cli(*command, "out.jpg", status=2)
    np.testing.assert_array_equal(fits.getdata("field.fits"), FIELD)


def test_progress_bar_without_a_framework(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    program = f"""import sys, numpy, scatgraph
scatgraph.synthesize({GLOBAL_SPEC}, numpy.eye(32), iterations=3)
print({{"torch", "jax"}} & set(sys.modules))"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "set()\n", result.stderr
    assert "3/3" in result.stderr
