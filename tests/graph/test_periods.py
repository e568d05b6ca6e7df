"""The advice for a periodic image whose sides the strides do not divide."""

import pytest

import scatgraph
from tests.support import (
    compile_scattering,
    compute_errors_by_order,
    compute_reference_features,
    generate_noise,
)

FIELDS = {"scales": 4, "orientations": 2, "boundary": "periodic"}


@pytest.mark.parametrize(
    ("average", "larger_side", "oversampling"), [("global", 104, 1), ("window", 112, 2)]
)
def test_the_advice_names_the_nearest_valid_settings(average, larger_side, oversampling):
    fields = FIELDS | {"average": average}
    advice = f"96x96 or {larger_side}x{larger_side}, or `oversampling: {oversampling}`"
    for insufficient in range(oversampling):
        with pytest.raises(scatgraph.SpecError, match=f"`oversampling: {oversampling}`"):
            compile_scattering((100, 100), oversampling=insufficient, **fields)
    with pytest.raises(scatgraph.SpecError, match=advice):
        compile_scattering((100, 100), **fields)
    for side, change in [(96, {}), (larger_side, {}), (100, {"oversampling": oversampling})]:
        net, image = (
            compile_scattering((side, side), **fields, **change),
            generate_noise(side, side),
        )
        reference = compute_reference_features(net, image, **fields, **change)
        assert max(compute_errors_by_order(net, net(image)[0], reference, image)) < 1e-4


def test_the_advice_for_a_rectangle():
    with pytest.raises(scatgraph.SpecError, match="such as 24x32 or 32x40, or `oversampling: 2`"):
        compile_scattering((30, 36), scales=3, boundary="periodic")
    assert compile_scattering((30, 36), scales=3, boundary="periodic", oversampling=2).shape == (
        30,
        36,
    )
