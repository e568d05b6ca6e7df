"""The question that a spec answers, which determines its data, its predictions and its metrics."""

from typing import Literal

from scatgraph.spec.learned import Classifier, Mahalanobis, Ridge
from scatgraph.spec.network import Spec

type Task = Literal["classification", "regression", "anomaly", "segmentation"]


def get_task(spec: Spec) -> Task | None:
    """Return the task of the last head that needs labels, or else of any head; None without one."""
    for layer in reversed(spec.layers):
        if isinstance(layer, Classifier):
            return "segmentation" if layer.per == "position" else "classification"
        if isinstance(layer, Ridge):
            return "regression"
    return "anomaly" if any(isinstance(layer, Mahalanobis) for layer in spec.layers) else None
