"""Decodes a label mask to one integer for each pixel, without scaling or blending its values."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from scatgraph.arrays import Array, Integers
from scatgraph.errors import InputError
from scatgraph.inputs.image_decoder import decode_image_file
from scatgraph.inputs.image_formats import FIELD_FORMATS, READABLE_FORMATS, identify_format
from scatgraph.inputs.image_sources import is_path
from scatgraph.inputs.pillow_decoder import extract_frame, read_pillow_frames
from scatgraph.inputs.pixel_conversion import Frame, convert_frame
from scatgraph.inputs.tiff_decoder import read_tiff_frames
from scatgraph.learn.label_mask import UNLABELLED

# A colour's value is this plus 0xRRGGBB. A neutral colour's value is its grey level.
COLOUR_OFFSET = 1 << 32

_PALETTE_FORMATS = ["BMP", "GIF", "PNG", "TIFF"]


class MaskSource(NamedTuple):
    name: str
    content: object  # a path, a PIL image or an array
    page_index: int = 0

    def decode_values(self) -> Integers:
        """Return the grey levels or colours as (H, W). Transparent pixels are UNLABELLED."""
        try:
            return _encode_frame(self._read_frame())
        except (InputError, OSError, ValueError, SyntaxError) as error:
            raise InputError(f"the mask {self.name} cannot be read: {error}") from None

    def decode_indices(self) -> Integers:
        """Return the palette indices as (H, W). Transparent pixels are UNLABELLED."""
        if isinstance(self.content, Image.Image):
            indices = np.asarray(ImageOps.exif_transpose(self.content), np.int64)
        else:
            with Image.open(str(self.content), formats=_PALETTE_FORMATS) as image:
                page = ImageSequence.Iterator(image)[self.page_index]
                indices = np.asarray(ImageOps.exif_transpose(page), np.int64)
        return np.where(self.decode_values() == UNLABELLED, UNLABELLED, indices)

    @property
    def is_indexed(self) -> bool:
        if not is_path(self.content):
            return isinstance(self.content, Image.Image) and self.content.mode == "P"
        try:
            with Image.open(self.content, formats=_PALETTE_FORMATS) as image:
                return ImageSequence.Iterator(image)[self.page_index].mode == "P"
        except UnidentifiedImageError, Image.DecompressionBombError, IndexError:
            return False

    def _read_frame(self) -> Frame:
        if isinstance(self.content, Image.Image):
            return extract_frame(self.content)
        if not is_path(self.content):
            return _convert_array(np.asanyarray(self.content))
        frames = itertools.islice(_read_frames(Path(self.content)), self.page_index, None)
        if (frame := next(frames, None)) is None:
            raise InputError("it has fewer pages than its image")
        return frame


def _read_frames(path: Path) -> Iterator[Frame]:
    if path.suffix.lower() == ".npy":
        array = np.lib.format.open_memmap(path, mode="r")
        is_stack = array.ndim > 3 or (array.ndim == 3 and array.shape[2] > 4)
        return map(_convert_array, array if is_stack else [array])
    image_format = identify_format(path)
    if image_format == "JPEG":
        raise InputError("JPEG compression changes its values; save the original as PNG")
    if image_format in FIELD_FORMATS:
        return map(Frame, decode_image_file(path, 1))
    if image_format is None or image_format not in READABLE_FORMATS:
        raise InputError("it is not an image or an .npy array")
    is_tiff = image_format == "TIFF"
    return read_tiff_frames(path, 1) if is_tiff else read_pillow_frames(path, image_format)


def _convert_array(array: Array) -> Frame:
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if array.shape[0] == 1 else array[..., 0]
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3):
        raise InputError(f"it is {array.dtype} of shape {array.shape}, not (H, W) or (H, W, 3)")
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(float), np.nan)
    pixels = np.moveaxis(np.atleast_3d(np.asarray(array)), -1, 0)
    return Frame(pixels, "straight" if len(pixels) == 4 else None)


def _encode_frame(frame: Frame) -> Integers:
    pixels = convert_frame(frame._replace(white_level=None), len(frame.pixels), "float64")
    if pixels.dtype.kind == "f":
        pixels = np.where(np.isnan(pixels), UNLABELLED, pixels)
        if not np.isfinite(pixels).all() or (pixels % 1).any():
            raise InputError("it holds fractions, not whole numbers that identify classes")
    if len(pixels) > 1 and pixels.dtype == np.uint16:
        pixels = pixels >> 8
    planes = list(pixels.astype(np.int64))
    is_opaque = planes.pop() >= 128 if frame.alpha else True
    if len(planes) == 3:
        red, green, blue = planes
        is_neutral = (red == green) & (red == blue)
        planes = [np.where(is_neutral, red, COLOUR_OFFSET + (red << 16) + (green << 8) + blue)]
    if len(planes) != 1:
        raise InputError(f"it has {len(planes)} channels, not 1 or 3")
    return np.where(is_opaque & (planes[0] >= 0), planes[0], UNLABELLED)
