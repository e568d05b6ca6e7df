"""New pickles name only public objects, so that internal modules can move."""

import pickle
import pickletools

import pytest

import scatgraph
import scatgraph.sklearn
import scatgraph.torch
from tests.support import compile_scattering, generate_gratings

IMAGES, LABELS = generate_gratings(2, 12)
SCATTERING = {"op": "scattering", "scales": 1, "orientations": 2}
CLASSIFIER = {"layers": [SCATTERING, {"op": "linear"}]}


def list_scatgraph_globals(instance):
    # Protocol 3 is the last in which an opcode's argument holds the module and the name.
    opcodes = pickletools.genops(pickle.dumps(instance, protocol=3))
    names = {argument.replace(" ", ".") for code, argument, _ in opcodes if code.name == "GLOBAL"}
    return {name.removeprefix("scatgraph.") for name in names if name.startswith("scatgraph")}


def test_a_network_names_only_restore_network(tmp_path):
    fitted = scatgraph.fit(CLASSIFIER, IMAGES, LABELS)
    fitted.save(tmp_path / "model.onnx")
    for instance in (compile_scattering(None), fitted, scatgraph.load(tmp_path / "model.onnx")):
        assert len(instance(IMAGES)) == len(IMAGES)
        assert list_scatgraph_globals(instance) == {"restore_network"}


@pytest.mark.parametrize("name", ["ScatteringTransformer", "ScatteringClassifier"])
def test_an_estimator_names_only_its_class_and_restore_network(name):
    estimator = getattr(scatgraph.sklearn, name)(scales=1, orientations=2).fit(IMAGES, LABELS)
    assert list_scatgraph_globals(estimator) == {f"sklearn.{name}", "restore_network"}


def test_a_module_names_only_its_class_and_restore_network():
    module = scatgraph.fit(CLASSIFIER, IMAGES, LABELS).torch()
    assert list_scatgraph_globals(module) == {"torch.Module", "restore_network"}


@pytest.mark.parametrize("frontend", ["numpy", "torch", "jax", "sklearn"])
def test_scattering2d_names_only_its_class(frontend):
    scattering = scatgraph.Scattering2D(1, (8, 8), frontend=frontend)
    assert list_scatgraph_globals(scattering) == {f"{frontend}.Scattering2D"}


def test_a_newer_payload_version_is_refused():
    restore_network, (payload,) = compile_scattering(None).__reduce__()
    version = payload["version"]
    message = f"version {version + 1}, and this scatgraph reads up to {version}; upgrade scatgraph"
    with pytest.raises(scatgraph.ModelError, match=message):
        restore_network({"version": version + 1})
