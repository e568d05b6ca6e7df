"""Resolves the module paths in stored pickles, none of which exists any more, to `objects.py`."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

_STORED_MODULES = {
    f"scatgraph.runtime.{name}"
    for name in ("differentiable", "network", "numpy_backend", "onnx_backend", "recipe")
}


class _StoredModuleFinder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in _STORED_MODULES:
            return None
        return importlib.util.spec_from_file_location(name, Path(__file__).with_name("objects.py"))


def install_finder() -> None:
    sys.meta_path.append(_StoredModuleFinder())
