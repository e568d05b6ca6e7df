"""Opens the variables of NetCDF and HDF5 files, and reads `DataArray`s, with xarray."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.extras import import_extra
from scatgraph.inputs.field_planes import Field

if TYPE_CHECKING:
    from xarray import DataArray

# NetCDF stores this in the unwritten cells of a floating-point variable without a `_FillValue`.
_DEFAULT_FILL_VALUE = np.float64(15 * 2**119)
_DECODING = {"decode_times": False, "decode_timedelta": False}


@contextmanager
def open_variable_fields(path: Path, is_hdf5: bool) -> Iterator[dict[str, Field]]:
    """Yield each data variable of the file at `path`, by its name within the root group."""
    xarray = import_extra("xarray")
    options = {**_DECODING, "mask_and_scale": False, "decode_coords": "all", "cache": False}
    if is_hdf5:
        import_extra("h5py")
        import_extra("h5netcdf")
        groups = xarray.open_groups(path.resolve(), engine="h5netcdf", phony_dims="sort", **options)
    else:
        groups = {"/": xarray.open_dataset(path.resolve(), engine="scipy", **options)}
    with ExitStack() as stack:
        for dataset in groups.values():
            stack.enter_context(dataset)
        fields = {
            str(PurePosixPath(group, name)).removeprefix("/"): convert_data_array(array)
            for group, dataset in groups.items()
            for name, array in dataset.data_vars.items()
            if array.dtype.kind in "buifc"
        }
        yield {name: field for name, field in fields.items() if field.has_plane}


def convert_data_array(array: DataArray) -> Field:
    """Return `array` as a field. Any attributes for packing and missing values are applied."""
    if array.dtype.kind not in "buifc":
        raise InputError(f"expected a DataArray of numbers, not of {array.dtype}")
    xarray, variable = import_extra("xarray"), array.variable

    def read_values(key: tuple[slice, ...]) -> Array:
        block = variable[key].compute()
        if (
            block.dtype.kind == "i"
            and block.dtype.itemsize > 1
            and "missing_value" not in block.attrs
        ):
            # NetCDF's default fill value is 1 above the minimum, or 2 for 64 bits.
            fill_value = np.iinfo(block.dtype).min + 1 + (block.dtype.itemsize == 8)
            if "_Unsigned" not in block.attrs and (block.values == fill_value).any():
                block.attrs = {"_FillValue": fill_value} | block.attrs
        # xarray unpacks in the precision of these attributes, which is often float32.
        packing = {
            name: np.float64(block.attrs[name]).reshape(())
            for name in ("scale_factor", "add_offset")
            if name in block.attrs
        }
        block.attrs, block.encoding = block.attrs | packing, {}
        dataset = xarray.Dataset({"values": block})
        values: Array = xarray.decode_cf(dataset, decode_coords=False, **_DECODING)["values"].values
        is_unwritten = values == _DEFAULT_FILL_VALUE
        return np.where(is_unwritten, np.nan, values) if is_unwritten.any() else values

    return Field(variable.shape, read_values, tuple(map(str, variable.dims)))
