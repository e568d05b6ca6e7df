"""The public names, their annotations and their docstrings."""

import inspect
import re
from annotationlib import Format, call_evaluate_function, get_annotations
from functools import cached_property
from importlib import import_module
from typing import Any, TypeAliasType

import pytest

PUBLIC_NAMES = {
    "scatgraph": """DeviceError InputError ModelError Network ScatgraphError Scattering2D Spec
        SpecError WaveletTransform __version__ compile evaluate factorize fit load
        restore_network synthesize""",
    "scatgraph.jax": "NetworkFunction Scattering2D",
    "scatgraph.numpy": "Scattering2D",
    "scatgraph.sklearn": """Scattering2D ScatteringClassifier ScatteringRegressor
        ScatteringTransformer""",
    "scatgraph.torch": "Module Scattering2D",
    "scatgraph.viz": """draw_layers draw_plan plot_disk plot_filters plot_littlewood_paley plot_maps
        plot_predictions""",
}
# Users receive these classes from `evaluate`, and do not import them.
RESULT_CLASSES = {
    "scatgraph.learn.results": """AnomalyEvaluation Evaluation RegressionEvaluation
        SegmentationEvaluation"""
}


def list_functions(public_object):
    """Return a function itself, or the public methods and properties of a class."""
    if not inspect.isclass(public_object):
        return [public_object] if inspect.isfunction(public_object) else []
    functions = []
    for base in public_object.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property):
                member = member.fget if isinstance(member, property) else member.func
            is_public = not name.startswith("_") or name in ("__init__", "__new__", "__call__")
            if is_public and inspect.isfunction(function := inspect.unwrap(member)):
                functions.append(function)
    # Generated methods, such as a dataclass's `__init__`, have no source file.
    source_directory = import_module("scatgraph").__path__[0]
    return [f for f in functions if f.__code__.co_filename.startswith(source_directory)]


FUNCTIONS = {
    f"{function.__module__}.{function.__qualname__}": function
    for module_name, names in (PUBLIC_NAMES | RESULT_CLASSES).items()
    for name in names.split()
    for function in list_functions(getattr(import_module(module_name), name))
    if not name.endswith("Error")
}
del FUNCTIONS["scatgraph.api.network.Network.__init__"]  # `compile`, `load` and `fit` call it


@pytest.mark.parametrize("module_name", PUBLIC_NAMES)
def test_public_names(module_name):
    assert sorted(import_module(module_name).__all__) == PUBLIC_NAMES[module_name].split()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_annotations_and_docstring(name):
    function = FUNCTIONS[name]
    annotations = get_annotations(function, format=Format.STRING)
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    parameter_names = [key for key in parameters if key not in ("self", "cls")]
    assert list(annotations) == [*parameter_names, "return"]
    for type_name in re.findall(r"\w+", " ".join(annotations.values())):
        value = function.__globals__.get(type_name)
        assert value is not Any
        if isinstance(value, TypeAliasType):
            assert call_evaluate_function(value.evaluate_value, Format.STRING) != "Any"

    documented = function
    if function.__name__ == "__init__" and not function.__doc__:  # then its class names the Args
        documented = function.__globals__[function.__qualname__.partition(".")[0]]
    docstring = inspect.getdoc(documented)
    assert docstring
    arguments = docstring.partition("Args:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    \**(\w+): ", arguments, re.MULTILINE) == parameter_names
    if parameter_names and annotations["return"] != "None":
        assert "Returns:\n" in docstring
