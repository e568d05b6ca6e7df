"""CPU kernels give the reference's results at each vector width, with bounds checks compiled in."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, seed, settings

from tests.backends.native.support import (
    CASES,
    VECTOR_BITS,
    assert_features_match_the_reference,
    build_graph,
    draw_case,
    generate_images,
    plan_for_cpu,
    run_executable,
)
from tests.backends.step_interpreter import interpret_steps
from tests.backends.test_any_spec import draw_spec, try_compile
from tests.support import (
    compile_layers,
    compile_scattering,
    compute_errors_by_order,
    compute_relative_error,
    generate_noise,
    get_reference_labels,
)


@pytest.fixture(autouse=True, scope="module", params=VECTOR_BITS)
def vector_bits(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCATGRAPH_CHECK_BOUNDS", "1")
        patch.setenv("SCATGRAPH_VECTOR_BITS", str(request.param))
        yield request.param


def check_scattering(shape, fields):
    images = generate_images(shape)
    features = compile_scattering(shape, "native", **fields)(images)
    assert_features_match_the_reference(features, images, fields)


def assert_outputs_match_the_interpreter(network):
    images = generate_noise(3, network.spec.input.channels, *network.shape)
    outputs = network(images)
    expected = interpret_steps(network.definition.graph.step_graph, image=images)
    assert outputs.keys() == expected.keys()
    for name, output in outputs.items():
        assert compute_relative_error(output, expected[name], floor=0.01) < network.spec.tolerance


def test_the_environment_selects_the_width_and_the_bounds_checks(vector_bits):
    (plan,) = compile_scattering((32, 32), "native").plan.backend_plan.plans
    assert (plan.machine.lane_count, plan.machine.checks_bounds) == (vector_bits // 32, True)


@pytest.mark.parametrize(
    ("name", "pattern"), [("many tiles", r"[2-9]x[2-9] tiles"), ("decimated", r"samples of \d+")]
)
def test_a_case_has_the_schedule_that_it_is_named_for(name, pattern):
    shape, fields = CASES[name]
    assert re.search(pattern, str(compile_scattering(shape, "native", **fields).plan))


@pytest.mark.parametrize("name", CASES)
def test_each_case_matches_the_reference(name):
    check_scattering(*CASES[name])


def test_generated_scatterings_match_the_reference(vector_bits):
    @seed(vector_bits)
    @settings(max_examples=5)
    @given(draw_case())
    def check_case(case):
        check_scattering(*case)

    check_case()


def test_generated_layer_graphs_match_the_interpreter(vector_bits):
    @seed(vector_bits)
    @settings(max_examples=4)
    @given(draw_spec())
    def check_spec(spec):
        network = try_compile(spec, "native")
        assume(network is not None and "lanes" in str(network.plan))
        assert_outputs_match_the_interpreter(network)

    check_spec()


def test_dilations_match_the_interpreter():
    scattering = {"op": "scattering", "scales": 2, "orientations": 2, "average": "global"}
    layer = {"op": "dilations", "name": "d", "factors": [1, 1.5], "layers": [scattering]}
    assert_outputs_match_the_interpreter(
        compile_layers(layer, shape=(24, 31), target="native", outputs=["input", "d"])
    )


def test_several_outputs_match_the_interpreter():
    network = compile_layers(
        {"op": "spatial", "name": "moduli", "scales": 2, "orientations": 3},
        {"op": "average", "name": "window"},
        {"op": "average", "name": "global", "from": ["moduli"], "space": "global"},
        {"op": "concat", "name": "alias", "from": ["window"]},
        {"op": "log", "name": "log", "epsilon": 0.1},
        channels=3,
        target="native",
        outputs=["moduli", "window", "global", "alias", "log"],
    )
    assert_outputs_match_the_interpreter(network)


def test_two_outputs_of_one_step_are_both_written(vector_bits):
    shape, fields = CASES["prime sizes"]
    graph, images = (
        build_graph(compile_scattering(shape, "numpy", **fields)),
        generate_images(shape),
    )
    graph = replace(graph, outputs=dict.fromkeys(["first", "second"], graph.outputs["features"]))
    outputs = run_executable(plan_for_cpu(graph, vector_bits).compile(), {"image": images})
    assert_features_match_the_reference(outputs["first"], images, fields)
    np.testing.assert_array_equal(outputs["second"], outputs["first"])


@pytest.mark.parametrize("name", ["default", "many tiles"])
def test_a_quarter_turn_rotates_the_maps_and_permutes_the_angles(name):
    shape, fields = CASES[name]
    orientation_count, image = fields.get("orientations", 8), generate_noise(*shape)
    network = compile_scattering(None, "native", **fields)
    template = compile_scattering(shape, "numpy", **fields)
    indices = {get_reference_labels(path): index for index, path in enumerate(template.paths)}
    permutation = [
        indices[
            frozenset(
                (key, (x + orientation_count // 2) % orientation_count if "theta" in key else x)
                for key, x in labels
            )
        ]
        for labels in indices
    ]
    actual = network(np.rot90(image))[0, permutation]
    expected = np.rot90(network(image)[0], axes=(1, 2))
    assert np.max(compute_errors_by_order(template, actual, expected, image)) < 1e-4


@pytest.mark.parametrize("name", ["default", "joint"])
def test_a_result_does_not_depend_on_the_batch(name, vector_bits):
    shape, fields = CASES[name]
    network, lane_count = (
        compile_scattering(shape, "native", threads=1, **fields),
        vector_bits // 32,
    )
    images = generate_noise(network.plan.backend_plan.chunk_size + 1, 1, *shape)
    expected = network(images)
    for count in (1, 2, lane_count - 1, lane_count + 1):
        np.testing.assert_array_equal(network(images[-count:]), expected[-count:])


def test_a_result_does_not_depend_on_the_number_of_threads_that_share_an_image():
    shape, fields = CASES["many tiles"]
    executable = compile_scattering(shape, "native", **fields).plan.backend_plan.compile()
    for seed_value, thread_count in enumerate([2, 3, 7]):  # new pixels expose stale buffers
        inputs = {"image": generate_noise(1, 1, *shape, seed=seed_value)}
        actual = run_executable(executable, inputs, thread_count)["features"]
        np.testing.assert_array_equal(actual, run_executable(executable, inputs)["features"])
