"""The heads for confidence, regression, anomalies and regions, against independent references."""

import pickle
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from scipy import ndimage
from sklearn import covariance, linear_model, pipeline, preprocessing

import scatgraph
from scatgraph.api.network import Network
from scatgraph.errors import InputError, ScatgraphError, SpecError
from scatgraph.learn.examples import Examples
from scatgraph.learn.fitting import create_feature_store, fit_examples
from scatgraph.learn.inference import compute_predictions
from scatgraph.learn.label_mask import LabelMask
from scatgraph.learn.parameters import fit_parameters
from scatgraph.learn.progress import ignore_progress
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.compiler import resolve_options
from scatgraph.runtime.model_definition import ModelDefinition

MAPS = [{"op": "scattering", "scales": 2, "orientations": 4, "min_order": 1}, {"op": "log"}]
DEFECTS = {
    "layers": [
        *MAPS,
        {"name": "distance", "op": "mahalanobis", "per": "position", "centers": 3},
        {"name": "anomaly_score", "op": "pool", "mode": "max"},
        {"name": "anomaly_map", "op": "resize", "size": "input", "from": "distance"},
    ],
    "outputs": ["anomaly_score", "anomaly_map"],
}


def make_vector_spec(*layers):
    """Return a spec whose features are the channels of a 1x1 image."""
    return {"input": {"shape": [1, 1], "channels": 6}, "dtype": "float64", "layers": [*layers]}


def to_images(vectors):
    return vectors[..., None, None]


def generate_clusters(count, seed, classes=range(5)):
    centers = 1.5 * np.random.default_rng(0).standard_normal((40, 6))
    generator = np.random.default_rng(seed)
    labels = np.resize(classes, count)
    return to_images(centers[labels] + generator.standard_normal((count, 6))), labels


def generate_stripes(count, shape, axis, seed):
    noise = np.random.default_rng(seed).standard_normal((count, 1, *shape))
    return (0.5 + 0.2 * ndimage.gaussian_filter1d(noise, 2, axis=2 + axis)).astype("float32")


def fit_with(spec, images, labels=None, **fields):
    definition = ModelDefinition.read(spec)
    examples = replace(Examples.from_images(images, labels, definition.spec.input), **fields)
    return Network(CompiledModel(fit_examples(definition, examples, 1), resolve_options("numpy")))


def test_ridge_matches_scikit_learn_and_keeps_its_target_names(tmp_path):
    generator = np.random.default_rng(0)
    vectors, targets = 3 + generator.random((40, 6)), generator.standard_normal((40, 2))
    spec = make_vector_spec({"op": "ridge", "penalty": 7})
    network = fit_with(spec, to_images(vectors), targets=targets, target_names=("mass", "age"))
    reference = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge(7))
    expected = reference.fit(vectors, targets).predict(vectors)
    network.save(tmp_path / "model.onnx")
    for each in scatgraph.load(tmp_path / "model.onnx"), pickle.loads(pickle.dumps(network)):
        assert each.targets == ["mass", "age"]
        np.testing.assert_allclose(each.predict(to_images(vectors)), expected, atol=1e-9)


def test_ridge_chooses_a_penalty_for_each_target():
    generator = np.random.default_rng(0)
    vectors, unseen = generator.standard_normal((2, 30, 6))
    targets = np.stack([1000 * vectors[:, 0], generator.standard_normal(30)], axis=1)
    network = fit_with(make_vector_spec({"op": "ridge"}), to_images(vectors), targets=targets)
    exact, noise = network.predict(to_images(unseen)).T
    np.testing.assert_allclose(exact, 1000 * unseen[:, 0], atol=0.01)
    assert noise.std() < 0.1


