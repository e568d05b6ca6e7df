"""The accepted spellings of a spec, and the error messages for invalid ones."""

# ruff: noqa: E501 - the table of messages reads best with one case a line

import json
import re

import pydantic
import pytest

import scatgraph
from scatgraph.spec import Input, Pool, Scattering, Spatial, Spec
from scatgraph.spec.catalogue import is_fitted
from scatgraph.spec.document import Document
from tests.conftest import BUNDLED_CLASSIFIERS, ROOT
from tests.support import generate_noise, make_scattering_spec

VALID_SPEC = (
    "input: {shape: [32, 32]}\ntolerance: 0.0001\nlayers:\n  - {op: scattering, scales: 2}\n"
)
HEADER = "input: {shape: [32, 32]}\nlayers:\n"


@pytest.fixture
def compile_yaml(tmp_path):
    def compile_text(text):
        (tmp_path / "net.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return scatgraph.compile(tmp_path / "net.yaml")

    return compile_text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_SPEC,
        VALID_SPEC.replace("\n", "\r\n"),
        VALID_SPEC.encode("utf-16"),
        VALID_SPEC.replace("0.0001", "1e-4"),
        VALID_SPEC.replace("2}", '"2"}  # two octaves'),
        VALID_SPEC.replace("[32, 32]", "32x32"),
        VALID_SPEC.replace("[32, 32]", "[&side 32, *side]"),
        VALID_SPEC.replace("scattering", "Scattering, kind: Translation"),
        VALID_SPEC.replace("[32, 32]", '"32 × 32"').replace("0.0001", "'1E-4'"),
        "# A comment\n---\n" + VALID_SPEC + "...\n",
        VALID_SPEC.replace("op: scattering", "<<: {op: scattering, scales: 5}"),
        json.dumps({"input": {"shape": [32, 32]}, "layers": [{"op": "scattering", "scales": 2}]}),
    ],
)
def test_all_spellings_give_one_spec(text, compile_yaml):
    assert compile_yaml(text).spec == Spec(
        input=Input(shape=(32, 32)), layers=[Scattering(scales=2)]
    )


