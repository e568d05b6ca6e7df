import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_classifiers_train,
    check_decision_proba_consistency,
    parametrize_with_checks,
)

import scatgraph
from scatgraph.data.samples import textures
from scatgraph.sklearn import ScatteringClassifier, ScatteringRegressor, ScatteringTransformer
from tests.support import compile_scattering, generate_gratings

IMAGES, LABELS = generate_gratings(6)
# The checks pass tables of any width, so each row is read as a flat image and resized.
TABLES = {"input": {"shape": [2, 8], "fit": "resize"}, "dtype": "float64"}
SCATTERING = {"op": "scattering", "scales": 1, "orientations": 2}
CALIBRATED = [{"op": "linear"}, {"op": "calibrate"}]


@parametrize_with_checks(
    [
        ScatteringTransformer(TABLES | {"layers": [SCATTERING]}, shape=(1, -1)),
        ScatteringClassifier(TABLES | {"layers": [SCATTERING, {"op": "linear"}]}, shape=(1, -1)),
        # The checks' target is one column of the table, which subsampling would discard.
        ScatteringRegressor(
            TABLES | {"oversampling": "full", "layers": [SCATTERING, {"op": "ridge"}]},
            shape=(1, -1),
        ),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_images_and_flat_rows_give_named_features():
    transformer = ScatteringTransformer().set_output(transform="pandas")
    table, maps = (
        transformer.fit_transform(IMAGES.reshape(18, -1)),
        compile_scattering((24, 24))(IMAGES),
    )
    column = "channel=0 layer=scattering.u1 order=1 j1=0 theta1=3 row=2 column=5"
    np.testing.assert_array_equal(table[column], maps[:, 4, 2, 5])
    np.testing.assert_array_equal(ScatteringTransformer().fit_transform(IMAGES), table)


@pytest.mark.parametrize("copy", [clone, lambda fitted: pickle.loads(pickle.dumps(fitted))])
def test_set_params_equals_a_fresh_object(copy):
    changed = copy(ScatteringTransformer().fit(IMAGES)).set_params(scales=3, orientations=4)
    expected = compile_scattering((24, 24), scales=3, orientations=4)(IMAGES).reshape(18, -1)
    np.testing.assert_array_equal(changed.fit_transform(IMAGES), expected)


def test_grid_search():
    pipeline = make_pipeline(ScatteringTransformer(), RidgeClassifier())
    search = GridSearchCV(pipeline, {"scatteringtransformer__order": [0, 1]}, cv=2).fit(
        IMAGES, LABELS
    )
    assert search.best_params_ == {"scatteringtransformer__order": 1}
    assert (
        ScatteringClassifier(scales=3).fit(IMAGES, LABELS).score(*generate_gratings(4, seed=1)) == 1
    )


def test_colour_other_sizes_and_several_branches():
    assert ScatteringTransformer().fit_transform(np.ones((2, 3, 8, 8))).shape == (2, 243 * 4)
    branch = {"op": "scattering", "scales": 2, "average": "global", "from": "input"}
    layers = [branch | {"name": "a"}, branch | {"name": "b"}, {"op": "concat", "from": ["a", "b"]}]
    fitted = ScatteringTransformer({"layers": layers}, scales=1).fit(IMAGES)
    assert fitted.transform(IMAGES[:, :12]).shape == (18, 2 * 9)
    with pytest.raises(scatgraph.SpecError, match="did you mean 'joint'"):
        ScatteringTransformer(kind="jiont").fit(IMAGES)


@pytest.mark.parametrize("check", [check_classifiers_train, check_decision_proba_consistency])
def test_estimator_checks_of_probabilities(check):
    spec = TABLES | {"layers": [SCATTERING, *CALIBRATED]}
    check("ScatteringClassifier", ScatteringClassifier(spec, shape=(1, -1)))


def test_probabilities_exist_only_with_calibrate_and_sum_to_one():
    classifier = ScatteringClassifier()
    assert not hasattr(classifier, "predict_proba")
    layers = [SCATTERING | {"average": "global"}, {"op": "nearest"}, {"op": "calibrate"}]
    assert hasattr(classifier.set_params(spec={"layers": layers}), "predict_proba")
    images = np.concatenate([generate_gratings(1, seed=1)[0], np.zeros_like(IMAGES[:1])])
    probabilities = classifier.fit(IMAGES, LABELS).predict_proba(images)
    known = classifier.network_.predict_proba(images)
    assert known[-1].sum() < 0.5 < known[:-1].sum(axis=1).min()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-12)
    np.testing.assert_allclose(probabilities * known.sum(axis=1, keepdims=True), known, rtol=1e-6)


def test_the_regressor_measures_images_of_several_sizes():
    images = textures(1, side=40)[0] / 255
    gains = np.random.default_rng(0).uniform(0.2, 1, 30)
    scaled = [gain * images[2, index % 2 :] for index, gain in enumerate(gains)]
    targets = pd.DataFrame({"log_gain": np.log(gains), "attenuation": -2 * np.log(gains)})
    regressor = ScatteringRegressor().fit(scaled[:20], targets[:20])
    assert regressor.network_.targets == ["log_gain", "attenuation"]
    np.testing.assert_allclose(regressor.predict(scaled[20:]), targets[20:], atol=0.02)


@pytest.mark.parametrize(
    ("estimator", "head"),
    [
        (ScatteringClassifier, {"op": "ridge"}),
        (ScatteringClassifier, {"op": "linear", "per": "position"}),
        (ScatteringRegressor, {"op": "linear"}),
        (ScatteringRegressor, {"op": "ridge", "per": "position"}),
    ],
)
def test_a_spec_of_another_task_is_rejected(estimator, head):
    with pytest.raises(scatgraph.SpecError, match="end the spec with"):
        estimator({"layers": [SCATTERING, head]}).fit(IMAGES, np.arange(18) % 3)
