"""The bundled specs, each as a network that can be saved, with valid input images."""

from functools import cache

import numpy as np

import scatgraph
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec.catalogue import is_fitted
from scatgraph.spec.tasks import get_task
from tests.conftest import ROOT
from tests.support import generate_gratings

BUNDLED_SPECS = sorted(path.stem for path in (ROOT / "specs").glob("*.yaml"))
# Other runtimes are slow to start, so they get specs that together have every kind of step.
REPRESENTATIVE_SPECS = [
    "defects",
    "dsp_cnn",
    "fields",
    "filter_bank",
    "kymatio",
    "objects",
    "regression",
    "segmentation",
]


@cache
def build_bundled_network(name, largest_side=None):
    """Return the network, fitted on generated images if it has a head, and three images."""
    spec = ModelDefinition.read(ROOT / "specs" / f"{name}.yaml").spec
    input_spec = spec.input
    side = input_spec.shape[0] if input_spec.shape else 64
    if largest_side and side > largest_side:
        side = largest_side
        spec = spec.model_copy(
            update={"input": input_spec.model_copy(update={"shape": (side, side)})}
        )

    def generate_images(per_class, seed):
        planes = [
            generate_gratings(per_class, side, seed + channel)
            for channel in range(input_spec.channels)
        ]
        return np.stack([images for images, _ in planes], axis=1) / 4 + 0.5, planes[0][1]

    images, _ = generate_images(1, seed=10)
    images.setflags(write=False)  # the cache shares them among tests
    if any(map(is_fitted, spec.layers)):
        training_images, labels = generate_images(3, seed=0)
        if get_task(spec) == "regression":
            labels = np.unique(labels, return_inverse=True)[1] + 1.0
        if get_task(spec) == "anomaly":
            # The tests compare one array: the last layer, whose maximum is the score.
            spec, labels = spec.model_copy(update={"outputs": None}), None
        return scatgraph.fit(spec, training_images, labels), images
    return scatgraph.compile(spec, shape=(side, side)), images
