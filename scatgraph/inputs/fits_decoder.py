"""Opens the image extensions of a FITS file, with astropy."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scatgraph.arrays import Array
from scatgraph.extras import import_extra
from scatgraph.inputs.field_planes import Field


@contextmanager
def open_fits_fields(path: Path) -> Iterator[dict[str, Field]]:
    """Yield each image of the file at `path` by its EXTNAME, or its index if that is not unique."""
    fits = import_extra("astropy.io.fits")
    # astropy would scale 16-bit samples in float32, and ignore BLANK in unsigned ones.
    with (
        path.open("rb") as file,
        fits.open(file, memmap=False, do_not_scale_image_data=True, uint=False) as units,
    ):
        names = [unit.name for unit in units]
        fields = {}
        for index, (name, unit) in enumerate(zip(names, units, strict=True)):
            if unit.is_image:
                keys = [name, name.lower()] if name and names.count(name) == 1 else []
                key, *aliases = *keys, str(index)
                read = partial(_read_physical_values, unit)
                fields[key] = Field(unit.shape, read, aliases=tuple(aliases))
        yield {name: field for name, field in fields.items() if field.has_plane}


def _read_physical_values(unit: Any, key: tuple[slice, ...]) -> Array:
    # A section is one contiguous read only if it indexes the leading axes with integers.
    shape = [part.stop - part.start for part in key]
    first_range = next((axis for axis, length in enumerate(shape[:-1]) if length > 1), 0)
    indices = (*(part.start for part in key[:first_range]), *key[first_range:])
    stored: Array = unit.section[indices].reshape(shape)

    scale, offset = unit.header.get("BSCALE", 1), unit.header.get("BZERO", 0)
    if (scale, offset, stored.dtype.name) == (1, 2**63, "int64"):
        values = (stored.astype(np.uint64) + np.uint64(offset)).astype(float)  # without rounding
    elif (scale, offset) != (1, 0):
        values = stored.astype(float) * scale + offset
    else:
        values = stored
    if stored.dtype.kind in "iu" and (blank := unit.header.get("BLANK")) is not None:
        return np.where(stored == blank, np.nan, values)
    return values
