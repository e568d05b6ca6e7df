"""scatgraph: a declarative graph compiler for 2-D scattering networks."""

import importlib
from typing import TYPE_CHECKING

from scatgraph.errors import DeviceError, InputError, ModelError, ScatgraphError, SpecError
from scatgraph.migrations.finder import install_finder
from scatgraph.version import __version__

if TYPE_CHECKING:
    from scatgraph.api.compiling import compile, load
    from scatgraph.api.learning import evaluate, fit
    from scatgraph.api.network import Network, restore_network
    from scatgraph.api.synthesis import synthesize
    from scatgraph.scattering2d.frontend.entry import Scattering2D
    from scatgraph.separable import factorize
    from scatgraph.spec import Spec
    from scatgraph.transform import WaveletTransform

# Imported on first use, so that the command line starts quickly.
_MODULES_BY_NAME = {
    "Network": "scatgraph.api.network",
    "restore_network": "scatgraph.api.network",
    "compile": "scatgraph.api.compiling",
    "load": "scatgraph.api.compiling",
    "evaluate": "scatgraph.api.learning",
    "fit": "scatgraph.api.learning",
    "synthesize": "scatgraph.api.synthesis",
    "factorize": "scatgraph.separable",
    "Scattering2D": "scatgraph.scattering2d.frontend.entry",
    "Spec": "scatgraph.spec",
    "WaveletTransform": "scatgraph.transform",
}

__all__ = [
    "DeviceError",
    "InputError",
    "ModelError",
    "Network",
    "ScatgraphError",
    "Scattering2D",
    "Spec",
    "SpecError",
    "WaveletTransform",
    "__version__",
    "compile",
    "evaluate",
    "factorize",
    "fit",
    "load",
    "restore_network",
    "synthesize",
]

install_finder()


def __getattr__(name: str) -> object:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'scatgraph' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
