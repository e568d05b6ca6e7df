"""Any spec either compiles and gives the right numbers, or is rejected with a `SpecError`."""

import copy

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import scatgraph
from scatgraph.backends.tensor.lowering.strategies import STRATEGIES
from scatgraph.spec.document import Document
from tests import support
from tests.backends.step_interpreter import interpret_steps
from tests.backends.tensor.support import TENSOR_TARGETS
from tests.support import (
    TARGETS,
    compute_errors_by_order,
    compute_reference_features,
    compute_relative_error,
    generate_natural_image,
    generate_noise,
)

SMALL_SCATTERING = {"op": "scattering", "scales": 1, "orientations": 4}
LAYERS = [
    *[{"op": "spatial", "scales": 2, "orientations": 4}] * 3,
    *({"op": op} for op in ("spatial", "se2", "product", "orbit", "relu", "concat", "flatten")),
    *({"op": "average", "angle": angle} for angle in (False, False, True, "all", 1)),
    *({"op": "average", "space": space, "angle": True} for space in ("global", "none")),
    *({"op": "pool", "mode": m, "size": s} for m in ("mean", "max") for s in ("global", 2, [1, 3])),
    *({"op": "normalize", "by": by, "epsilon": 0.1} for by in ("parent", "l1", "l2")),
    *({"op": "color", "to": to} for to in ("grey", "yuv")),
    *(SMALL_SCATTERING | {"kind": kind} for kind in ("translation", "joint", "separable")),
    SMALL_SCATTERING | {"wavelet": "filter_bank", "scales": 2},
    {"op": "log", "epsilon": 0.1},
    {"op": "standardize"},
    {"op": "resize", "size": [9, 12]},
    {"op": "conv", "out_channels": 3, "padding": "same"},
    {"op": "separable_conv", "out_channels": 1, "kernel": [1, 2], "stride": 2},
    {"op": "dilations", "factors": [1, 1.5], "layers": [SMALL_SCATTERING | {"average": "global"}]},
    {"op": "domain_size_pool", "sizes": [4, 6], "layers": [{"op": "relu"}]},
]
SETTINGS = [
    *[{}] * 3,
    {"convention": "kymatio"},
    {"boundary": "zero", "oversampling": 1},
    {"boundary": "periodic", "oversampling": "full"},
    {"dtype": "float64"},
]


@st.composite
def draw_spec(draw):
    names, layers = ["input"], []
    for index in range(draw(st.integers(1, 5))):
        sources = draw(st.none() | st.lists(st.sampled_from(names), min_size=1, unique=True))
        names.append(f"layer{index}")
        layers.append(draw(st.sampled_from(LAYERS)) | {"name": names[-1], "from": sources})
    shape = draw(st.sampled_from([(16, 16), (13, 22), (9, 8)]))
    image = {"shape": shape, "channels": draw(st.sampled_from([1, 3]))}
    return {"input": image, "layers": layers, "outputs": names, **draw(st.sampled_from(SETTINGS))}


def try_compile(spec, target="numpy", strategy=None):
    """Return the network, or None if `spec` is rejected."""
    try:
        return scatgraph.compile(spec, target, strategy=strategy)
    except scatgraph.SpecError:
        return None


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=30)
@given(draw_spec(), st.sampled_from([None, *STRATEGIES]))
def test_any_spec_matches_the_step_interpreter(target, spec, strategy):
    compiled = try_compile(spec, target, strategy if target in TENSOR_TARGETS else None)
    assume(compiled is not None)
    images = generate_noise(2, spec["input"]["channels"], *spec["input"]["shape"])
    outputs = compiled(images)
    references = interpret_steps(compiled.definition.graph.step_graph, image=images)
    for name, paths in compiled.paths.items():
        assert outputs[name].shape[:2] == (2, len(paths))
        assert (
            compute_relative_error(outputs[name], references[name], floor=0.01)
            < compiled.spec.tolerance
        )
        assert len({tuple(path.items()) for path in paths}) == len(paths)
    assert "Totals" in str(compiled.plan)


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "joint"},
        {"kind": "product", "boundary": "periodic"},
        {"kind": "separable", "boundary": "zero"},
        {"wavelet": "cauchy"},
    ],
    ids=str,
)
def test_the_step_interpreter_matches_the_reference(fields):
    fields, image = {"orientations": 4} | fields, generate_noise(12, 16)
    compiled = support.compile_scattering(image.shape, "numpy", **fields)
    (actual,) = interpret_steps(
        compiled.definition.graph.step_graph, image=image[None, None]
    ).values()
    assert (
        compute_relative_error(actual[0], compute_reference_features(compiled, image, **fields))
        < 1e-8
    )


FIELDS = {
    "kind": st.sampled_from(["translation", "separable", "joint", "product"]),
    "scales": st.integers(1, 3),
    "orientations": st.integers(1, 6),
    "order": st.integers(0, 2),
}
OPTIONAL_FIELDS = {
    "average": st.sampled_from(["window", "global"]),
    "wavelet": st.sampled_from(["morlet", "gabor", "cauchy", "filter_bank"]),
    "boundary": st.sampled_from(["symmetric", "periodic", "zero"]),
    "oversampling": st.sampled_from([0, 1, 5, "full"]),
    "paths": st.sampled_from(["increasing", "non_decreasing", "all"]),
    "per_octave": st.integers(1, 2),
    "angular_scales": st.integers(1, 2),
    "sigma": st.floats(0.6, 1.2),
    "xi": st.floats(1.5, 3),
    "slant": st.floats(0.5, 2),
    "dtype": st.sampled_from(["float32", "float64"]),
}
SHAPES = st.tuples(st.integers(4, 20), st.integers(4, 20))