def test_anchors_and_merge_keys_share_fields(compile_yaml):
    first = "  - &bank {op: spatial, scales: 2, wavelet: Gabor}\n"
    net = compile_yaml(HEADER + first + "  - {<<: *bank, orientations: 4}\n")
    assert net.spec.layers[1] == Spatial(scales=2, wavelet="gabor", orientations=4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "  - op: scattering\n    J: 2\n", "4: layers[0].J: unknown field 'J'; did you mean 'scales'"),
        (HEADER + "  - {op: spatial, scales: 2, L: 4}\n", "3: layers[0].L: unknown field 'L'; did you mean 'orientations'"),
        (HEADER + "  - {op: scatering}\n", "3: layers[0].op: unknown op 'scatering'; did you mean 'scattering'"),
        (HEADER + "  - {scales: 2}\n", "3: layers[0]: a layer needs an `op`"),
        (HEADER + "  - scattering\n", "3: layers[0]: expected fields"),
        (HEADER + "  - {op: scattering}\n", "3: layers[0].scales: `scales` is required"),
        (HEADER + "  - op: scattering\n\n    scales: 0\n", "5: layers[0].scales: expected greater than or equal to 1, not 0"),
        (HEADER + "  - op: scattering\n    scales: 6\n", "4: layers[0].scales: 6 scales need sides of at least 64 pixels; 32x32 allows at most 5"),
        (HEADER + "  - {op: scattering, scales: true}\n", "3: layers[0].scales: expected a number"),
        (HEADER + "  - {op: scattering, scales: 2.5}\n", "3: layers[0].scales: expected a valid integer"),
        (HEADER + "  - {op: spatial, wavelet: morlett}\n", "3: layers[0].wavelet: unknown value 'morlett'; did you mean 'morlet'"),
        (HEADER + "  - {op: spatial, boundary: zero}\n", "3: layers[0].boundary: unknown field 'boundary'; 'boundary' belongs at the top level"),
        (HEADER + "  - {op: scattering, scales: 2, min_order: 3}\n", "3: layers[0]: min_order 3 is above order 2"),
        (HEADER + "  - {op: scattering, scales: 2, paths: all}\n", "3: layers[0]: scale 0 is finer"),
        (HEADER + "  - {op: scattering, scales: 1, min_order: 2}\n", "3: layers[0]: 'scattering' has no paths"),
        (HEADER + "  - {op: log, name: first}\n  - op: log\n    from: frist\n", "5: layers[1].from: no layer is named 'frist'; did you mean 'first'"),
        (HEADER + "  - {op: log, name: a}\n  - {op: log, name: a}\n", "4: layers[1].name: two layers are named 'a'"),
        (HEADER + "  - {op: log, name: a, from: b}\n  - {op: log, name: b}\n", "3: layers[0].from: a cycle: a -> b -> a"),
        (HEADER + "  - {op: log, name: \"a'\\nb\"}\n", "3: layers[0].name: a name has"),
        (HEADER + "  - {op: pool, size: big}\n", "3: layers[0].size: expected global, a side"),
        (HEADER + "  - {op: pool}\n  - {op: spatial, scales: 1}\n", "4: layers[1]: it needs maps"),
        (VALID_SPEC + "outputs: [scattering.u3]\n", "5: outputs: no layer is named 'scattering.u3'"),
        (VALID_SPEC + "boundry: zero\n", "5: boundry: unknown field 'boundry'; did you mean 'boundary'"),
        (VALID_SPEC + "oversampling: -1\n", "5: oversampling: expected a non-negative integer or full"),
        (VALID_SPEC + "tolerance: 0.1\n", "5: found duplicate key"),
        (VALID_SPEC.replace("  - ", "\t- "), "4: found a tab"),
        (VALID_SPEC.replace("[32, 32]", "[32, 32, 32]"), "1: input.shape: expected [height, width]"),
        (VALID_SPEC.replace("[32, 32]", "(32, 32)"), "1: input.shape: YAML has no tuples in parentheses"),
        (HEADER + "  - op: scattering\n  scales: 2\n", "4: the indentation does not line up"),
        (HEADER + "  - op: scattering\n      scales: 2\n", "4: indented too far"),
        (HEADER + "  op: scattering\n", "2: layers: expected a list; start each entry with `- `"),
        (VALID_SPEC.replace("[32, 32]", "[1024]"), "not 1-D or 3-D"),
        (VALID_SPEC.replace("shape", "chanels: 3, shape"), "1: input.chanels: unknown field 'chanels'; did you mean 'channels'"),
        (HEADER + "  - op: scattering\n    scales: 2\n    scales: 3\n", "5: found duplicate key"),
        (HEADER + "  - {op: log, name: a, from: a}\n", "3: layers[0].from: a cycle: a -> a"),
        (HEADER + "  - &a {op: dilations, factors: [1], layers: [*a]}\n", "3: a cycle: *a is inside"),
        (HEADER + "  - &a {<<: *a, op: log}\n", "3: a cycle: *a is inside"),
        (HEADER + "  - *bank\n", "3: found undefined alias 'bank'"),
        (HEADER + "  - &a {op: spatial, scales: 2}\n  - {<<: *a, op: log}\n", "4: layers[1].scales: unknown field"),
        ("name:\xa0copied\n" + VALID_SPEC, "1: found a no-break space"),
        ("layers: []\n", "1: layers: the list is empty"),
        ("", "the file is empty"),
        ("name: !!bool maybe\n", "not YAML text"),
        (b"\xff\x00\x81", "not YAML text"),
        ("layers: !!python/object/apply:os.getcwd []\n", "1: layers: the list is empty"),
    ],
    ids=lambda value: str(value)[-30:],
)  # fmt: skip
def test_an_error_names_its_file_line_and_field(text, message, compile_yaml):
    with pytest.raises(scatgraph.SpecError, match=r"net\.yaml:.*" + re.escape(message)) as caught:
        compile_yaml(text)
    assert len(str(caught.value).splitlines()) == 1


def test_a_long_list_of_errors_is_truncated(compile_yaml):
    with pytest.raises(scatgraph.SpecError, match=r"key9.*\nand 490 more$"):
        compile_yaml(VALID_SPEC + "".join(f"key{index}: 1\n" for index in range(500)))


@pytest.mark.parametrize(
    ("fields", "tolerance"),
    [({}, 1e-4), ({"convention": "kymatio"}, 1e-5), ({"dtype": "float64"}, 1e-10)],
)
def test_default_tolerance_and_round_trip(fields, tolerance):
    original = Spec.model_validate(make_scattering_spec(then=[Pool(from_="s", size=2)], **fields))
    assert original.tolerance == tolerance
    assert Spec.model_validate_json(original.model_dump_json()) == original


def test_specs_are_frozen():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        Scattering(scales=2).scales = 3


@pytest.mark.parametrize("path", sorted((ROOT / "specs").glob("*.yaml")), ids=lambda p: p.stem)
def test_bundled_specs_compile_and_run(path):
    if any(map(is_fitted, Document.read(path).spec.layers)):
        # These are tested with their fitting.
        assert path.stem in {*BUNDLED_CLASSIFIERS, "defects", "regression", "segmentation"}
        return
    net = scatgraph.compile(path, shape=(64, 64))
    assert net(generate_noise(1, net.spec.input.channels, 64, 64)).shape[:2] == (1, len(net.paths))
