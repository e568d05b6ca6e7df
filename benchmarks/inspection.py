"""The figures of docs/results.md.

python -m benchmarks.inspection confidence KTH_TIPS_DIRECTORY
python -m benchmarks.inspection generated GOOD_IMAGE_DIRECTORY    validation on generated defects
python -m benchmarks.inspection regions OUTEX_10_DIRECTORY
python -m benchmarks.inspection regression KTH_TIPS_DIRECTORY
"""

import argparse
import re
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

import scatgraph
from benchmarks import generated_defects
from benchmarks.mosaics import generate_mosaic
from benchmarks.timing import print_header, print_row
from scatgraph.learn.metrics import compute_calibration_error

SPECS = Path(__file__).parent.parent / "specs"
KNOWN_CLASS_COUNT, TRAIN_PER_CLASS = 7, 10
REGION_COUNT, MOSAICS_PER_DRAW = 5, 10
DEFECTS_PER_KIND = 24


def list_images(directory):
    """Return the paths of the images in the class directories, and their class names."""
    paths = np.array(sorted(directory.glob("*/*.png")))
    return paths, np.array([path.parent.name for path in paths])


def read_grey_images(paths):
    return np.array([np.asarray(Image.open(path).convert("L")) for path in paths], "float32") / 255


def format_mean(values):
    return f"{np.mean(values):.3f} ± {np.std(values):.3f}"


def measure_confidence(directory, draw_count, rng):
    paths, labels = list_images(directory)
    print_header("Draw", "Accuracy", "Error, known", "Error, all", "Unknown AUROC")
    rows = []
    for draw in range(draw_count):
        classes = rng.choice(np.unique(labels), KNOWN_CLASS_COUNT, replace=False)
        members = [rng.permutation(np.flatnonzero(labels == each)) for each in classes]
        training = np.concatenate([indices[:TRAIN_PER_CLASS] for indices in members])
        test = np.setdiff1d(range(len(paths)), training)
        model = scatgraph.fit(SPECS / "textures.yaml", list(paths[training]), labels[training])
        probabilities = model.predict_proba(list(paths[test]))
        confidences, is_known = probabilities.max(axis=1), np.isin(labels[test], classes)
        is_correct = np.take(model.classes, probabilities.argmax(axis=1)) == labels[test]
        rows.append(
            [
                is_correct[is_known].mean(),
                compute_calibration_error(confidences[is_known], is_correct[is_known]),
                compute_calibration_error(confidences, is_correct),
                roc_auc_score(is_known, probabilities.sum(axis=1)),
            ]
        )
        print_row(draw, *(f"{value:.3f}" for value in rows[-1]))
    print_row("Mean", *map(format_mean, np.transpose(rows)))


def measure_generated_defects(directory, rng):
    """Fit on the first half of the good images, and add defects to the second half."""
    training, held_out = np.array_split(read_grey_images(sorted(directory.glob("*.png"))), 2)
    model = scatgraph.fit(SPECS / "defects.yaml", training)

    def compute_scores(kind):
        samples = rng.choice(held_out, DEFECTS_PER_KIND)
        images = [generated_defects.vary_imaging(image, rng) for image in samples]
        if kind:
            images = [generated_defects.add_defect(image, kind, rng) for image in images]
        return model(np.clip(images, 0, 1))["anomaly_score"].ravel()

    good_scores, is_defective = compute_scores(None), np.repeat([False, True], DEFECTS_PER_KIND)
    print_header("Defect", "Image AUROC")
    for kind in generated_defects.KINDS:
        auroc = roc_auc_score(is_defective, [*good_scores, *compute_scores(kind)])
        print_row(kind, f"{auroc:.3f}")


def standardize_images(images):
    """Give each image one mean and contrast, which would otherwise reveal its class."""
    offsets = images - images.mean(axis=(1, 2), keepdims=True)
    return 0.5 + 0.08 * offsets / offsets.std(axis=(1, 2), keepdims=True)


def measure_regions(directory, draw_count, rng):
    (training_paths, training_labels), (test_paths, test_labels) = (
        list_images(directory / split_name) for split_name in ("train", "test")
    )
    classes, spec = np.unique(training_labels), SPECS / "segmentation.yaml"
    draws = [rng.choice(classes, REGION_COUNT, replace=False) for _ in range(draw_count)]
    print_header("Images", f"Fitted on the {REGION_COUNT} classes", f"Fitted on all {len(classes)}")
    for name, prepare in {"Standardised": standardize_images, "As stored": np.asarray}.items():
        training, test = (prepare(read_grey_images(x)) for x in (training_paths, test_paths))
        full_model, accuracies = scatgraph.fit(spec, training, training_labels), []
        for drawn in draws:
            pairs = [
                generate_mosaic(test, test_labels, drawn, rng) for _ in range(MOSAICS_PER_DRAW)
            ]
            mosaics, masks = map(np.array, zip(*pairs, strict=True))
            is_drawn = np.isin(training_labels, drawn)
            model = scatgraph.fit(spec, training[is_drawn], training_labels[is_drawn])
            accuracies.append([np.mean(x.predict(mosaics) == masks) for x in (model, full_model)])
        print_row(name, *map(format_mean, np.transpose(accuracies)))


def measure_regression(directory, rng):
    paths, _ = list_images(directory)
    training, test = (
        (list(half), [float(re.search(r"scale_(\d)", path.name)[1]) for path in half])
        for half in np.array_split(rng.permutation(paths), 2)
    )
    result = scatgraph.evaluate(SPECS / "regression.yaml", *training, test=test)
    print(f"R² {result.r2:.3f}, RMSE {result.target_rmse[0]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["confidence", "generated", "regions", "regression"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--draws", type=int, default=10)
    arguments, generator = parser.parse_args(), np.random.default_rng(0)
    match arguments.task:
        case "confidence":
            measure_confidence(arguments.directory, arguments.draws, generator)
        case "generated":
            measure_generated_defects(arguments.directory, generator)
        case "regions":
            measure_regions(arguments.directory, arguments.draws, generator)
        case "regression":
            measure_regression(arguments.directory, generator)
