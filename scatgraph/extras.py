"""Imports optional packages, and recognises their objects without importing them."""

import importlib
import sys
from typing import Any

from scatgraph.errors import ScatgraphError

_EXTRAS_BY_PACKAGE = {
    **dict.fromkeys(("dask", "distributed", "zarr"), "dask"),
    **dict.fromkeys(("astropy", "h5netcdf", "h5py", "xarray"), "fields"),
}


def import_extra(name: str) -> Any:
    """Import the module `name`, or raise an error that names the extra which installs it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        package = name.partition(".")[0]
        raise ScatgraphError(
            f"{package} is not installed; in the scatgraph checkout, run:"
            f' pip install ".[{_EXTRAS_BY_PACKAGE[package]}]"'
        ) from None


def is_instance(value: object, module_name: str, class_name: str) -> bool:
    """Test the type without an import: no instance exists before its module is imported."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))