@pytest.mark.parametrize("count", [5, 60])
def test_mahalanobis_matches_the_ledoit_wolf_distance(count):
    generator = np.random.default_rng(0)
    vectors = generator.standard_normal((count + 9, 6)) @ generator.standard_normal((6, 6))
    network = fit_with(make_vector_spec({"op": "mahalanobis"}), to_images(vectors[:count]))
    points = preprocessing.StandardScaler().fit(vectors[:count]).transform(vectors)
    expected = np.sqrt(covariance.LedoitWolf().fit(points[:count]).mahalanobis(points) / 6)
    np.testing.assert_allclose(network(to_images(vectors))[:, 0], expected, rtol=1e-8)


def test_the_threshold_passes_new_good_images_although_training_scores_are_lower():
    good, unseen = np.random.default_rng(0).standard_normal((2, 400, 6, 1, 1))
    network = fit_with(make_vector_spec({"op": "mahalanobis", "shrinkage": 0.01}), good[:15])
    assert np.mean(network(unseen) > network(good[:15]).max()) > 0.2
    assert network.predict(unseen).mean() < 0.05
    assert network.predict(np.full_like(unseen[:2], 5)).all()
    with pytest.raises(InputError, match="at least 2 good images"):
        fit_with(make_vector_spec({"op": "mahalanobis"}), good[:1])


@pytest.mark.parametrize(
    "classifier", [{"op": "affine_pca"}, {"op": "nearest"}, {"op": "linear"}], ids=str
)
def test_probabilities_match_the_accuracy_and_vanish_far_from_the_data(classifier):
    def fit_calibrated(unknown):
        spec = make_vector_spec(classifier, {"op": "calibrate", "unknown": unknown})
        return fit_with(spec, *generate_clusters(300, seed=1))

    images, labels = generate_clusters(2000, seed=2)
    network = fit_calibrated(0)
    confidence = network.predict_proba(images).max(axis=1)
    is_correct = network.predict(images) == labels
    assert 0.6 < is_correct.mean() < 0.97
    for selection in confidence < np.median(confidence), confidence >= np.median(confidence):
        assert confidence[selection].mean() == pytest.approx(is_correct[selection].mean(), abs=0.06)

    network = fit_calibrated(0.1)
    assert 0.8 < network.predict_proba(images).sum(axis=1).mean() < 0.97
    outliers = images[:50] * 300
    assert network.predict_proba(outliers).sum(axis=1).max() < 0.01
    assert set(network.predict(outliers, min_probability=0.5)) == {"unknown"}
    plain = fit_with(make_vector_spec(classifier), *generate_clusters(300, seed=1))
    assert (network.predict(outliers) == plain.predict(outliers)).all()
    with pytest.raises(ScatgraphError, match="calibrate"):
        plain.predict_proba(images)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_calibration_takes_classes_of_one_image(count):
    images, labels = generate_clusters(count, seed=1, classes=range(max(2, count - 1)))
    network = fit_with(make_vector_spec({"op": "nearest"}, {"op": "calibrate"}), images, labels)
    assert (network.predict(images, min_probability=0.5) == labels).all()
    assert network.predict_proba(images).sum(axis=1).max() <= 1


def test_misplaced_heads_are_refused():
    for layers, message in (
        ([*MAPS, {"op": "calibrate"}], "directly follow"),
        ([{"op": "pool"}, {"op": "ridge"}, {"op": "calibrate"}], "directly follow"),
        ([{"op": "pool"}, {"op": "linear", "per": "position"}], "needs maps"),
    ):
        with pytest.raises(SpecError, match=message):
            scatgraph.compile({"layers": layers}, shape=(16, 16))


def test_a_seeded_head_needs_a_fixed_number_of_features():
    with pytest.raises(SpecError, match=r"set `input\.shape`"):
        scatgraph.compile({"layers": [{"op": "linear", "classes": 3}]})


