"""Plots images with a fitted network's answers."""

import math
from itertools import islice
from pathlib import Path

from matplotlib.figure import Figure

from scatgraph.errors import InputError, ScatgraphError
from scatgraph.inputs.image_sources import SourceImage, normalize_collection, read_images
from scatgraph.inputs.preprocessing import BadImageError, Images
from scatgraph.learn.examples import ANOMALY_CLASSES
from scatgraph.runtime import predictions
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.predictions import Outputs
from scatgraph.spec.tasks import get_task
from scatgraph.viz.canvas import create_figure
from scatgraph.viz.diagram import sanitize_text
from scatgraph.viz.network_source import NetworkSource, get_definition
from scatgraph.viz.overlays import render_overlay

_MAX_IMAGES, _MAX_COLUMNS, _MAX_TARGETS = 12, 4, 4
# In inches: the width of a full row, the largest width of an image, and a line of text.
_WIDTH, _MAX_TILE_WIDTH, _LINE_HEIGHT = 7.2, 5, 0.2


def plot_predictions(source: NetworkSource, images: Images) -> Figure:
    """Plot the first 12 images, each with its class, its target values, or its map over it.

    Args:
        source: A fitted network, or the path of a model file.
        images: An array, a path, a PIL image, or a list of those.

    Returns:
        A figure with a panel for each image.
    """
    definition = get_definition(source)
    spec = definition.spec
    if get_task(spec) is None:
        raise ScatgraphError("the network gives features, not predictions; `fit` one with a head")
    definition.require_fitted()
    sources = read_images(normalize_collection(images), spec.input, spec.dtype)
    if not (shown := list(islice(sources, _MAX_IMAGES))):
        raise InputError("there are no images to plot")
    model = CompiledModel(definition)
    outputs = [_compute_outputs(model, image) for image in shown]
    overlays = [
        render_overlay(definition, x.pixels, y) for x, y in zip(shown, outputs, strict=True)
    ]
    captions = [_describe_answer(definition, each) for each in outputs]

    column_count = min(len(shown), _MAX_COLUMNS)
    row_count = math.ceil(len(shown) / column_count)
    tile_width = min(_WIDTH / column_count, _MAX_TILE_WIDTH)
    aspect = min(2, max(overlay.height / overlay.width for overlay in overlays))
    row_height = tile_width * aspect + _LINE_HEIGHT * (1 + len(captions[0]))
    title = "predictions" + f" for the first {_MAX_IMAGES} images" * bool(next(sources, None))
    figure = create_figure(
        definition, title, column_count * tile_width, 0.3 + row_count * row_height
    )
    grid = figure.add_gridspec(row_count, column_count)
    for index, (image, overlay, lines) in enumerate(zip(shown, overlays, captions, strict=True)):
        axes = figure.add_subplot(grid[index], xticks=[], yticks=[])
        axes.imshow(overlay)
        axes.set_title("\n".join(map(sanitize_text, lines)), fontsize=10, parse_math=False)
        name = sanitize_text("/".join(Path(image.name).parts[-2:]))
        axes.set_xlabel(name, fontsize=8, parse_math=False)
    return figure


def _compute_outputs(model: CompiledModel, image: SourceImage) -> Outputs:
    try:
        return model.compute_outputs(image.pixels[None])
    except BadImageError as error:
        raise error.with_source_name([image.name]) from None


def _describe_answer(definition: ModelDefinition, outputs: Outputs) -> list[str]:
    """Return the lines of the caption for the `outputs` of one image."""
    parameters = definition.parameters
    match get_task(definition.spec):
        case "segmentation":
            return []  # the overlay names the classes
        case "regression":
            values = zip(parameters.targets, predictions.get_predictions(outputs)[0], strict=True)
            return [f"{name} {value.mean():.4g}" for name, value in islice(values, _MAX_TARGETS)]
        case "anomaly":
            is_defective = bool(predictions.predict_answers(definition, outputs)[0])
            score, sign = predictions.get_anomaly_scores(outputs)[0], ">" if is_defective else "≤"
            return [
                f"{ANOMALY_CLASSES[is_defective]}: {score:.3g} {sign} {parameters.threshold:.3g}"
            ]
    label = predictions.predict_answers(definition, outputs)[0]
    if not predictions.is_calibrated(definition.spec):
        return [str(label)]
    (probabilities,) = predictions.get_scores(outputs)
    remainder = max(0, 1 - probabilities.sum())
    return [f"{label} {probabilities.max():.0%}", f"{predictions.UNKNOWN} {remainder:.0%}"]
