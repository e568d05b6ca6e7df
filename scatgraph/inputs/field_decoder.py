"""Decodes FITS, HDF5 and NetCDF files to physical values."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from scatgraph.arrays import Floats
from scatgraph.inputs.field_planes import Field, read_planes, select_fields
from scatgraph.inputs.fits_decoder import open_fits_fields
from scatgraph.inputs.xarray_decoder import open_variable_fields


def open_fields(path: Path, file_format: str) -> AbstractContextManager[dict[str, Field]]:
    """Return a context that yields the arrays in the file at `path` that have a plane, by name."""
    if file_format == "FITS":
        return open_fits_fields(path)
    return open_variable_fields(path, is_hdf5=file_format == "HDF5")


def decode_field_file(
    path: Path, file_format: str, array_names: str | None, channels: int
) -> Iterator[Floats]:
    """Yield the images (`channels`, H, W) of the arrays `array_names`, or of the only array."""
    with open_fields(path, file_format) as fields:
        yield from read_planes(select_fields(fields, array_names, path.name), channels)
