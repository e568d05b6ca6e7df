"""For each stored object, a function that computes results from it through public names."""

import json

import numpy as np
import torch

import scatgraph


def probe_network(network, images):
    return {"output": network(images), "path_count": len(network.paths)}


def probe_shape_free_network(network, images):
    return {"output": network(images), "cropped": network(images[:, :12])}


def probe_classifier(network, images):
    return {"scores": network(images), "predicted": network.predict(images)}


def probe_paths(paths, images):
    return {"rows": json.dumps(list(paths)), "selected": paths.where(order=1, j1=1)}


def probe_spec(spec, images):
    return {"ops": [layer.op for layer in spec.layers], **scatgraph.compile(spec, "numpy")(images)}


def probe_unfitted_spec(spec, images):
    return {"ops": [layer.op for layer in spec.layers], "dimension": spec.layers[-3].dimension}


def probe_numpy_scattering(scattering, images):
    padding = 4 if scattering.pre_pad else 0
    return {"output": scattering(np.pad(images, [(0, 0), (padding,) * 2, (padding,) * 2]))}


def probe_torch_scattering(scattering, images):
    padding = 4 if scattering.pre_pad else 0
    padded = torch.nn.functional.pad(torch.from_numpy(images), (padding,) * 4)
    return {"output": scattering(padded).numpy()}


def probe_module(module, images):
    tensor = torch.tensor(images[:, None], requires_grad=True)
    output = module(tensor)
    output.square().sum().backward()
    return {
        "output": output.detach().numpy(),
        "gradient": tensor.grad.numpy(),
        "network_output": module.network()(images),
        "state_keys": list(module.state_dict()),
    }


def probe_sklearn_transformer(transformer, images):
    return {
        "output": transformer.transform(images),
        "columns": transformer.get_feature_names_out().astype(str),
    }


def probe_sklearn_classifier(classifier, images):
    return {"scores": classifier.decision_function(images), "predicted": classifier.predict(images)}


def probe_evaluation(evaluation, images):
    return {
        "accuracy": evaluation.accuracy,
        "confusion": evaluation.confusion,
        "classes": evaluation.classes,
    }


def probe_wavelet_transform(transform, images):
    coefficients = transform(images[0])
    return {"wavelets": coefficients.wavelets, "inverse": transform.inverse(coefficients)}


PROBES = {
    "compiled_network": probe_network,
    "loaded_onnx_network": probe_network,
    "loaded_numpy_network": probe_network,
    "shape_free_network": probe_shape_free_network,
    "fitted_network": probe_classifier,
    "paths": probe_paths,
    "spec": probe_spec,
    "unfitted_spec": probe_unfitted_spec,
    "numpy_scattering": probe_numpy_scattering,
    "numpy_scattering_pre_pad": probe_numpy_scattering,
    "torch_scattering": probe_torch_scattering,
    "torch_scattering_pre_pad": probe_torch_scattering,
    "torch_module": probe_module,
    "sklearn_transformer": probe_sklearn_transformer,
    "sklearn_classifier": probe_sklearn_classifier,
    "evaluation": probe_evaluation,
    "wavelet_transform": probe_wavelet_transform,
}
