"""The `draw` and `plot` commands."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from scatgraph import viz
from scatgraph.arrays import Array
from scatgraph.cli.overwrite_checks import list_network_files
from scatgraph.data.samples import generate_collage
from scatgraph.errors import ScatgraphError
from scatgraph.files import check_outputs_are_not_inputs, check_writable, replace_atomically
from scatgraph.inputs.file_discovery import find_files, read_named_images
from scatgraph.inputs.preprocessing import BadImageError
from scatgraph.provenance import append_checksum, check_replaceable, has_valid_checksum
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import find_format
from scatgraph.spec.tasks import get_task
from scatgraph.viz.diagram import render_diagram
from scatgraph.viz.network_source import get_definition

_FILTER_PLOTS = {"filters": viz.plot_filters, "littlewood-paley": viz.plot_littlewood_paley}
_IMAGE_PLOTS = {"maps": viz.plot_maps, "disk": viz.plot_disk}
# The side of the generated image, for a spec without a shape.
_GENERATED_IMAGE_SIDE = 256
# The text chunk that identifies a PNG file as an output of `plot`.
_PNG_METADATA = {"Software": "scatgraph"}


def draw_graph(source: Path, output: Path | None, plan: bool, shape: str | None) -> None:
    definition = get_definition(source).with_shape(shape)
    if output is None:
        output = Path(f"{source.stem}.svg")
        check_replaceable(output, lambda path: has_valid_checksum(path.read_bytes()))
    file_format = _check_figure_output(
        output, ["svg", "png", "dot"], list_network_files(source, definition.document)
    )
    diagram = viz.draw_plan(definition) if plan else viz.draw_layers(definition)
    content = render_diagram(diagram, file_format)
    with replace_atomically(output) as file:
        file.write(append_checksum(content, b"<!--", b"-->") if file_format == "svg" else content)
    print(f"wrote {output}", file=sys.stderr)


def plot_figure(
    source: Path, images: list[Path], plot_kind: str | None, output: Path | None
) -> None:
    definition = get_definition(source)
    plot_kind = plot_kind or _select_plot_kind(source, definition, images)
    if images and plot_kind in _FILTER_PLOTS:
        raise ScatgraphError(f"--what {plot_kind} takes no IMAGE; maps, disk and predictions do")
    if len(images) > 1 and plot_kind in _IMAGE_PLOTS:
        raise ScatgraphError(f"--what {plot_kind} takes one IMAGE; predictions takes several")
    if not images and plot_kind == "predictions":
        raise ScatgraphError("--what predictions needs an IMAGE")
    files = find_files(images)
    if output is None:
        output = Path(f"{source.stem}-{plot_kind}.png")
        check_replaceable(output, _is_generated_plot)
    inputs = [*list_network_files(source, definition.document), *files]
    file_format = _check_figure_output(output, ["png", "svg", "pdf"], inputs)
    if plot_kind in _FILTER_PLOTS:
        figure = _FILTER_PLOTS[plot_kind](definition)
    elif plot_kind in _IMAGE_PLOTS:
        figure = _plot_first_image(plot_kind, definition, files)
    else:
        figure = viz.plot_predictions(definition, files)
    with replace_atomically(output) as file:
        figure.savefig(
            file, format=file_format, metadata=_PNG_METADATA if file_format == "png" else None
        )
    print(f"wrote {output}", file=sys.stderr)


def _select_plot_kind(source: Path, definition: ModelDefinition, images: Sequence[Path]) -> str:
    if not images:
        return "filters"
    has_answers = get_task(definition.spec) in ("anomaly", "segmentation", "regression")
    return "predictions" if has_answers and find_format(source) else "maps"


def _is_generated_plot(path: Path) -> bool:
    with Image.open(path, formats=["PNG"]) as image:
        return _PNG_METADATA.items() <= image.info.items()


def _plot_first_image(plot_kind: str, definition: ModelDefinition, files: Sequence[Path]) -> Figure:
    """Plot the first image in `files`, or a generated image if `files` is empty."""
    name, pixels = (
        next(read_named_images(files[0], definition.spec.input, definition.spec.dtype))
        if files
        else _generate_image(definition)
    )
    try:
        return _IMAGE_PLOTS[plot_kind](definition, pixels)
    except BadImageError as error:
        raise error.with_source_name([name]) from None


def _generate_image(definition: ModelDefinition) -> tuple[str, Array]:
    height, width = definition.with_example_shape().require_shape()
    grey = generate_collage(
        definition.shape or (max(height, _GENERATED_IMAGE_SIDE), max(width, _GENERATED_IMAGE_SIDE))
    )
    return "the generated image", np.broadcast_to(
        grey, (definition.spec.input.channels, *grey.shape)
    )


def _check_figure_output(output: Path, file_formats: Sequence[str], inputs: Sequence[Path]) -> str:
    """Raise an error unless `output` can be written, and return its file format."""
    file_format = output.suffix.lower().removeprefix(".")
    if file_format not in file_formats:
        raise ScatgraphError(
            f"cannot write {output}: its name must end in .{' or .'.join(file_formats)}"
        )
    check_outputs_are_not_inputs([output], inputs)
    check_writable(output)
    return file_format
