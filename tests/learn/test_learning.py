"""Fitting, predicting and evaluating, from Python."""

import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import scatgraph
from scatgraph.learn.examples import Examples
from scatgraph.learn.features import FeatureStore
from scatgraph.learn.splits import draw_splits
from scatgraph.learn.subspaces import select_dimension
from scatgraph.learn.training_set import Features, TrainingSet, assign_interleaved_folds
from scatgraph.spec import AffinePca, Input
from tests.conftest import BUNDLED_CLASSIFIERS, ROOT
from tests.support import TARGETS, compute_relative_error, generate_gratings, generate_noise

SCATTERING = {"op": "scattering", "name": "s", "scales": 2, "orientations": 4, "average": "global"}
IMAGES, LABELS = generate_gratings(6)
TEST, TEST_LABELS = generate_gratings(4, seed=1)
CLASSES = sorted(set(LABELS))
CLASSIFIERS = ["affine_pca", "nearest", "linear"]


def make_spec(*layers, **fields):
    return {"layers": layers, **fields}


def compute_features(images, front_layer=SCATTERING):
    return scatgraph.compile(make_spec(front_layer))(images).astype(float)


def compute_subspace_distances(train, labels, test, dimension):
    spaces = [PCA(dimension).fit(train[labels == name]) for name in CLASSES]
    return np.array(
        [np.linalg.norm(test - s.inverse_transform(s.transform(test)), axis=1) for s in spaces]
    ).T


@pytest.mark.parametrize("target", TARGETS)
def test_affine_pca(target):
    network = scatgraph.fit(
        make_spec(SCATTERING, {"op": "affine_pca", "dimension": 3}), IMAGES, LABELS, target=target
    )
    assert (
        compute_relative_error(
            network(TEST),
            -compute_subspace_distances(
                compute_features(IMAGES), LABELS, compute_features(TEST), 3
            ),
        )
        < 1e-4
    )


@pytest.mark.parametrize("target", TARGETS)
def test_softened_and_whitened_affine_pca_is_a_mahalanobis_distance(target):
    layer = {"op": "affine_pca", "dimension": "all", "soften": 0.5, "whiten": 2}
    network = scatgraph.fit(make_spec(SCATTERING, layer), IMAGES, LABELS, target=target)
    train, test, identity = compute_features(IMAGES), compute_features(TEST), np.eye(25)
    covariances = np.array([np.cov(train[name == LABELS].T, bias=True) for name in CLASSES])
    pooled = covariances.mean(axis=0)
    metric = identity + 2 * pooled / (np.trace(pooled) / 25)
    floor = 0.5 * np.trace(np.linalg.solve(metric, pooled)) / 25
    for name, covariance, scores in zip(CLASSES, covariances, network(TEST).T, strict=True):
        mean, inverse = (
            train[name == LABELS].mean(axis=0),
            np.linalg.inv(metric + covariance / floor),
        )
        assert (
            compute_relative_error(-scores, cdist(test, [mean], "mahalanobis", VI=inverse)[:, 0])
            < 1e-4
        )


