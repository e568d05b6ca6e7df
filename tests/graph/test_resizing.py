"""The layers that resize."""

import numpy as np
import pytest

import scatgraph
from scatgraph.errors import ScatgraphError

STANDARDIZED_MAXIMUM = [{"op": "standardize"}, {"op": "pool", "mode": "max"}]


@pytest.mark.parametrize(
    "layers",
    [
        [{"op": "resize", "size": 27}, *STANDARDIZED_MAXIMUM],
        [{"op": "dilations", "factors": [1.3], "layers": STANDARDIZED_MAXIMUM}],
    ],
    ids=["resize", "dilations"],
)
def test_a_constant_image_stays_exactly_constant(layers):
    network = scatgraph.compile({"layers": layers}, "numpy")
    assert not network(np.full((40, 41), 0.37, "float32")).any()


@pytest.mark.parametrize(
    "layers",
    [
        [{"op": "pool", "size": 3}],
        [{"op": "pool", "size": 3, "stride": 2}],
        [{"op": "resize", "size": [20, 27]}, {"op": "pool", "size": 3}],
    ],
)
def test_resize_to_the_input_restores_a_ramp(layers, tmp_path):
    ramp = np.add.outer(np.arange(40.0), np.arange(54.0))[None, None].astype("float32")
    spec = {"layers": [*layers, {"op": "resize", "size": "input"}]}
    interior = np.s_[..., 10:-10, 10:-10]
    network = scatgraph.compile(spec, "numpy")
    np.testing.assert_allclose(network(ramp)[interior], ramp[interior], atol=1e-4)
    if "stride" in layers[0]:
        with pytest.raises(ScatgraphError, match="fixed size"):
            network.save(tmp_path / "model.onnx")
    else:
        network.save(tmp_path / "model.onnx")
        actual = scatgraph.load(tmp_path / "model.onnx", target="onnx")(ramp)
        np.testing.assert_allclose(actual, network(ramp), atol=1e-4)
