"""Prevents commands from overwriting their input files."""

from collections.abc import Iterable
from pathlib import Path

from scatgraph.files import check_outputs_are_not_inputs, check_writable
from scatgraph.runtime.model_files import find_format, require_format
from scatgraph.runtime.weights import list_weight_files
from scatgraph.spec.document import Document


def list_network_files(source: Path, document: Document) -> list[Path]:
    """Return the files that a network is read from: a model's, or a spec and its weight files."""
    model_format = find_format(source)
    return (
        model_format.list_files(source) if model_format else [source, *list_weight_files(document)]
    )


def check_model_output(output: Path, inputs: Iterable[Path]) -> None:
    """Raise an error unless a model can be saved to `output` without loss of `inputs`."""
    model_format = require_format(output)
    check_outputs_are_not_inputs(model_format.list_files(output), inputs)
    model_format.check_companion_files(output)
    for path in model_format.list_files(output):
        check_writable(path)