@pytest.mark.parametrize("target", TARGETS)
def test_nearest(target):
    network = scatgraph.fit(
        make_spec(SCATTERING, {"op": "nearest"}), IMAGES[1:], LABELS[1:], target=target
    )
    distances = cdist(compute_features(TEST), compute_features(IMAGES[1:]))
    assert (
        compute_relative_error(
            network(TEST).T, [-distances[:, LABELS[1:] == c].min(axis=1) for c in CLASSES]
        )
        < 1e-4
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("order", [1, 2])
def test_linear_is_an_svm_on_standardised_features(classes, order):
    is_selected, front_layer = np.isin(LABELS, CLASSES[:classes]), SCATTERING | {"order": order}
    network = scatgraph.fit(
        make_spec(front_layer, {"op": "linear"}), IMAGES[is_selected], LABELS[is_selected]
    )
    svm = SVC(kernel="linear") if order == 2 else LinearSVC(dual=False)
    for name, scores in zip(network.classes, network(TEST).T, strict=True):
        fitted = make_pipeline(StandardScaler(), svm).fit(
            compute_features(IMAGES[is_selected], front_layer), LABELS[is_selected] == name
        )
        assert (
            compute_relative_error(
                scores, fitted.decision_function(compute_features(TEST, front_layer))
            )
            < 5e-3
        )


def test_linear_takes_weights_and_sorts_their_classes(tmp_path):
    weight, bias = generate_noise(2, 25), generate_noise(2)
    np.savez(tmp_path / "w.npz", weight=weight, bias=bias, classes=["b", "a"])
    network = scatgraph.compile(
        make_spec(SCATTERING, {"op": "linear", "weights": str(tmp_path / "w.npz")})
    )
    assert network.classes == ["a", "b"]
    assert (
        compute_relative_error(network(TEST), (compute_features(TEST) @ weight.T + bias)[:, ::-1])
        < 1e-5
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("flatten", [[], [{"op": "flatten"}]])
def test_fitted_standardising_and_path_norms(flatten, target):
    front_layer, images = (
        SCATTERING | {"average": "window"},
        np.stack([IMAGES, 5 * IMAGES[::-1]], axis=1),
    )
    fields = {"input": {"channels": 2}}
    unnormalized = scatgraph.compile(make_spec(front_layer, *flatten, **fields))(images).astype(
        float
    )
    norms = np.linalg.norm(unnormalized.reshape(*unnormalized.shape[:2], -1), axis=2).max(axis=0)
    for layer, expected in [
        (
            {"op": "standardize", "per": "feature"},
            (unnormalized - unnormalized.mean(axis=0)) / unnormalized.std(axis=0),
        ),
        ({"op": "normalize", "by": "path_norm"}, (unnormalized.T / norms[:, None]).T),
    ]:
        network = scatgraph.fit(
            make_spec(front_layer, *flatten, layer, **fields), images, LABELS, target=target
        )
        assert compute_relative_error(network(images), expected) < 1e-4


@pytest.mark.parametrize("after", [[], [{"op": "normalize", "by": "sqrt"}]])
@pytest.mark.parametrize("mode", ["separate", "average"])
def test_dilated_copies_are_separate_training_examples(mode, after):
    def make_layers(factors):
        return [
            {"op": "dilations", "factors": factors, "fit": mode, "layers": [SCATTERING]},
            *after,
        ]

    def compute_copy_features(factors, images):
        return scatgraph.compile(make_spec(*make_layers(factors)))(images).astype(float)

    network = scatgraph.fit(
        make_spec(*make_layers([1, 2]), {"op": "affine_pca", "dimension": 4}), IMAGES, LABELS
    )
    copies = [[1], [2]] if mode == "separate" else [[1, 2]]
    train, labels = (
        np.vstack([compute_copy_features(f, IMAGES) for f in copies]),
        np.tile(LABELS, len(copies)),
    )
    assert (
        compute_relative_error(
            network(TEST),
            -compute_subspace_distances(train, labels, compute_copy_features([1, 2], TEST), 4),
        )
        < 1e-3
    )


def test_cross_validation_finds_the_dimension_and_keeps_copies_together():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(3), 40)
    bases = 5 * random.standard_normal((3, 4, 30))
    points = np.einsum("nd,ndf->nf", random.standard_normal((120, 4)), bases[labels])
    points += 4 * random.standard_normal(points.shape)
    # If an image's copies were in different folds, the largest dimension would match them exactly.
    features = Features(np.array([points, points]), points)
    data = TrainingSet(features, labels, None, assign_interleaved_folds(labels))
    assert 3 <= select_dimension(AffinePca(), data) <= 10


@pytest.mark.parametrize("op", CLASSIFIERS)
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_classifiers_ignore_the_unit(op, unit):
    network = scatgraph.fit(make_spec(SCATTERING, {"op": op}), unit * IMAGES.astype(float), LABELS)
    assert list(network.predict(unit * TEST.astype(float))) == list(TEST_LABELS)


@pytest.mark.parametrize("op", CLASSIFIERS)
def test_one_file_holds_the_whole_pipeline(op, tmp_path):
    tail = [{"op": "standardize", "per": "feature"}, {"op": "relu"}, {"op": op}]
    mixed = [*IMAGES[:-2], *IMAGES[-2:, :20]]
    network = scatgraph.fit(make_spec(SCATTERING, {"op": "log"}, *tail), mixed, LABELS)
    for name in ("model.onnx", "model.py"):
        network.save(tmp_path / name)
        loaded = pickle.loads(pickle.dumps(scatgraph.load(tmp_path / name)))
        assert loaded.classes == CLASSES
        for images in (TEST, TEST[:, 3:, :17]):
            assert compute_relative_error(loaded(images), network(images)) < 1e-3
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["scatgraph.classes"])
    (scores,) = session.run(["scores"], {"image": TEST[:, None]})
    assert [classes[best] for best in scores.argmax(axis=1)] == list(network.predict(TEST))
    assert network(TEST[:0]).shape == (0, 3)


@pytest.mark.parametrize("name", BUNDLED_CLASSIFIERS)
def test_bundled_classifiers_fit(name):
    path = ROOT / "specs" / f"{name}.yaml"
    side, channels = {"mnist": (28, 1), "objects": (128, 3)}.get(name, (96, 1))
    images, labels = generate_gratings(3, side)
    images = np.repeat(images[:, None], channels, axis=1)
    assert list(scatgraph.fit(path, images, labels).predict(images)) == list(labels)
    with pytest.raises(scatgraph.SpecError, match=rf"{name}.yaml:\d+.*not fitted.*scatgraph fit"):
        scatgraph.compile(path)


