"""Decodes images to channels-first arrays, at the depth that they were stored with."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile
from tifffile import TIFF

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.files import split_array_names
from scatgraph.inputs.field_decoder import decode_field_file
from scatgraph.inputs.image_formats import FIELD_FORMATS, READABLE_FORMATS, identify_format
from scatgraph.inputs.pillow_decoder import extract_frame, read_pillow_frames
from scatgraph.inputs.pixel_conversion import Frame, convert_frame
from scatgraph.inputs.preprocessing import MASKING_ADVICE
from scatgraph.inputs.tiff_decoder import get_white_level, mark_missing_values, read_tiff_frames


def decode_image_file(
    path: Path, channels: int, dtype: str = "float64", allows_missing: bool = False
) -> Iterator[Array]:
    """Yield each image of the file at `path`, upright, with shape (`channels`, H, W).

    Converted samples have at least the precision of `dtype`; see `convert_frame`. The path of a
    FITS, HDF5 or NetCDF file may end in `:NAMES`, which selects its arrays. With
    `allows_missing`, a TIFF with missing pixels gives a masked array instead of an error.
    """
    path, array_names = split_array_names(path)
    match identify_format(path):
        case str(file_format) if file_format in FIELD_FORMATS:
            yield from decode_field_file(path, file_format, array_names, channels)
            return
        case _ if array_names is not None:
            raise InputError(f"only {', '.join(FIELD_FORMATS)} files have named arrays")
        case None:
            raise OSError(f"its format is not one of {', '.join(READABLE_FORMATS)}")
        case "TIFF":
            frames = read_tiff_frames(path, channels)
        case image_format:
            if image_format not in READABLE_FORMATS:
                replacement = "NetCDF-4" if re.search("CDF|HDF", image_format) else "PNG or TIFF"
                raise InputError(
                    f"its format is {image_format}, which scatgraph does not read;"
                    f" convert it to {replacement}"
                )
            frames = read_pillow_frames(path, image_format)
    for frame in frames:
        yield convert_frame(_check_missing_pixels(frame, allows_missing), channels, dtype)


def is_field_file(path: Path) -> bool:
    """Return whether the file at `path`, which may end in `:NAMES`, holds physical values."""
    return identify_format(split_array_names(path)[0]) in FIELD_FORMATS


def convert_pil_image(
    image: Image.Image, channels: int, dtype: str = "float64", allows_missing: bool = False
) -> Array:
    """Return the current frame of `image`, upright, with shape (`channels`, H, W).

    Converted samples have at least the precision of `dtype`; see `convert_frame`.
    """
    if image.format == "FITS":  # Pillow misreads its byte order and its offset
        raise InputError("Pillow misreads FITS files; pass the file's path instead")
    frame = extract_frame(image)
    if isinstance(image, TiffImageFile):
        frame = _apply_tiff_tags(frame, image)
    return convert_frame(_check_missing_pixels(frame, allows_missing), channels, dtype)


def convert_channels(pixels: Array, channels: int, dtype: str = "float64") -> Array:
    """Return `pixels`, of shape (C, H, W), with `channels` channels.

    RGB becomes luma, with at least the precision of `dtype`, and grey is repeated.
    """
    is_missing = np.ma.getmaskarray(pixels).any(axis=0) if np.ma.is_masked(pixels) else None
    return convert_frame(Frame(np.asarray(pixels), is_missing=is_missing), channels, dtype)


def _check_missing_pixels(frame: Frame, allows_missing: bool) -> Frame:
    if frame.is_missing is not None and not allows_missing:
        raise InputError(
            f"{np.count_nonzero(frame.is_missing)} of its pixels are missing (GDAL_NODATA declares"
            f" their value); {MASKING_ADVICE}"
        )
    return frame


def _apply_tiff_tags(frame: Frame, image: TiffImageFile) -> Frame:
    """Apply the tags that Pillow ignores in a 16-bit grey TIFF to `frame`."""
    tags = image.tag_v2
    frame = mark_missing_values(frame, tags.get(TIFF.TAGS["GDAL_NODATA"]))
    if not image.mode.startswith("I;16"):
        return frame
    white_level = get_white_level(
        tags[ExifTags.Base.BitsPerSample][0], tags.get(ExifTags.Base.MaxSampleValue)
    )
    is_inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    pixels = white_level - frame.pixels if is_inverted else frame.pixels
    return frame._replace(pixels=pixels, white_level=white_level)
