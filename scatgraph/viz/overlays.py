"""Draws an anomaly map or a class map over its image, at the image's resolution."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from scatgraph.arrays import Array, Floats, Integers
from scatgraph.inputs.preprocessing import FIT_FUNCTIONS, scale_pixels
from scatgraph.runtime import predictions
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec import Input
from scatgraph.spec.tasks import get_task
from scatgraph.viz.diagram import sanitize_text

_OPACITY = 0.45
# In multiples of the threshold: where the colour starts to fade in, and the least that is red.
_FADE_START, _MIN_PEAK = 0.9, 2
_MIN_FONT_SIZE = 10


def render_overlay(
    definition: ModelDefinition,
    pixels: Array,
    outputs: predictions.Outputs,
    min_probability: float | None = None,
) -> Image.Image:
    """Return the image `pixels` in RGB, under the map in its `outputs` if the network gives one."""
    background = _render_background(pixels, definition.spec.input)
    if not predictions.has_map(definition):
        return background
    if get_task(definition.spec) == "segmentation":
        (indices,) = predictions.select_class_indices(definition, outputs, min_probability)
        names = predictions.list_answer_classes(definition, min_probability)
        return _overlay_classes(background, indices, [str(name) for name in names])
    maps, threshold = predictions.find_anomaly_maps(outputs), definition.parameters.threshold
    assert maps is not None
    assert threshold is not None
    return _overlay_anomalies(background, maps[0], threshold)


def _render_background(pixels: Array, input_spec: Input) -> Image.Image:
    """Return the part of `pixels`, (C, H, W), that the network reads, as an RGB image.

    Data that may not fill its range, such as uint16 or physical values, is stretched. Missing
    pixels are black.
    """
    if input_spec.shape and input_spec.fit == "crop":
        pixels = FIT_FUNCTIONS["crop"](pixels[None], *input_spec.shape)[0]
    channels = pixels if len(pixels) == 3 else pixels[:1]
    values = np.ma.masked_invalid(scale_pixels(np.ma.getdata(channels), "float64"))
    values[np.ma.getmaskarray(channels)] = np.ma.masked
    low, high = values.min(), values.max()
    if pixels.dtype == np.uint16 or low < 0 or high > 1:
        values = (values - low) / (high - low or 1)
    planes = np.broadcast_to(
        (255 * values.filled(0)).round().astype(np.uint8), (3, *values.shape[1:])
    )
    return Image.fromarray(np.moveaxis(planes, 0, -1))


def _overlay_anomalies(
    background: Image.Image, anomaly_map: Floats, threshold: float
) -> Image.Image:
    """Colour `background` from yellow at `threshold` to red at the peak, with an outline.

    The opacity depends only on `threshold`, so a good image stays uncoloured.
    """
    distances = Image.fromarray(anomaly_map.astype(np.float32))
    distances = distances.resize(background.size, Image.Resampling.BILINEAR)
    ratios = np.asarray(distances, float) / max(threshold, np.finfo(np.float32).tiny.item())
    peak = max(ratios.max(), _MIN_PEAK)
    colors = colormaps["autumn_r"](((ratios - 1) / (peak - 1)).clip(0, 1), bytes=True)
    opacity = _OPACITY * ((ratios - _FADE_START) / (1 - _FADE_START)).clip(0, 1)
    outline = _find_outline(ratios > 1)
    colors[outline], opacity[outline] = (255, 0, 0, 255), 1
    return _blend_colors(background, colors, opacity)


def _overlay_classes(
    background: Image.Image, class_indices: Integers, class_names: Sequence[str]
) -> Image.Image:
    """Colour `background` by class, and write each class's name in its widest region."""
    label_map = np.asarray(
        Image.fromarray(class_indices.astype(np.int32)).resize(
            background.size, Image.Resampling.NEAREST
        )
    )
    colors = _get_class_colors(len(class_names))[label_map]
    overlay = _blend_colors(background, colors, np.full(label_map.shape, _OPACITY))
    font = ImageFont.truetype(
        font_manager.findfont("DejaVu Sans"), max(_MIN_FONT_SIZE, min(background.size) // 25)
    )
    canvas = ImageDraw.Draw(overlay)
    for index in np.unique(label_map):
        depths = np.asarray(ndimage.distance_transform_edt(np.pad(label_map == index, 1)))
        row, column = np.unravel_index(depths.argmax(), depths.shape)
        if depths[row, column] >= font.size / 2:  # a name would hide a narrower region
            name = sanitize_text(class_names[index])
            half_width = min(canvas.textlength(name, font), overlay.width) / 2
            centre = min(max(int(column) - 1, half_width), overlay.width - half_width), int(row - 1)
            canvas.text(centre, name, "white", font, "mm", stroke_width=1, stroke_fill="black")
    return overlay


def _get_class_colors(class_count: int) -> Array:
    """Return a distinct uint8 RGBA colour for each class."""
    if class_count <= colormaps["tab10"].N:
        return np.asarray(colormaps["tab10"](np.arange(class_count), bytes=True))
    return np.asarray(colormaps["turbo"](np.linspace(0, 1, class_count), bytes=True))


def _find_outline(region: Array) -> Array:
    """Return the pixels just outside `region`, in a band that widens with the image."""
    width = max(1, min(region.shape) // 256)
    return np.asarray(ndimage.binary_dilation(region, iterations=width) & ~region)


def _blend_colors(background: Image.Image, colors: Array, opacity: Floats) -> Image.Image:
    mask = Image.fromarray((255 * opacity).round().astype(np.uint8))
    return Image.composite(Image.fromarray(colors[..., :3]), background, mask)