@pytest.mark.parametrize(
    "middle",
    [
        [],
        [{"op": "normalize", "by": "path_norm"}, {"op": "flatten"}],
        [{"op": "standardize", "per": "feature"}, {"op": "relu"}],
        [{"op": "standardize", "per": "feature"}],
    ],
)
@pytest.mark.parametrize("op", CLASSIFIERS)
def test_evaluate_gives_what_fit_and_predict_give(op, middle):
    classifier_spec, noisy_images = (
        make_spec(SCATTERING | {"average": "window"}, *middle, {"op": op}),
        TEST + 1.5 * generate_noise(*TEST.shape),
    )
    predicted = scatgraph.fit(classifier_spec, IMAGES, LABELS).predict(noisy_images)
    result = scatgraph.evaluate(classifier_spec, IMAGES, LABELS, test=(noisy_images, TEST_LABELS))
    counts = [[np.sum((a == TEST_LABELS) & (predicted == b)) for b in CLASSES] for a in CLASSES]
    assert result.confusion.tolist() == counts
    assert result.accuracy == np.mean(predicted == TEST_LABELS)


@pytest.mark.parametrize("average", ["window", "global"])
def test_layers_on_cached_features_match_the_whole_network(average):
    standardize = {"op": "standardize", "per": "feature"}
    normalize = {"op": "normalize", "by": "path_norm"}
    layers = [
        SCATTERING | {"average": average},
        standardize,
        normalize,
        {"op": "flatten"},
        normalize,
    ]
    images, fields = np.stack([IMAGES, 5 * IMAGES[::-1]], axis=1), {"input": {"channels": 2}}
    expected = scatgraph.fit(make_spec(*layers, **fields), images)(images)
    classifier = scatgraph.fit(make_spec(*layers, {"op": "nearest"}, **fields), images, LABELS)
    arrays = classifier.definition.parameters.arrays
    stored = arrays["nearest/examples"] * arrays["nearest/unit"] + arrays["nearest/centre"]
    assert compute_relative_error(stored, expected) < 1e-4


def test_each_split_uses_its_own_fitted_parameters():
    classifier_spec = make_spec(
        SCATTERING, {"op": "standardize", "per": "feature"}, {"op": "nearest"}
    )
    images, labels = generate_noise(24, 12, 12), np.arange(24) % 2
    result = scatgraph.evaluate(
        classifier_spec, images, labels, train_per_class=3, splits=3, threads=1
    )
    examples = Examples.from_images(images, labels, Input())
    _, splits = draw_splits("classification", examples, None, [3], 3, seed=0)
    for (training, test), confusion in zip(splits, result.confusions, strict=True):
        network = scatgraph.fit(classifier_spec, images[training], labels[training], target="numpy")
        assert (confusion == confusion_matrix(labels[test], network.predict(images[test]))).all()


def test_random_splits_compute_features_once_and_never_test_on_training_images(monkeypatch):
    computed, original = [], FeatureStore._compute_features
    monkeypatch.setattr(
        FeatureStore, "_compute_features", lambda *a: computed.append(1) or original(*a)
    )
    classifier_spec = make_spec(
        SCATTERING, {"op": "standardize", "per": "feature"}, {"op": "nearest"}
    )
    random = generate_noise(60, 16, 16), np.arange(60) % 2
    result = scatgraph.evaluate(classifier_spec, *random, train_per_class=20, splits=8, seed=3)
    assert len(computed) == 1
    assert result.confusions.sum(axis=2).tolist() == [[10, 10]] * 8
    assert 0.25 < result.accuracy < 0.7
    assert result.deviation > 0
    assert (
        scatgraph.evaluate(
            classifier_spec, *random, train_per_class=20, splits=8, seed=3
        ).accuracies
        == result.accuracies
    )


def test_many_rare_sizes_are_computed_in_other_processes():
    images = [image[: 12 + index % 12] for index, image in enumerate(IMAGES)]
    network = scatgraph.fit(make_spec(SCATTERING, {"op": "nearest"}), images, LABELS, threads=2)
    assert (
        compute_relative_error(
            network.definition.parameters.arrays["nearest/centre"],
            compute_features(images).mean(axis=0),
        )
        < 1e-4
    )


def test_test_classes_match_by_name():
    classifier_spec, last = make_spec(SCATTERING, {"op": "nearest"}), CLASSES[-1] == TEST_LABELS
    assert (
        scatgraph.evaluate(
            classifier_spec, IMAGES, LABELS, test=(TEST[last], TEST_LABELS[last])
        ).accuracy
        == 1
    )
    with pytest.raises(scatgraph.InputError, match="test class 'new'"):
        scatgraph.evaluate(classifier_spec, IMAGES, LABELS, test=(TEST[:1], ["new"]))


@pytest.mark.parametrize(
    ("front_layer", "images", "labels", "message"),
    [
        (SCATTERING, IMAGES, ["same"] * 18, "one class, 'same'"),
        (SCATTERING, IMAGES, [*LABELS[1:], "lonely"], "'lonely' has one image"),
        (SCATTERING, IMAGES, LABELS[1:], "18 images need as many labels"),
        (SCATTERING, [*IMAGES[1:], IMAGES[0, :3]], LABELS, "image 17 is 3x24"),
        (
            SCATTERING | {"average": "window"},
            [*IMAGES[1:], IMAGES[0, :9]],
            LABELS,
            "image 17.*input.fit",
        ),
    ],
)
def test_bad_training_sets(front_layer, images, labels, message):
    with pytest.raises(scatgraph.InputError, match=message):
        scatgraph.fit(make_spec(front_layer, {"op": "affine_pca"}), images, labels)
