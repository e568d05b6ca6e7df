"""Decodes TIFF files by the axes, white level and missing value that they declare."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from scatgraph.arrays import Array
from scatgraph.inputs.pillow_decoder import extract_frame
from scatgraph.inputs.pixel_conversion import Alpha, Frame, check_declared_size
from scatgraph.inputs.tiff_series import list_page_offsets, read_series_images, split_images

_ALPHAS: dict[int, Alpha] = {
    EXTRASAMPLE.UNASSALPHA: "straight",
    EXTRASAMPLE.ASSOCALPHA: "premultiplied",
}
_TIFFFILE_PHOTOMETRICS = {
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.SEPARATED,
}
# tifffile infers these series from the pages' shapes, which can reorder pages, or take a smaller
# page for a preview.
_INFERRED_SERIES_KINDS = {"generic", "geotiff", "uniform"}


def read_tiff_frames(path: Path, channels: int) -> Iterator[Frame]:
    """Yield each image of the TIFF file at `path`, for a network that takes `channels` channels."""
    with TiffFile(path) as file:
        pages = [frame.aspage() for frame in file.pages]
        if not pages or _is_truncated(file, pages):
            raise OSError("image file is truncated")
        # Previews count only in a file that holds nothing else.
        pages = [page for page in pages if not _is_preview(page)] or pages
        for page in pages:
            check_declared_size(page.imagelength, page.imagewidth)
        series_offsets = set()
        for series in filter(_has_declared_axes, file.series):
            series_offsets.update(list_page_offsets(file, series))
            yield from _read_series(file, series, channels)
        for page in pages:
            if page.offset not in series_offsets:
                yield from _read_page(page, path)


def get_white_level(bit_depth: int, max_sample_value: int | tuple[int, ...] | None) -> int:
    """Return the white level of `bit_depth`-bit unsigned samples with the tag `max_sample_value`.

    Some writers store the image's maximum in that tag, so only a value of 2^n - 1 is a level.
    """
    full_scale: int = 2**bit_depth - 1
    declared = int(np.max(max_sample_value or full_scale))
    return declared if 0 < declared < full_scale and (declared + 1).bit_count() == 1 else full_scale


def mark_missing_values(frame: Frame, nodata: str | None) -> Frame:
    """Return `frame` with the pixels that hold `nodata`, the text of GDAL_NODATA, as missing."""
    if not nodata:
        return frame
    value = float(nodata.replace(",", "."))
    colours = frame.pixels[:-1] if frame.alpha else frame.pixels
    with np.errstate(over="ignore"):
        is_missing = np.isnan(colours) if np.isnan(value) else colours == value
    return frame._replace(is_missing=is_missing.any(axis=0)) if is_missing.any() else frame


def _is_preview(page: TiffPage) -> bool:
    return page.is_reduced or page.is_mask


def _is_truncated(file: TiffFile, pages: list[TiffPage]) -> bool:
    """Return whether data is missing, which tifffile and the JPEG decoder do not report."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        return True
    image_count = (file.imagej_metadata or {}).get("images", 1)
    if image_count > len(pages) * pages[0].samplesperpixel and not file.series[0].is_truncated:
        return True
    return any(
        offset + count > file.filehandle.size
        for page in pages
        if page.compression != COMPRESSION.NONE
        for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False)
    )


def _is_decodable(page: TiffPage) -> bool:
    """Return whether tifffile gives samples that `_build_frame` can interpret."""
    is_jpeg_colour = (page.photometric, page.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG)
    return page.compression in TIFF.DECOMPRESSORS and (
        page.photometric in _TIFFFILE_PHOTOMETRICS or (is_jpeg_colour and page.axes == "YXS")
    )


def _has_declared_axes(series: TiffPageSeries) -> bool:
    return (
        series.kind not in _INFERRED_SERIES_KINDS
        and {"X", "Y"} <= set(series.axes)
        and series.size > 0
        and _is_decodable(series.keyframe)
        and not _is_preview(series.keyframe)
    )


def _read_series(file: TiffFile, series: TiffPageSeries, channels: int) -> Iterator[Frame]:
    check_declared_size(series.sizes["Y"], series.sizes["X"])
    keyframe = series.keyframe
    # Writers label a plain stack's axis C by default, so a grey network takes each of its pages.
    join_channels = channels > 1 and keyframe.samplesperpixel == 1
    significant_bits = series.attrs.get("bitspersample") if series.kind == "ome" else None
    for pixels in read_series_images(file, series, join_channels):
        yield _build_frame(pixels, keyframe, significant_bits)


def _read_page(page: TiffPage, path: Path) -> Iterator[Frame]:
    """Decode `page` with tifffile, or with Pillow for a colour space that tifffile lacks."""
    if _is_decodable(page):
        for pixels in split_images(page.asarray(maxworkers=1), page.axes):
            yield _build_frame(pixels, page)
        return
    with path.open("rb") as stream, Image.open(stream, formats=["TIFF"]) as image:
        image.seek(page.index)
        yield extract_frame(image)


def _build_frame(pixels: Array, page: TiffPage, significant_bits: int | None = None) -> Frame:
    alpha = _ALPHAS.get(page.extrasamples[-1]) if page.extrasamples else None
    frame = Frame(pixels, alpha, page.tags.valueof("Orientation", 1))
    frame = mark_missing_values(frame, page.tags.valueof("GDAL_NODATA"))
    if page.photometric == PHOTOMETRIC.PALETTE and len(pixels) == page.samplesperpixel:
        return frame._replace(pixels=_apply_palette(pixels, page))
    white_level = 1
    if pixels.dtype.kind == "u":
        bit_depth = (
            page.bitspersample if isinstance(page.bitspersample, int) else 8 * pixels.itemsize
        )
        bit_depth = min(bit_depth, significant_bits or bit_depth)
        white_level = get_white_level(bit_depth, page.tags.valueof("MaxSampleValue"))
        frame = frame._replace(white_level=white_level)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colours = pixels[:-1] if alpha else pixels
        colours[...] = ~colours if pixels.dtype.kind == "b" else white_level - colours
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        inks = pixels / white_level
        rgb = np.concatenate([(1 - inks[:3]) * (1 - inks[3]), inks[4:]])
        return frame._replace(pixels=rgb, white_level=None)
    return frame


def _apply_palette(pixels: Array, page: TiffPage) -> Array:
    palette = np.asarray(page.colormap, np.uint16)
    if not (palette % 256).any():  # 8-bit colours, which Pillow and ImageJ store in the high byte
        palette = palette // 256 * 257
    elif palette.max() < 256:  # 8-bit colours in the low byte
        palette = palette * 257
    extra_samples = pixels[1:].astype(np.uint16) * (65535 // (2**page.bitspersample - 1))
    return np.concatenate([palette.take(pixels[0], axis=1), extra_samples])
