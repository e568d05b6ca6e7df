"""Fits each fitted layer of a spec in turn, on some of a feature store's examples."""

from dataclasses import replace

import numpy as np

from scatgraph.arrays import Array, Integers
from scatgraph.graph.parameters import Parameters
from scatgraph.learn.calibration import fit_calibration
from scatgraph.learn.features import FeatureStore
from scatgraph.learn.fitters import fit_layer
from scatgraph.spec import AffinePca, Calibrate, Linear
from scatgraph.spec.learned import Classifier


def fit_parameters(store: FeatureStore, training_indices: Integers) -> Parameters:
    """Fit the layers in topological order, on the examples at `training_indices`."""
    fitted_layers, examples = store.fitted_layers, store.examples
    fixed_arrays = {
        name: array
        for name, array in store.definition.parameters.arrays.items()
        if name.split("/")[0] not in fitted_layers
    }
    parameters = replace(
        store.definition.parameters,
        arrays=fixed_arrays,
        classes=examples.classes if store.has_layer(Classifier) else (),
        targets=store.target_names,
    )
    for name in fitted_layers:
        if isinstance(layer := store.get_layer(name), Calibrate):
            arrays = _calibrate(
                store, layer, store.get_sources(name)[0], training_indices, parameters
            )
        else:
            data = store.get_training_set(name, training_indices, parameters)
            arrays = fit_layer(layer, data, examples.classes)
        parameters = parameters.with_layer(name, arrays)
    return parameters


def _calibrate(
    store: FeatureStore, layer: Calibrate, name: str, indices: Integers, parameters: Parameters
) -> dict[str, Array]:
    """Fit `layer` on the cross-validated scores of the classifier `name`."""
    classifier, data = store.get_layer(name), store.get_training_set(name, indices, parameters)
    assert isinstance(classifier, Classifier)
    fields: dict[str, object] = {"per": "image"}  # each position of `data` is an example
    if isinstance(classifier, AffinePca) and classifier.dimension == "auto":
        bases = parameters.arrays[f"{name}/bases"]
        fields["dimension"] = int(bases.any(axis=2).sum(axis=1).max())
    classifier, is_linear = classifier.model_copy(update=fields), isinstance(classifier, Linear)
    scores = np.full((len(data.labels), len(parameters.classes)), np.nan)
    for fold, (training, held_out) in zip(np.unique(data.folds), data.split_folds(), strict=True):
        present, labels = np.unique(training.labels, return_inverse=True)
        if len(present) > is_linear:
            classes = tuple(present.tolist())
            arrays = fit_layer(classifier, training._replace(labels=labels), classes)
            scores[np.ix_(data.folds == fold, present)] = store.layer_runner.run_layers(
                {name: classifier},
                Parameters(classes=classes).with_layer(name, arrays),
                held_out.features.inference,
            )
    return fit_calibration(layer, scores, data.labels, are_distances=not is_linear)
