"""A `linear` head with `classes` trains in PyTorch, and its classes survive saving."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import scatgraph
from tests.support import compute_relative_error, generate_gratings, make_scattering_spec

CLASSES = ["fine", "across", "coarse"]  # not sorted, so that a reordering changes the predictions
TEST_IMAGES, TEST_LABELS = generate_gratings(4, seed=1)
BANK = {"shape": (24, 24), "scales": 2, "orientations": 4, "order": 1, "average": "global"}


def make_spec(**head_fields):
    head = {"op": "linear", "name": "head", "classes": CLASSES} | head_fields
    return make_scattering_spec(then=[head], **BANK)


def train_module(module, inputs, labels):
    targets = torch.tensor([CLASSES.index(label) for label in labels])
    optimizer = torch.optim.SGD(module.parameters(), lr=5)
    for _ in range(40):
        optimizer.zero_grad()
        functional.cross_entropy(module(torch.tensor(inputs)), targets).backward()
        optimizer.step()


@pytest.fixture(scope="module")
def trained_module():
    module = scatgraph.compile(make_spec()).torch()
    train_module(module, *generate_gratings(3))
    return module


def test_training_matches_a_pytorch_linear_layer(trained_module):
    initial, trained = scatgraph.compile(make_spec()), trained_module.network()
    compute_features = scatgraph.compile(make_scattering_spec(**BANK))
    reference = torch.nn.Linear(len(compute_features.paths), len(CLASSES))
    reference.load_state_dict(
        {key: torch.tensor(initial.weights[f"head/{key}"]) for key in ("weight", "bias")}
    )
    images, labels = generate_gratings(3)
    train_module(reference, compute_features(images), labels)
    for key, expected in reference.state_dict().items():
        assert compute_relative_error(trained.weights[f"head/{key}"], expected) < 1e-4
    assert list(initial.predict(TEST_IMAGES)) != list(TEST_LABELS)
    assert list(trained.predict(TEST_IMAGES)) == list(TEST_LABELS)


@pytest.mark.parametrize("storage", ["model.onnx", "model.py", "weights.npz", "state_dict.pt"])
def test_trained_weights_reload_with_their_classes(trained_module, storage, tmp_path):
    trained, path = trained_module.network(), tmp_path / storage
    match storage:
        case "weights.npz":
            trained.save_weights(path)
            reloaded = scatgraph.compile(make_spec(weights=str(path)))
        case "state_dict.pt":
            torch.save(trained_module.state_dict(), path)
            module = scatgraph.compile(make_spec(seed=1)).torch()
            module.load_state_dict(torch.load(path))
            reloaded = module.network()
        case _:
            trained.save(path)
            reloaded = scatgraph.load(path)
    assert list(reloaded.classes) == CLASSES
    assert compute_relative_error(reloaded(TEST_IMAGES), trained(TEST_IMAGES)) < 1e-5
    assert list(reloaded.predict(TEST_IMAGES)) == list(TEST_LABELS)


def test_a_weight_file_supplies_the_classes_that_a_spec_omits(trained_module, tmp_path):
    trained_module.network().save_weights(path := tmp_path / "weights.npz")
    reloaded = scatgraph.compile(make_spec(weights=str(path), classes=None))
    assert list(reloaded.classes) == sorted(CLASSES)
    np.testing.assert_array_equal(reloaded.predict(TEST_IMAGES), TEST_LABELS)
