"""Writes one image in the format that its file's suffix names."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile

from scatgraph.arrays import Floats
from scatgraph.errors import ScatgraphError
from scatgraph.extras import import_extra
from scatgraph.files import check_writable, replace_atomically


def check_image_output(path: Path, channel_count: int) -> None:
    """Raise an error unless an image of `channel_count` channels can be written to `path`."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise ScatgraphError(f"cannot write {path}: its name must end in {', '.join(_WRITERS)}")
    if suffix == ".png" and channel_count > 4:
        raise ScatgraphError(f"cannot write {path}: PNG holds 4 channels, not {channel_count}")
    if suffix == ".fits":
        import_extra("astropy.io.fits")
    check_writable(path)


def write_image(path: Path, image: Floats) -> None:
    """Write `image` (C, H, W), without the channel axis if C is 1. PNG takes values from 0 to 1."""
    with replace_atomically(path) as file:
        _WRITERS[path.suffix.lower()](file, image[0] if len(image) == 1 else image)


def _write_tiff(file: BinaryIO, image: Floats) -> None:
    photometric = "rgb" if image.shape[:-2] == (3,) else "minisblack"
    planar_configuration = "separate" if image.ndim == 3 else None
    tifffile.imwrite(file, image, photometric=photometric, planarconfig=planar_configuration)


def _write_png(file: BinaryIO, image: Floats) -> None:
    pixels = np.rint(65535 * (np.moveaxis(image, 0, -1) if image.ndim == 3 else image))
    file.write(imagecodecs.png_encode(pixels.astype(np.uint16, order="C")))


def _write_fits(file: BinaryIO, image: Floats) -> None:
    import_extra("astropy.io.fits").PrimaryHDU(image).writeto(buffer := io.BytesIO())
    file.write(buffer.getbuffer())  # astropy does not accept a file that was opened with "xb"


_WRITERS: dict[str, Callable[[BinaryIO, Floats], None]] = {
    ".npy": np.save,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".png": _write_png,
    ".fits": _write_fits,
}
