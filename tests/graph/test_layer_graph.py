"""Layer graphs come from shapes alone, at a fixed or a free image size."""

import pytest

from scatgraph.filters.bank import Bank
from scatgraph.filters.families import FAMILIES
from scatgraph.graph.layer_graph import build_layer_graph
from scatgraph.sampling import stencils
from scatgraph.spec.document import Document
from scatgraph.steps.passes.pipeline import run_passes
from tests.bundled_specs import BUNDLED_SPECS
from tests.conftest import ROOT


@pytest.fixture(params=BUNDLED_SPECS)
def bundled_spec(request):
    return Document.read(ROOT / "specs" / f"{request.param}.yaml").spec


def test_a_free_size_gives_the_same_labels_as_a_fixed_size(bundled_spec):
    def list_labels(shape):
        graph = build_layer_graph(bundled_spec, shape)
        paths = {name: result.paths for name, result in graph.results.items()}
        # A classifier's output hides its features, so the layers' own labels count too.
        return paths, {
            name: [
                {key: label for key, label in group.labels.items() if key not in ("row", "column")}
                for group in groups
            ]
            for name, groups in graph.groups.items()
        }

    assert list_labels(None) == list_labels(bundled_spec.input.shape or (96, 128))


@pytest.mark.parametrize("shape", [None, (256, 384)], ids=str)
def test_no_filter_or_spatial_matrix_is_computed(bundled_spec, shape, monkeypatch):
    def fail_test(self, *_):
        pytest.fail(f"the coefficients of {self} were computed")

    monkeypatch.setattr(Bank, "gain", property(fail_test))
    for family in FAMILIES.values():
        monkeypatch.setattr(family, "build_kernel", fail_test)
        monkeypatch.setattr(family, "compute_response_before_gain", fail_test)
    for stencil_type in (*stencils.SampledStencil.__subclasses__(), stencils.Interpolation):
        monkeypatch.setattr(stencil_type, "build_matrix", fail_test)
    graph = build_layer_graph(bundled_spec, shape)
    outputs = run_passes(graph.step_graph).outputs
    for name, result in graph.results.items():
        assert outputs[name].type.axes["channel"] == len(result.paths)
