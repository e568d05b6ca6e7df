"""Decodes the formats other than TIFF, with Pillow where it keeps their bit depth.

Pillow's pixel limit is a process-wide setting, and is lower than scatgraph's. `Image.open`
enforces it, so files are opened through Pillow's plugin classes, and the setting is left alone.
"""

import io
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageSequence
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TgaImagePlugin import TgaImageFile
from PIL.WebPImagePlugin import WebPImageFile

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.inputs.pixel_conversion import Frame, check_declared_size

_PLUGINS: dict[str, Callable[[BinaryIO], ImageFile.ImageFile]] = {
    "BMP": BmpImageFile,
    "GIF": GifImageFile,
    "JPEG 2000": Jpeg2KImageFile,
    "Netpbm": PpmImageFile,
    "PNG": PngImageFile,
    "TGA": TgaImageFile,
    "WebP": WebPImageFile,
}
_PNG_BIT_DEPTH_OFFSET = 24
_JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # those that start a segment
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def read_pillow_frames(path: Path, image_format: str) -> Iterator[Frame]:
    """Yield each frame of the file at `path`, whose format is `image_format`."""
    if image_format == "JPEG":  # its further frames are previews
        yield extract_frame(_decode_jpeg(path.read_bytes()))
        return
    with path.open("rb") as file:
        try:
            image = _PLUGINS[image_format](file)
        except Image.DecompressionBombError:
            if image_format != "WebP":
                raise
            yield extract_frame(_decode_large_webp(path.read_bytes()))
            return
        for _ in ImageSequence.Iterator(image):
            check_declared_size(image.height, image.width)
            yield _decode_frame(image, path)


def extract_frame(image: Image.Image) -> Frame:
    """Return the current frame of `image`, as grey or RGB samples with or without alpha."""
    image.load()
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(
            image, np.uint16 if (image.format, image.mode) == ("PPM", "I") else None
        )
        if pixels.dtype.kind == "u" and "transparency" in image.info:
            opacity = (pixels != image.info["transparency"]) * np.uint16(65535)
            pixels = np.dstack([pixels, opacity])
        return _build_frame(pixels, image)
    is_grey = Image.getmodebase(image.mode) == "L" and not image.mode.startswith("P")
    mode = ("L" if is_grey else "RGB") + "A" * image.has_transparency_data
    return _build_frame(np.asarray(image if image.mode == mode else image.convert(mode)), image)


def _build_frame(pixels: Array, image: Image.Image, white_level: int | None = None) -> Frame:
    pixels = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return Frame(pixels, "straight" if len(pixels) in (2, 4) else None, orientation, white_level)


def _decode_frame(image: ImageFile.ImageFile, path: Path) -> Frame:
    """Decode `image`, bypassing Pillow where it would round or rescale the samples."""
    match image.format, image.tile:
        case "PNG", _ if image.mode in ("RGB", "RGBA") and _read_png_bit_depth(path) == 16:
            if getattr(image, "is_animated", False):
                raise InputError("it is an animated 16-bit colour PNG; save its frames as a TIFF")
            return _build_frame(imagecodecs.png_decode(path.read_bytes()), image)
        case "PPM", [(str(codec), _, int(offset), (_, int(white_level)))]:
            pixels = _parse_netpbm(image, path.read_bytes()[offset:], white_level, "plain" in codec)
            return _build_frame(pixels, image, white_level)
        case "JPEG2000", _:
            return _decode_jpeg2000(image, path.read_bytes())
    return extract_frame(image)


def _read_png_bit_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(_PNG_BIT_DEPTH_OFFSET + 1)[-1]


def _parse_netpbm(header: Image.Image, body: bytes, white_level: int, is_text: bool) -> Array:
    count = header.height * header.width * len(header.getbands())
    dtype = np.dtype(np.uint8 if white_level < 256 else ">u2")
    if is_text:
        samples = np.array(re.sub(rb"#.*", b"", body).split()[:count]).astype(dtype)
    else:
        samples = np.frombuffer(body, dtype, min(count, len(body) // dtype.itemsize))
    if len(samples) < count:
        raise OSError("image file is truncated")
    return samples.reshape(header.height, header.width, -1)


def _decode_jpeg2000(image: Image.Image, content: bytes) -> Frame:
    # The SIZ segment's field Ssiz holds the sign flag and the bit depth minus 1.
    is_signed, top_bit = divmod(content[content.index(b"\xff\x4f\xff\x51") + 42], 128)
    if (is_signed, top_bit) == (0, 7) or image.mode in ("P", "PA", "CMYK"):
        return extract_frame(image)
    white_level = None if is_signed else 2 ** (top_bit + 1) - 1
    return _build_frame(imagecodecs.jpeg2k_decode(content), image, white_level)


def _decode_jpeg(content: bytes) -> Image.Image:
    """Decode `content`. Pillow parses a header patched to 1x1, to avoid its pixel limit."""
    offset = _find_jpeg_size_offset(content)
    height, width = struct.unpack_from(">HH", content, offset)
    check_declared_size(height, width)
    header = JpegImageFile(io.BytesIO(content[:offset] + b"\0\1\0\1" + content[offset + 4 :]))
    image = Image.frombytes(header.mode, (width, height), content, "jpeg", header.tile[0].args)
    image.info = header.info
    return image


def _find_jpeg_size_offset(content: bytes) -> int:
    offset = 0
    while marker := _JPEG_MARKER.search(content, offset):
        if ord(marker[1]) in _JPEG_FRAME_MARKERS:
            return marker.end() + 3  # after the segment's length and the sample precision
        offset = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
    raise OSError("image file is truncated")


def _decode_large_webp(content: bytes) -> Image.Image:
    """Decode a still WebP image that exceeds Pillow's pixel limit."""
    chunks, offset = {}, 12
    while offset + 8 <= len(content):
        name, size = struct.unpack_from("<4sI", content, offset)
        chunks[name] = content[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2
    if b"ANIM" in chunks:
        raise InputError("it is an animated WebP over Pillow's pixel limit; save it as a TIFF")
    image = Image.fromarray(imagecodecs.webp_decode(content))
    metadata = {"exif": b"EXIF", "xmp": b"XMP "}
    image.info = {key: chunks[name] for key, name in metadata.items() if name in chunks}
    return image
