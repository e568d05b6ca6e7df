"""Reads the images of a multi-dimensional TIFF series one at a time, by its declared axes."""

import math
from collections.abc import Iterator

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from scatgraph.arrays import Array
from scatgraph.errors import InputError


def read_series_images(
    file: TiffFile, series: TiffPageSeries, join_channels: bool
) -> Iterator[Array]:
    """Yield each image of `series` in `file`, as an array of shape (channels, height, width).

    If `join_channels` is false, each page along the axis C is an image of its own.
    """
    axes, shape, page_size = series.axes, series.shape, series.keyframe.size
    # The inner axes cover whole pages and include X and Y. The outer axes index those pages.
    split = min(axes.index("Y"), axes.index("X"))
    while math.prod(shape[split:]) % page_size:
        split -= 1
    indices = np.arange(series.size // page_size).reshape(*shape[:split], -1)
    channel_count = 1
    if join_channels and "C" in axes[:split]:
        channel_count = shape[axes.index("C")]
        indices = np.moveaxis(indices, axes.index("C"), -2)
    for group in indices.reshape(-1, channel_count * indices.shape[-1]):
        pages = [page for index in group if (page := _read_page(file, series, index)) is not None]
        if not pages:  # the other files of a multi-file series give their own images
            continue
        if len(pages) < len(group):
            raise InputError(
                f"it holds {len(pages)} of the {len(group)} pages of an image with the axes {axes};"
                " save all channels in one file"
            )
        block = pages[0] if len(pages) == 1 else np.stack(pages)
        block = series.transform(block) if series.transform else block
        yield from split_images(block.reshape(channel_count, *shape[split:]), "C" + axes[split:])


def split_images(block: Array, axes: str) -> Array:
    """Return `block`, whose axes have tifffile's codes `axes`, with shape (N, C, H, W)."""
    channel_axes = [index for index, code in enumerate(axes) if code in "CS"]
    image_axes = [*channel_axes, axes.index("Y"), axes.index("X")]
    channel_count = math.prod(block.shape[index] for index in channel_axes)
    block = np.moveaxis(block, image_axes, range(-len(image_axes), 0))
    return block.reshape(-1, channel_count, *block.shape[-2:])


def list_page_offsets(file: TiffFile, series: TiffPageSeries) -> list[int]:
    """Return the offsets of the pages of `file` that belong to `series`, at any resolution."""
    return [
        page.offset
        for level in series.levels
        for page in (
            [level.keyframe] if level.is_truncated else level[: level.size // level.keyframe.size]
        )
        if page is not None and page.parent is file
    ]


def _read_page(file: TiffFile, series: TiffPageSeries, index: int) -> Array | None:
    if series.is_truncated:  # only the first page has tags, and the others' samples follow its own
        keyframe = series.keyframe
        offset = keyframe.dataoffsets[0] + int(index) * keyframe.nbytes
        if offset + keyframe.nbytes > file.filehandle.size:
            raise OSError("image file is truncated")
        file.filehandle.seek(offset)
        return file.filehandle.read_array(file.byteorder + series.dtype.char, keyframe.size)
    page = series[index]
    return page.asarray(maxworkers=1) if page is not None and page.parent is file else None
