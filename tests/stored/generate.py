"""Writes the samples of a release: `PYTHONPATH=CHECKOUT python generate.py OUTPUT_DIRECTORY`.

The samples in `v1` are from commit 408cc06. Never write a release's samples with later code.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import torch
from probes import PROBES

import scatgraph
import scatgraph.numpy
import scatgraph.torch
from scatgraph.sklearn import ScatteringClassifier, ScatteringTransformer

SHAPE = (16, 16)
SCATTERING = "{name: s, op: scattering, scales: 2, orientations: 2}"
CONV = "{name: mix, op: conv, out_channels: 2, kernel: 1%s}"
SPEC_LAYERS = {
    "features": [SCATTERING],
    "trainable": [SCATTERING, CONV % ""],
    "weighted": [SCATTERING, CONV % ", weights: weights.npz"],
    "classifier": [SCATTERING, "{op: log}", "{op: pool}", "{op: affine_pca, dimension: 1}"],
}
POOLED = [{"op": "scattering", "scales": 1, "orientations": 2}, {"op": "pool"}]
MANY_LAYERS = [
    {"op": "standardize", "per": "image"},
    {"op": "resize", "size": [12, 12], "name": "small"},
    {"op": "spatial", "scales": 2, "orientations": 4, "name": "u1"},
    {"op": "se2", "name": "u2"},
    {"op": "orbit", "from": "u1", "name": "u3"},
    {"op": "product", "from": "u1", "name": "u4"},
    {"op": "average", "from": ["u2", "u3", "u4"], "space": "global", "name": "moduli"},
    {"op": "scattering", "from": "small", "scales": 2, "orientations": 2},
    {"op": "normalize", "by": "parent"},
    {"op": "log"},
    {"op": "conv", "out_channels": 3, "kernel": 1},
    {"op": "relu"},
    {"op": "separable_conv", "out_channels": 2},
    {"op": "flatten", "name": "vector"},
    {"op": "dilations", "from": "input", "factors": [1, 2], "layers": POOLED, "name": "dilated"},
    {"op": "domain_size_pool", "from": "input", "sizes": [8, 16], "layers": POOLED, "name": "dsp"},
    {"op": "concat", "from": ["dilated", "dsp"], "name": "joined"},
]
UNFITTED_LAYERS = [
    {"op": "color", "to": "grey"},
    {"op": "scattering", "scales": 2, "name": "s"},
    {"op": "affine_pca", "dimension": 3},
    {"op": "nearest", "from": "s"},
    {"op": "linear", "from": "s"},
]


def generate_gratings(count, seed):
    """Return float32 images in [0, 1] and their labels."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices(SHAPE)
    phases = {"coarse": 0.5 * columns, "fine": 2.2 * columns, "horizontal": 1.1 * rows}
    labels = np.tile(list(phases), count)
    waves = np.array([np.cos(phases[label] + random.uniform(0, 7)) for label in labels])
    return (0.4 + 0.3 * waves + 0.3 * random.random(waves.shape)).astype(np.float32), labels


def write_models(images, training):
    """Write the model and weight files, and return the objects that they came from."""
    for name, layers in SPEC_LAYERS.items():
        lines = ["input: {shape: [16, 16]}", "layers:", *(f"  - {layer}" for layer in layers)]
        Path(f"{name}.yaml").write_text("\n".join(lines) + "\n")
    module = scatgraph.compile("trainable.yaml").torch()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.25
    module(torch.from_numpy(images[:, None]))
    module.network().save_weights("weights.npz")
    torch.save(module.state_dict(), "state_dict.pt")
    network = scatgraph.compile("weighted.yaml")
    classifier = scatgraph.fit("classifier.yaml", *training)
    for suffix in (".onnx", ".py"):
        network.save(f"model{suffix}")
        classifier.save(f"classifier{suffix}")
    return {"compiled_network": network, "fitted_network": classifier, "torch_module": module}


def build_objects(training):
    many_layers = {"layers": MANY_LAYERS, "outputs": ["moduli", "vector", "joined"]}
    objects = {
        "loaded_onnx_network": scatgraph.load("model.onnx"),
        "loaded_numpy_network": scatgraph.load("model.py"),
        "shape_free_network": scatgraph.compile({"layers": POOLED}),
        "paths": scatgraph.compile("features.yaml").paths,
        "spec": scatgraph.Spec(input={"shape": SHAPE}, **many_layers),
        "unfitted_spec": scatgraph.Spec(input={"channels": 3}, layers=UNFITTED_LAYERS),
        "sklearn_transformer": ScatteringTransformer(scales=2, orientations=2).fit(training[0]),
        "sklearn_classifier": ScatteringClassifier("classifier.yaml").fit(*training),
        "evaluation": scatgraph.evaluate("classifier.yaml", *training, train_per_class=3, splits=2),
        "wavelet_transform": scatgraph.WaveletTransform(SHAPE, 2, orientations=2),
    }
    for name, frontend in {"numpy": scatgraph.numpy, "torch": scatgraph.torch}.items():
        for suffix, pre_pad in {"": False, "_pre_pad": True}.items():
            objects[f"{name}_scattering{suffix}"] = frontend.Scattering2D(
                2, SHAPE, L=2, pre_pad=pre_pad
            )
    return objects


def main():
    os.chdir(sys.argv[1])
    images, training = generate_gratings(1, seed=0)[0], generate_gratings(6, seed=1)
    np.save("images.npy", images)
    objects = write_models(images, training) | build_objects(training)
    Path("pickles").mkdir()
    expected = {}
    for name, probe in PROBES.items():
        # Pickled after a call, so that whatever an object caches is in the sample.
        expected |= {f"{name}.{key}": value for key, value in probe(objects[name], images).items()}
        Path(f"pickles/{name}.pickle").write_bytes(pickle.dumps(objects[name]))
        joblib.dump(objects[name], f"pickles/{name}.joblib")
        torch.save(objects[name], f"pickles/{name}.pt")
    np.savez_compressed("expected.npz", allow_pickle=False, **expected)
    Path("features").mkdir()
    for name in ("array.npy", "archive.npz", "table.csv", "store.zarr"):
        arguments = ["run", "features.yaml", "images.npy", "-o", f"features/{name}"]
        subprocess.run([sys.executable, "-m", "scatgraph", *arguments], check=True)


if __name__ == "__main__":
    main()
