"""Splits physical fields, which are arrays with any number of axes, into images of floats."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array, Floats
from scatgraph.errors import InputError, format_suggestion
from scatgraph.inputs.pixel_conversion import check_declared_size

# A cube is read in blocks of about this many samples, or of one image if that has more.
_BLOCK_SAMPLES = 1 << 22
_MAX_COMPONENT_COUNT = 4
_PLANE_AXIS_NAMES = ({"y", "lat", "latitude", "rlat"}, {"x", "lon", "longitude", "rlon"})


class Field(NamedTuple):
    """An array that is read on demand."""

    shape: tuple[int, ...]
    read: Callable[[tuple[slice, ...]], Array]  # returns physical values, with NaN where missing
    axis_names: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()  # other names that select it

    @property
    def has_plane(self) -> bool:
        return sum(length > 1 for length in self.shape) >= 2


def select_fields(fields: Mapping[str, Field], names: str | None, file_name: str) -> list[Field]:
    """Return the `fields` with the comma-separated `names`, or without `names` the only one."""
    if not fields:
        raise InputError("it contains no numeric array with two or more axes")
    if names is None:
        if len(fields) > 1:
            listing = ", ".join(f"{name} {field.shape}" for name, field in fields.items())
            raise InputError(
                f"it contains several arrays: {listing}; name one after a colon, as in"
                f" {file_name}:{next(iter(fields))}"
            )
        return list(fields.values())
    keys = [name.removeprefix("/") for name in names.split(",")]
    selectable = {alias: field for field in fields.values() for alias in field.aliases} | {**fields}
    for key in keys:
        if key not in selectable:
            raise InputError(
                f"it has no array called {key!r} with two or more axes;"
                f" {format_suggestion(key, fields)}"
            )
    return [selectable[key] for key in keys]


def read_planes(fields: Sequence[Field], channels: int) -> Iterator[Floats]:
    """Yield the images of `fields`, of shape (`channels`, H, W). Several fields are channels."""
    if len(fields) == 1:
        yield from _read_field(fields[0], channels)
        return
    if len(fields) != channels:
        raise InputError(f"{len(fields)} arrays are named, and `input.channels` is {channels}")
    if len({field.shape for field in fields}) > 1:
        shapes = " and ".join(str(field.shape) for field in fields)
        raise InputError(f"the arrays have the shapes {shapes}, and channels need equal shapes")
    for planes in zip(*(_read_field(field, 1) for field in fields), strict=True):
        yield np.concatenate(planes)


def _read_field(field: Field, channels: int) -> Iterator[Floats]:
    shape, plane_axes = field.shape, _find_plane_axes(field)
    height, width = (shape[axis] for axis in plane_axes)
    check_declared_size(height, width)
    batch_axes = [axis for axis, size in enumerate(shape) if axis not in plane_axes and size != 1]
    channel_axes = [axis for axis in batch_axes if shape[axis] == channels][-1:]
    if channels > 1 and not channel_axes:
        raise InputError(f"its shape {shape} has no axis for the network's {channels} channels")
    batch_axes = [axis for axis in batch_axes if axis not in channel_axes]
    image_axes = [*channel_axes, *plane_axes]

    steps = dict.fromkeys(batch_axes, 1)
    block_size = _BLOCK_SAMPLES // max(1, math.prod((channels, height, width)))
    for axis in reversed(batch_axes):
        steps[axis] = max(1, min(block_size, shape[axis]))
        block_size //= max(1, shape[axis])
    slices = [
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for axis, length in enumerate(shape)
        for step in [steps.get(axis, max(1, length))]
    ]
    for key in itertools.product(*slices):
        block = np.moveaxis(field.read(key), image_axes, range(-len(image_axes), 0))
        # Unsigned integers would be scaled as pixels, so all values become floats.
        dtype = np.result_type(block.dtype, np.float32)
        yield from block.astype(dtype, order="C", copy=False).reshape(-1, channels, height, width)


def _find_plane_axes(field: Field) -> list[int]:
    """Return the axes of the rows and the columns."""
    shape = field.shape
    if len(shape) < 2:
        raise InputError(f"its shape is {shape}, and an image needs two axes")
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    named_axes = [
        axis
        for names in _PLANE_AXIS_NAMES
        for axis, name in enumerate(field.axis_names)
        if name.lower() in names and axis in axes
    ]
    if len(named_axes) == 2:
        return named_axes
    if len(axes) > 2 and shape[axes[-1]] <= _MAX_COMPONENT_COUNT < shape[axes[-2]]:
        return axes[-3:-1]  # the last axis holds the components of a vector or a colour
    return axes[-2:] if len(axes) >= 2 else [len(shape) - 2, len(shape) - 1]
