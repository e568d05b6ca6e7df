"""Decodes an image file to the samples that scatgraph reads, or raises ValueError."""

import re
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "PPM", "TGA")
UNSUPPORTED_TAGS = (
    "SMinSampleValue",
    "SMaxSampleValue",
    "GDAL_METADATA",
    "GDAL_NODATA",
    "DNGVersion",
)


def decode_image(path: Path) -> np.ndarray:
    """Return (height, width, channels) samples in [0, 1], with the orientation applied.

    The channels are grey, RGB, or RGB followed by straight alpha.
    """
    with path.open("rb") as file:
        is_tiff = file.read(2) in (b"II", b"MM")
    samples, orientation = _decode_tiff(path) if is_tiff else _decode_with_pillow(path)
    samples = np.atleast_3d(samples)
    if samples.shape[2] == 2:
        samples = samples[..., [0, 0, 0, 1]]
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return samples[::row_step, ::column_step]


def _decode_with_pillow(
    path: Path, formats: tuple[str, ...] = PILLOW_FORMATS
) -> tuple[np.ndarray, int]:
    try:
        image = Image.open(path, formats=formats)
    except Image.UnidentifiedImageError:
        raise ValueError(f"its format is not one of TIFF, {', '.join(PILLOW_FORMATS)}") from None
    with image:
        if image.format != "MPO":  # the additional frames of a camera's JPEG are previews
            _require_single_page(getattr(image, "n_frames", 1))
        return _read_samples(image, path), image.getexif().get(ExifTags.Base.Orientation, 1)


def _read_samples(image: ImageFile.ImageFile, path: Path) -> np.ndarray:
    # Pillow would round the samples in the first two cases.
    match image.format, image.tile:
        case "PNG", [(_, _, _, str(raw_mode))] if ";16" in raw_mode:
            return imagecodecs.png_decode(path.read_bytes()) / 65535
        case "PPM", [(_, _, _, (_, int(white_level)))] if white_level != 255:
            raise _create_unsupported_error(f"a maximum value of {white_level}")
    if image.mode.startswith(("I", "F")):
        raise _create_unsupported_error("samples of more than 8 bits")
    return np.asarray(image.convert("RGBA")) / 255


def _decode_tiff(path: Path) -> tuple[np.ndarray, int]:
    with tifffile.TiffFile(path) as file:
        if not file.pages:
            raise ValueError("the file is truncated or corrupt")
        page = file.pages.first
        # ImageJ can store a whole stack after a single page header.
        _require_single_page(max(len(file.pages), file.series[0].size // page.size))
        _check_tiff_page(page)
        if page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.YCBCR):
            return _decode_with_pillow(path, ("TIFF",))
        samples = page.asarray() / (2**page.bitspersample - 1)
        samples = np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples
        samples = np.atleast_3d(samples)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            samples[..., 0] = 1 - samples[..., 0]
        return samples, page.tags.valueof("Orientation", 1)


def _check_tiff_page(page: tifffile.TiffPage) -> None:
    """Raise ValueError if `page` declares anything that this decoder does not apply."""
    if page.dtype is None or page.dtype.kind not in "bu" or not isinstance(page.bitspersample, int):
        raise _create_unsupported_error(f"{page.dtype} samples of {page.bitspersample} bits")
    segment_ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if max(segment_ends) > page.parent.filehandle.size:
        raise ValueError("the file is truncated or corrupt")
    white_level = 2**page.bitspersample - 1
    significant_bits = re.findall(r'SignificantBits="(\d+)"', page.description)
    photometric = PHOTOMETRIC(page.photometric).name
    declarations = {
        **{name: name in page.tags for name in UNSUPPORTED_TAGS},
        f"PhotometricInterpretation {photometric}": photometric
        not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "YCBCR"),
        "MinSampleValue": np.any(page.tags.valueof("MinSampleValue", 0)),
        "MaxSampleValue": np.any(
            np.not_equal(page.tags.valueof("MaxSampleValue", white_level), white_level)
        ),
        "SignificantBits": any(int(bits) != page.bitspersample for bits in significant_bits),
        "ExtraSamples other than straight alpha": page.extrasamples
        not in ((), (EXTRASAMPLE.UNASSALPHA,)),
        "a palette of 16-bit colours": page.colormap is not None
        and all((page.colormap.astype(int) % step).any() for step in (256, 257)),
        "ImageDepth": page.imagedepth > 1,
        "a preview as its first page": page.is_reduced,
    }
    for declaration, is_declared in declarations.items():
        if is_declared:
            raise _create_unsupported_error(declaration)


def _require_single_page(page_count: int) -> None:
    if page_count > 1:
        raise ValueError(f"it has {page_count} pages; save each as a separate file")


def _create_unsupported_error(declaration: str) -> ValueError:
    return ValueError(f"it declares {declaration}, which this bundle cannot read; use scatgraph")
