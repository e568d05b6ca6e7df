"""`evaluate` for each task, against `fit`, the fitted network and scikit-learn's metrics."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from typer.testing import CliRunner

import scatgraph
from scatgraph.cli.main import app
from scatgraph.learn import batches, image_set
from scatgraph.learn.metrics import ScoreHistogram
from tests.learn.test_masks import write_images
from tests.support import generate_gratings, generate_noise

IMAGES, LABELS = generate_gratings(8, 16)
NOISY = IMAGES + 1.5 * generate_noise(*IMAGES.shape, seed=1)
GLOBAL = {"op": "scattering", "scales": 1, "orientations": 4, "average": "global"}
LOCAL = GLOBAL | {"average": "window"}
TO_PIXELS = {"op": "resize", "size": "input"}
CLASSIFICATION = {"layers": [GLOBAL, {"op": "nearest"}, {"op": "calibrate"}]}
REGRESSION = {"layers": [GLOBAL, {"op": "ridge"}]}
ANOMALY = {"layers": [LOCAL, {"op": "mahalanobis", "per": "position"}, TO_PIXELS]}
SEGMENTATION = {"layers": [LOCAL, {"op": "affine_pca", "per": "position", "dimension": 1}]}

CONTRASTS = np.linspace(0.5, 2, len(IMAGES))
TARGETS = np.column_stack([CONTRASTS, LABELS == "fine"])
SCALED = NOISY * CONTRASTS[:, None, None]

GOOD = generate_noise(14, 16, 16, seed=2)
DEFECT = np.pad(np.ones((6, 4), np.uint8), [(2, 8), (9, 3)])
DEFECT_MASKS = np.array([0, 1] * 4, np.uint8)[:, None, None] * DEFECT
PARTS = GOOD[6:] * (1 + 0.6 * DEFECT_MASKS)

REGIONS = np.broadcast_to(np.arange(16) // 6, (4, 16, 16))
MOSAICS = np.choose(REGIONS, [NOISY[name == LABELS][:4] for name in np.unique(LABELS)])


def test_histograms_give_the_exact_auroc():
    scores = generate_noise(4, 5000) ** 3
    labels = (scores + generate_noise(4, 5000, seed=1) > 1).astype(int)
    labels[:, :100], scores[:, :2000] = -1, scores[:, :2000].round()
    histogram = ScoreHistogram()
    assert histogram.compute_auroc() is None
    for image_scores, image_labels in zip(scores, labels, strict=True):
        histogram.add_samples(image_scores, image_labels)
    expected = metrics.roc_auc_score(labels[labels >= 0], scores[labels >= 0])
    assert histogram.compute_auroc() == pytest.approx(expected, abs=1e-5)


def test_calibration_error():
    training, test = (NOISY[:12], LABELS[:12]), (NOISY[12:], LABELS[12:])
    network = scatgraph.fit(CLASSIFICATION, *training)
    confidences, is_correct = network(test[0]).max(axis=1), network.predict(test[0]) == test[1]
    accuracies, means = calibration_curve(is_correct, confidences, n_bins=10, strategy="uniform")
    counts, _ = np.histogram(confidences, np.linspace(0, 1, 11))
    result = scatgraph.evaluate(CLASSIFICATION, *training, test=test)
    expected = np.average(np.abs(accuracies - means), weights=counts[counts > 0])
    assert result.as_dict()["calibration_error"] == pytest.approx(expected, abs=1e-4)
    assert result.accuracy == is_correct.mean()


def test_released_results_keep_their_keys_and_pickles():
    result = scatgraph.evaluate(
        {"layers": [GLOBAL, {"op": "nearest"}]}, IMAGES, LABELS, train_per_class=2
    )
    keys = "accuracy deviation mean_class_accuracy accuracies classes splits confusion"
    assert list(result.as_dict()) == keys.split()
    del vars(result)["calibration_errors"]
    stored = pickle.dumps(result, 0).replace(b"learn.results", b"learn.evaluation")
    assert pickle.loads(stored).as_dict() == result.as_dict()


def test_regression_metrics():
    training, (images, targets) = (SCALED[::2], TARGETS[::2]), (SCALED[1::2], TARGETS[1::2])
    predicted = scatgraph.fit(REGRESSION, *training).predict(images)
    result = scatgraph.evaluate(REGRESSION, *training, test=(images, targets))
    assert result.r2 == pytest.approx(metrics.r2_score(targets, predicted), abs=1e-4)
    for actual, function in [
        (result.target_rmse, metrics.root_mean_squared_error),
        (result.target_mae, metrics.mean_absolute_error),
    ]:
        assert actual == pytest.approx(function(targets, predicted, multioutput="raw_values"), 1e-4)
    with pytest.raises(scatgraph.InputError, match="one value in the 1 test images"):
        scatgraph.evaluate(REGRESSION, *training, train_per_class=11)


def test_anomaly_metrics():
    network = scatgraph.fit(ANOMALY, GOOD[:6])
    maps, is_defective = network(PARTS)[:, 0], DEFECT_MASKS.any(axis=(1, 2))
    result = scatgraph.evaluate(ANOMALY, GOOD[:6], test=(PARTS, is_defective), masks=DEFECT_MASKS)
    assert result.image_auroc == metrics.roc_auc_score(is_defective, maps.max(axis=(1, 2)))
    expected = metrics.roc_auc_score(DEFECT_MASKS.ravel(), maps.ravel())
    assert result.pixel_auroc == pytest.approx(expected, abs=1e-4)
    assert result.threshold == pytest.approx(network.definition.parameters.threshold, 1e-4)
    assert result.true_positive_rate == network.predict(PARTS)[is_defective].mean()
    assert result.false_positive_rate == network.predict(PARTS)[~is_defective].mean()
    with pytest.raises(scatgraph.InputError, match="all good, but an AUROC needs both"):
        scatgraph.evaluate(ANOMALY, GOOD, train_per_class=3)


@pytest.mark.parametrize("then", [[], [TO_PIXELS]])
def test_segmentation_metrics(then):
    spec = {"layers": [*SEGMENTATION["layers"], *then]}
    predicted = scatgraph.fit(spec, IMAGES, LABELS)(MOSAICS).argmax(axis=1)
    factor = 16 // predicted.shape[1]
    predicted = predicted.repeat(factor, axis=1).repeat(factor, axis=2)
    masks = np.where(np.arange(16)[:, None] < 3, 255, REGIONS)
    result = scatgraph.evaluate(spec, IMAGES, LABELS, test=(MOSAICS, masks))
    pair = masks[masks < 255], predicted[masks < 255]
    assert result.confusion.tolist() == metrics.confusion_matrix(*pair).tolist()
    assert result.pixel_accuracy == metrics.accuracy_score(*pair)
    assert result.mean_iou == pytest.approx(metrics.jaccard_score(*pair, average="macro"))


@pytest.mark.parametrize(
    ("spec", "data", "test", "key"),
    [
        (CLASSIFICATION, (NOISY, LABELS), None, "calibration_error"),
        (REGRESSION, (SCALED, TARGETS), None, "r2"),
        (ANOMALY, (GOOD[:6], None), (PARTS, DEFECT_MASKS), "pixel_auroc"),
        (SEGMENTATION, (IMAGES, LABELS), (MOSAICS, REGIONS), "pixel_accuracy"),
    ],
)
def test_a_learning_curve_takes_one_pass(spec, data, test, key, monkeypatch):
    computed, compute_outputs = [], batches._compute_outputs

    def record_images(models, images):
        computed.extend(record.digest for record in images.records)
        return compute_outputs(models, images)

    monkeypatch.setattr(batches, "_compute_outputs", record_images)
    curve = scatgraph.evaluate(spec, *data, test=test, train_per_class=(3, 5), splits=2)
    assert len(computed) == len(set(computed)) > 0
    separate = scatgraph.evaluate(spec, *data, test=test, train_per_class=5, splits=2)
    assert curve[1].as_dict()[key] == pytest.approx(separate.as_dict()[key], abs=1e-4)
    assert curve[0].as_dict()[key] != curve[1].as_dict()[key]


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(spec, command):
        (tmp_path / "spec.json").write_text(json.dumps(spec))
        name, *arguments = command.split()
        return CliRunner().invoke(app, [name, "spec.json", *arguments], catch_exceptions=False)

    return run


def name_files(pattern, arrays):
    return {pattern.format(index): array for index, array in enumerate(arrays)}


def test_memory_does_not_grow_with_the_test_images(tmp_path, monkeypatch):
    monkeypatch.setattr(image_set, "CACHE_BYTES", 0)
    images, mask = generate_noise(42, 128, 128), np.kron(DEFECT, np.ones((8, 8), np.uint8))
    files = name_files("train/good/{}.tif", images[:1]) | {"test/good/0.tif": images[1]}
    peaks = []
    for count in (1, 1, 40):  # the first run imports and compiles
        files |= name_files("test/cut/{}.tif", images[2 : 2 + count])
        write_images(tmp_path, files | name_files("ground_truth/cut/{}.png", [mask] * count))
        tracemalloc.start()
        try:
            assert 0.4 < scatgraph.evaluate(ANOMALY, tmp_path).pixel_auroc < 0.6
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < images.nbytes / 2


def test_commands_on_anomalies(run_command, tmp_path):
    files = name_files("train/good/{}.tif", GOOD[:6]) | name_files("test/good/{}.tif", PARTS[::2])
    files |= name_files("test/rough/{}.tif", PARTS[1::2].astype(np.float32))
    write_images(tmp_path, files | name_files("ground_truth/rough/{}_mask.png", [255 * DEFECT] * 4))
    expected = scatgraph.evaluate(ANOMALY, GOOD[:6], test=(PARTS, DEFECT_MASKS))
    output = run_command(ANOMALY, "evaluate train --test test --masks ground_truth --json").stdout
    assert json.loads(output)["pixel_auroc"] == pytest.approx(expected.pixel_auroc, abs=1e-4)
    assert f"image AUROC {expected.image_auroc:.4f}\n" in run_command(ANOMALY, "evaluate .").stdout
    message = run_command(ANOMALY, "fit . -o model.onnx").stderr
    assert f"threshold {expected.threshold:.4g}, from 6 good images" in message


def test_commands_on_targets_and_masks(run_command, tmp_path):
    write_images(tmp_path, name_files("{}.tif", SCALED))
    rows = [
        f"{index}.tif;{value}".replace(".", ",").replace(",tif", ".tif")
        for index, value in enumerate(CONTRASTS)
    ]
    (tmp_path / "data.csv").write_text("\n".join(["file;contrast", *rows]))
    expected = scatgraph.evaluate(REGRESSION, SCALED, CONTRASTS, train_per_class=[6, 12])
    command = "evaluate data.csv --train-per-class 6,12"
    curve = json.loads(run_command(REGRESSION, f"{command} --json").stdout)
    assert [(x["train_per_class"], x["r2"]) for x in curve] == [
        (6, expected[0].r2),
        (12, expected[1].r2),
    ]
    assert run_command(REGRESSION, command).stdout.split()[-2:] == ["12", f"{expected[1].r2:.4f}"]
    assert "\ncontrast  " in run_command(REGRESSION, command.removesuffix(",12")).stdout
    with pytest.raises(scatgraph.ScatgraphError, match="a list like 5,10,20"):
        run_command(REGRESSION, f"{command}x")

    strokes = np.where(np.arange(16)[:, None] % 8 == 3, REGIONS + 1, 0).astype(np.uint8)
    write_images(
        tmp_path, name_files("images/{}.tif", MOSAICS) | name_files("masks/{}.png", strokes)
    )
    options = "images --masks masks --unlabelled 0"
    assert (
        "the classes 1, 2, 3, from 4"
        in run_command(SEGMENTATION, f"fit {options} -o m.onnx").stderr
    )
    expected = scatgraph.evaluate(
        SEGMENTATION, MOSAICS, masks=strokes, unlabelled=0, train_per_class=3
    )
    assert expected.confusion.sum() == 2 * 16
    output = run_command(SEGMENTATION, f"evaluate {options} --train-per-class 3").stdout
    assert output.startswith(f"pixel accuracy {expected.pixel_accuracy:.2%}\n")
