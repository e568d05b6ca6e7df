"""Models, weights, pickles and feature files of a released version open with the same results."""

import csv
import pickle
import runpy
import shutil
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
import zarr

import scatgraph
from tests.cli.test_cli import cli  # noqa: F401
from tests.conftest import ROOT
from tests.stored.probes import PROBES

SAMPLES = ROOT / "tests/stored/v1"
IMAGES = np.load(SAMPLES / "images.npy")
EXPECTED = dict(np.load(SAMPLES / "expected.npz"))
LOADERS = {
    "pickle": lambda path: pickle.loads(path.read_bytes()),
    "joblib": joblib.load,
    "pt": partial(torch.load, weights_only=False),
}


def assert_matches(actual, expected):
    if expected.dtype.kind in "fc":
        assert np.shape(actual) == expected.shape
        assert np.linalg.norm(actual - expected) <= 1e-4 * np.linalg.norm(expected)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_same_results(instance, sample_name):
    results = PROBES[sample_name](instance, IMAGES)
    keys = [key for key in EXPECTED if key.startswith(f"{sample_name}.")]
    assert keys == [f"{sample_name}.{key}" for key in results]
    for key, actual in zip(keys, results.values(), strict=True):
        assert_matches(actual, EXPECTED[key])


@pytest.mark.parametrize("serializer", LOADERS)
@pytest.mark.parametrize("name", PROBES)
def test_pickle(name, serializer):
    assert_same_results(LOADERS[serializer](SAMPLES / "pickles" / f"{name}.{serializer}"), name)


@pytest.mark.parametrize("name", PROBES)
def test_pickle_can_be_stored_again(name):
    instance = LOADERS["pickle"](SAMPLES / "pickles" / f"{name}.pickle")
    assert_same_results(pickle.loads(pickle.dumps(instance)), name)


@pytest.mark.parametrize("suffix", [".onnx", ".py"])
@pytest.mark.parametrize(
    ("stem", "sample_name"), [("model", "compiled_network"), ("classifier", "fitted_network")]
)
def test_model(stem, sample_name, suffix, tmp_path):
    network = scatgraph.load(SAMPLES / f"{stem}{suffix}")
    assert_same_results(network, sample_name)
    # Saving for the other target recompiles from the stored spec and parameters.
    converted = tmp_path / ("converted.py" if suffix == ".onnx" else "converted.onnx")
    network.save(converted)
    assert_same_results(scatgraph.load(converted), sample_name)


@pytest.mark.parametrize(
    ("stem", "sample_name"), [("model", "compiled_network"), ("classifier", "fitted_network")]
)
def test_onnx_graph(stem, sample_name):
    assert_same_results(scatgraph.load(SAMPLES / f"{stem}.onnx", target="onnx"), sample_name)


def test_numpy_module_runs_alone():
    run = runpy.run_path(str(SAMPLES / "model.py"))["run"]
    assert_matches(run(IMAGES[:, None]), EXPECTED["compiled_network.output"])


def test_weight_file():
    assert_same_results(scatgraph.compile(SAMPLES / "weighted.yaml"), "compiled_network")


def test_state_dict():
    module = scatgraph.compile(SAMPLES / "trainable.yaml").torch()
    module.load_state_dict(torch.load(SAMPLES / "state_dict.pt"))
    assert_same_results(module, "torch_module")


def read_csv(path):
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    return {
        "header": header,
        "sources": [row[0] for row in rows],
        "values": np.float32([row[1:] for row in rows]),
    }


def read_zarr(path):
    group = zarr.open_group(path, mode="r")
    attributes = {f"{name}.attrs": dict(array.attrs) for name, array in group.arrays()}
    return {name: array[:] for name, array in group.arrays()} | attributes


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("array.npy", lambda path: {"values": np.load(path)}),
        ("archive.npz", lambda path: dict(np.load(path))),
        ("table.csv", read_csv),
        ("store.zarr", read_zarr),
    ],
)
def test_feature_file_is_skipped_as_input_and_replaced_in_the_same_format(name, read, cli):  # noqa: F811
    shutil.copytree(SAMPLES / "features", ".", dirs_exist_ok=True)
    shutil.copy(SAMPLES / "images.npy", ".")
    listings = {path: path.read_bytes() for path in Path().glob("*.txt")}
    cli("run", str(SAMPLES / "features.yaml"), ".", "-o", name)
    actual, expected = read(Path(name)), read(SAMPLES / "features" / name)
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert_matches(actual[key], np.asarray(value))
    assert {path: path.read_bytes() for path in Path().glob("*.txt")} == listings
