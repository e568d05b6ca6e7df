"""`Network.to_xarray` labels each kind of output."""

import dask.array
import numpy as np
import pandas
import pytest
import xarray

import scatgraph
from scatgraph import InputError
from tests.support import compile_scattering, generate_noise, make_scattering_spec

IMAGES = generate_noise(4, 2, 16, 20)


def compile_network(shape=(16, 20), **fields):
    return compile_scattering(shape, "numpy", channels=2, orientations=4, **fields)


def test_maps_are_selected_by_labels_and_positions(tmp_path):
    network = compile_network()
    features = network(IMAGES)
    array = network.to_xarray(features)
    assert array.dims == ("image", "path", "row", "column")
    assert list(array.row) == [1.5, 5.5, 9.5, 13.5]
    assert list(array.j2.isnull()) == [path["j2"] is None for path in network.paths]
    indices = network.paths.where(channel=1, order=1, angle1=45)
    selected = array.sel(channel=1, order=1, angle1=[45, 50], column=5.5)
    np.testing.assert_array_equal(selected, features[..., 1][:, indices])
    ratio = array.sel(order=1, j1=slice(1, None)) / array.sel(order=1, j1=0)
    assert ratio.sel(channel=0).sizes["path"] == 4
    combined = xarray.concat([array, array - array.mean("image")], "image")
    assert combined.sel(order=0, channel=0).shape == (8, 1, 4, 5)
    with pytest.raises(KeyError, match="no path has the labels"):
        array.sel(order=0, j1=0)
    array.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    assert xarray.load_dataarray(tmp_path / "a.nc", engine="h5netcdf").equals(array)


def test_several_outputs_and_grids():
    then = [{"op": "flatten", "name": "flat"}]
    network = compile_network(scales=3, then=then, outputs=["s.u1", "flat"])
    features = network(IMAGES)
    arrays = network.to_xarray(features)
    assert list(arrays) == list(features)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, features[name])
        assert list(array.order) == [path["order"] for path in network.paths[name]]
    assert arrays["flat"].row.dims == ("path",)
    assert list(arrays["s.u1/stride2"].row[:2]) == [0.5, 2.5]
    with pytest.raises(InputError, match="expected a dict of the outputs"):
        network.to_xarray(features["flat"])
    with pytest.raises(InputError, match="no output is called 'flats'; did you mean 'flat'"):
        network.to_xarray({"flats": features["flat"]})


def test_positions_of_a_free_size_need_the_shape():
    network = compile_network(None)
    features = network(IMAGES[..., :15, :])
    assert "row" not in network.to_xarray(features).coords
    assert list(network.to_xarray(features, shape=(15, 20)).row) == [1, 5, 9, 13]
    with pytest.raises(InputError, match=r"\(N, 50, 8, 5\), not \(4, 50, 4, 5\)"):
        network.to_xarray(features, shape=(32, 20))
    with pytest.raises(InputError, match=r"\(N, 50, h, w\), not \(50, 4, 5\)"):
        network.to_xarray(features[0])


def test_scores_have_class_names():
    spec = make_scattering_spec((16, 20), 2, [{"op": "nearest"}], order=1)
    network = scatgraph.fit(spec, IMAGES, ["b", "a", "c", "a"], target="numpy")
    scores = network.to_xarray(network(IMAGES))
    assert list(scores.class_name[scores.argmax("path")]) == ["b", "a", "c", "a"]


def test_predictions_have_target_names():
    spec = make_scattering_spec((16, 20), 2, [{"op": "ridge"}], order=1)
    targets = pandas.DataFrame({"mass": [1.0, 2, 3, 4], "age": [4.0, 2, 1, 3]})
    network = scatgraph.fit(spec, IMAGES, targets, target="numpy")
    predictions = network(IMAGES)
    np.testing.assert_array_equal(
        network.to_xarray(predictions).sel(target="age"), predictions[:, 1:]
    )


def test_dask_features_stay_lazy():
    network = compile_network(average="global")
    array = network.to_xarray(network(dask.array.from_array(IMAGES, (2, 2, 16, 20))))
    assert array.chunks[0] == (2, 2)
    np.testing.assert_allclose(array, network(IMAGES), rtol=1e-5, atol=1e-6)