@settings(max_examples=30)
@given(SHAPES, st.fixed_dictionaries(FIELDS, optional=OPTIONAL_FIELDS), st.sampled_from(TARGETS))
def test_any_scattering_matches_the_reference(shape, fields, target):
    compiled = try_compile(support.make_scattering_spec(shape, **fields), target)
    assume(compiled is not None and len(compiled.paths) < 400)  # the reference is slow
    image = generate_natural_image(shape)
    errors = compute_errors_by_order(
        compiled, compiled(image)[0], compute_reference_features(compiled, image, **fields), image
    )
    assert max(errors) < compiled.spec.tolerance


def make_cell_reduction(reduce):
    return lambda values: reduce(
        values.reshape(len(values), -1, 2, values.shape[2] // 2, 2), axis=(2, 4)
    )


DEFINITIONS = [
    ({"op": "relu"}, lambda values: np.maximum(values, 0)),
    (
        {"op": "log", "epsilon": 0.1},
        lambda values: np.log(abs(values) + 0.1 * (abs(values).mean() or 1)),
    ),
    (
        {"op": "standardize"},
        lambda values: (values - values.mean()) / (values.std() if np.ptp(values) else 1),
    ),
    ({"op": "normalize", "by": "l1"}, lambda values: values / (abs(values).sum() or 1)),
    ({"op": "normalize", "by": "l2"}, lambda values: values / (np.linalg.norm(values) or 1)),
    ({"op": "normalize", "by": "sqrt"}, lambda values: np.sign(values) * np.sqrt(abs(values))),
    ({"op": "pool", "size": 2}, make_cell_reduction(np.mean)),
    ({"op": "pool", "size": 2, "mode": "max"}, make_cell_reduction(np.max)),
    ({"op": "pool"}, lambda values: values.reshape(len(values), -1).mean(axis=1)),
    ({"op": "pool", "mode": "max"}, lambda values: values.reshape(len(values), -1).max(axis=1)),
    ({"op": "flatten"}, np.ravel),
]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(DEFINITIONS), min_size=1, max_size=5), st.sampled_from(TARGETS))
def test_any_layers_after_scattering_match_their_definitions(chain, target):
    fields = {"orientations": 2, "dtype": "float64"}
    compiled = try_compile(
        support.make_scattering_spec((16, 16), then=[layer for layer, _ in chain], **fields), target
    )
    assume(compiled is not None)
    image = generate_noise(16, 16)
    reference = compute_reference_features(
        support.compile_scattering((16, 16), "numpy", **fields), image, **fields
    )
    for _, definition in chain:
        reference = definition(reference)
    assert compute_relative_error(compiled(image)[0], reference, floor=0.01) < 1e-7


EDGE_CASE_SCALARS = [
    None,
    True,
    0,
    -1,
    1,
    2,
    7,
    0.5,
    10**30,
    1e308,
    np.nan,
    "",
    "2",
    "input",
    "all",
    "é\0",
]
EDGE_CASE_COLLECTIONS = [
    [],
    [1],
    [2, 3],
    [[]],
    ["input", "input"],
    {},
    {"op": "log"},
    [{"op": "flatten"}],
]
EDGE_CASE_VALUES = st.sampled_from(EDGE_CASE_SCALARS + EDGE_CASE_COLLECTIONS)


@settings(max_examples=200)
@given(st.data())
def test_any_value_in_any_field_works_or_is_rejected(data):
    layer = copy.deepcopy(data.draw(st.sampled_from(LAYERS)))
    spec = {"input": {"shape": [8, 8]}, "layers": [dict(SMALL_SCATTERING), layer]}
    model = scatgraph.Spec.model_validate(spec)
    sections = [(spec, model), (spec["input"], model.input), (layer, model.layers[1])]
    section, section_model = data.draw(st.sampled_from(sections))
    section[data.draw(st.sampled_from(list(type(section_model).model_fields)))] = data.draw(
        EDGE_CASE_VALUES
    )
    if compiled := try_compile(spec):
        outputs = compiled(
            generate_noise(
                1, compiled.spec.input.channels, *(compiled.spec.input.shape or (32, 32))
            )
        )
        for output in outputs.values() if isinstance(outputs, dict) else [outputs]:
            assert np.isfinite(output).all()


TEXT = "input: {shape: [8, 8]}\nlayers:\n  - &a {op: spatial, scales: 1}\n  - <<: *a\n    name: b\n"
SPECIAL_CHARACTERS = "\t\n\r :-[]{},&*!?|>#%@'\"\\\0\xa0"
INSERTIONS = [*SPECIAL_CHARACTERS, "", "!!int ", "!!bool ", "<<: ", "---\n", "2024-13-01"]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(TEXT)), st.sampled_from(INSERTIONS)), max_size=3))
def test_any_edited_yaml_parses_or_names_its_file(tmp_path_factory, edits):
    text, path = TEXT, tmp_path_factory.getbasetemp() / "edited.yaml"
    for index, insertion in edits:
        text = text[:index] + insertion + text[index + (not insertion) :]
    path.write_bytes(text.encode())
    try:
        spec, message = Document.read(path).spec, None
    except scatgraph.SpecError as spec_error:
        spec, message = None, str(spec_error)
    assert spec.layers[0].op == "spatial" if spec else message.startswith(f"{path}:")
