"""How a network's outputs, and their path tables, are returned."""

from collections.abc import Mapping

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.graph.layer_graph import get_default_output_name
from scatgraph.spec import Spec


def unwrap_outputs[T](outputs: Mapping[str, T], spec: Spec) -> T | dict[str, T]:
    """Return the only output if the spec lists no `outputs`, and otherwise all by name."""
    name = get_default_output_name(spec)
    return outputs[name] if name in outputs and not spec.outputs else dict(outputs)


def check_feature_shape(features: Array, earlier: Array, source: str) -> None:
    if features.shape[1:] != earlier.shape[1:]:
        raise InputError(
            f"{source} gives features of shape {features.shape[1:]}, and earlier images gave"
            f" {earlier.shape[1:]}; set `input.shape` and `input.fit`, or average globally"
        )