def test_a_defect_is_located_on_every_back_end_and_at_any_size(tmp_path):
    network = fit_with(DEFECTS, generate_stripes(8, (48, 48), 0, seed=0))
    network.save(tmp_path / "model.onnx")
    network.save(tmp_path / "model.py")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for shape in (48, 48), (37, 58):
        images = generate_stripes(2, shape, 0, seed=1)
        images[1, :, 8:16, 30:38] = generate_stripes(1, (8, 8), 1, seed=2)
        expected = network(images)
        row, column = np.unravel_index(expected["anomaly_map"][1].argmax(), shape)
        assert 8 <= row < 16
        assert 30 <= column < 38
        actual = session.run(["anomaly_map"], {"image": images})[0]
        np.testing.assert_allclose(actual, expected["anomaly_map"], rtol=2e-3)
    images = generate_stripes(2, (40, 56), 0, seed=1)
    images[1, :, 8:16, 30:38] = 0.5
    for name in "model.onnx", "model.py":
        assert scatgraph.load(tmp_path / name).predict(images).tolist() == [False, True]


@pytest.mark.parametrize(
    "head", [{"op": "affine_pca"}, {"op": "nearest"}, {"op": "linear", "c": 0.01}], ids=str
)
def test_strokes_thinner_than_the_stride_train_a_segmentation(head, tmp_path):
    def generate_mosaics(count, shape, seed):
        halves = (generate_stripes(count, shape, axis, seed) for axis in (0, 1))
        return np.where(np.arange(shape[1]) < shape[1] // 2, *halves)

    strokes = np.zeros((64, 64), int)
    strokes[:, 11], strokes[:, 52] = 1, 2
    mask = LabelMask("strokes", lambda: strokes, np.arange(3), np.array([-1, 0, 1]))
    layers = [*MAPS, head | {"per": "position"}, {"op": "calibrate"}]
    spec = {"layers": [*layers, {"op": "resize", "size": "input"}]}
    network = fit_with(spec, generate_mosaics(4, (64, 64), 0), [*"abab"], masks=(mask,) * 4)
    images = generate_mosaics(2, (41, 70), seed=1)
    assert np.mean(network.predict(images) == np.repeat([*"ab"], 35)) > 0.9
    network.save(tmp_path / "model.onnx")
    (actual,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": images})
    np.testing.assert_allclose(actual, network.predict_proba(images), atol=5e-3)


def test_several_parameter_sets_run_as_their_separate_networks():
    images = generate_stripes(7, (32, 32), 0, seed=0)
    definition = ModelDefinition.read(DEFECTS)
    examples = Examples.from_images(images, None, definition.spec.input)
    store = create_feature_store(definition, examples, 1, ignore_progress)
    parameter_sets = [fit_parameters(store, np.arange(count)) for count in (2, 5)]
    results = dict(compute_predictions(store, parameter_sets, np.array([5, 6])))
    for parameters, outputs in zip(parameter_sets, results[6], strict=True):
        expected = CompiledModel(replace(definition, parameters=parameters)).compute_outputs(images)
        for name in DEFECTS["outputs"]:
            np.testing.assert_allclose(outputs[name], expected[name][6:], rtol=1e-4)


def test_a_linear_head_starts_from_its_seed_and_keeps_the_order_of_its_classes(tmp_path):
    def compile_head(**fields):
        head = {"op": "linear", "classes": ["wood", "felt"], **fields}
        return scatgraph.compile(make_vector_spec(head), "numpy")

    images, _ = generate_clusters(4, seed=0)
    network = compile_head(seed=1)
    np.testing.assert_array_equal(network(images), compile_head(seed=1)(images))
    assert not np.allclose(network(images), compile_head(seed=2)(images))
    network.save_weights(tmp_path / "head.npz")
    restored = compile_head(weights=str(tmp_path / "head.npz"))
    assert restored.classes == ["wood", "felt"]
    np.testing.assert_array_equal(restored(images), network(images))
    with pytest.raises(SpecError, match="has the classes"):
        compile_head(weights=str(tmp_path / "head.npz"), classes=["wood", "silk"])
