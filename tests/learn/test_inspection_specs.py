"""The bundled specs for defects, regions and measurements, on generated textures."""

import numpy as np
import pytest

import scatgraph
from scatgraph.data.samples import render_texture
from tests.conftest import ROOT


def render_images(kind, count, shape, seed, zoom=1):
    random = np.random.default_rng(seed)
    return np.array([render_texture(kind, shape, 0, random, zoom) for _ in range(count)])


@pytest.fixture(scope="module")
def detector():
    return scatgraph.fit(ROOT / "specs" / "defects.yaml", render_images("weave", 10, (96, 96), 0))


def test_a_defect_is_located_at_a_size_that_the_stride_does_not_divide(detector):
    images = render_images("weave", 9, (65, 90), seed=1)
    images[0, 20:30, 50:60] = 128
    assert detector.predict(images).tolist() == [True, *[False] * 8]
    row, column = np.unravel_index(detector(images[:1])["anomaly_map"].argmax(), (65, 90))
    assert np.hypot(row - 25, column - 55) < 8


def test_blank_frames_and_other_surfaces_are_defective(detector):
    frames = [np.full((96, 96), level, np.uint8) for level in (0, 128, 255)]
    surfaces = [render_images(kind, 1, (96, 96), seed=1)[0] for kind in ("dots", "wood")]
    assert detector.predict([*frames, *surfaces]).all()
