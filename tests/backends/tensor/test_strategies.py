"""Every strategy, on both targets, against the float64 transcription of the definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scatgraph
from scatgraph.backends.tensor.lowering.strategies import STRATEGIES, convolution
from scatgraph.filters.kernel import Taps
from tests.backends.tensor.support import TENSOR_TARGETS, get_used_strategies, get_wavelet_decisions
from tests.reference import ReferenceNetwork
from tests.support import (
    assert_networks_match_the_reference,
    compile_scattering,
    compute_reference_features,
    compute_relative_error,
    generate_natural_image,
    generate_noise,
    get_reference_labels,
)


def predict_rejection(strategy, step, dtype):
    """Return a phrase of the reason why `strategy` may reject `step`, or None if it must run."""
    if strategy == "cosine" and step.samplings[0].boundary != "symmetric":
        return "the boundary is not symmetric"
    if strategy in ("cosine", "fourier"):
        return None
    if strategy == "direct" and dtype == "float64":
        return "no convolution in float64"
    if not isinstance(step.kernel, Taps):
        return "long tails"
    if strategy == "decimated":
        return "band is too wide" if step.samplings[0].stride < 8 else None
    return "filters are too wide" if step.kernel.spacing > 1 else None


def assert_forced_strategy_ran(compiled, strategy):
    for decision in get_wavelet_decisions(compiled.plan.backend_plan):
        if decision.strategy != strategy:
            reason = predict_rejection(strategy, decision.step, compiled.spec.dtype)
            assert reason, f"{decision.strategy} ran instead of {strategy}"
            assert reason in decision.alternative_strategies[strategy]


def assert_all_strategies_agree(shape, fields, strategies=STRATEGIES):
    """Check each of `strategies` on both tensor targets, and return the last network."""
    compiled_networks = []
    for strategy in strategies:
        for target in TENSOR_TARGETS:
            compiled_networks.append(
                compiled := compile_scattering(shape, target, strategy, **fields)
            )
            assert_forced_strategy_ran(compiled, strategy)
            if strategy not in get_used_strategies(compiled.plan.backend_plan):
                break  # the other target would only repeat the strategies that replaced this one
    assert_networks_match_the_reference(compiled_networks, shape, fields)
    return compiled


@st.composite
def draw_case(draw):
    scales = draw(st.integers(1, 3))
    fields = {
        "scales": scales,
        "orientations": draw(st.sampled_from([3, 4, 5, 6, 8])),
        "boundary": draw(st.sampled_from(["symmetric", "symmetric", "periodic", "zero"])),
        "oversampling": draw(st.sampled_from([0, 0, 1, "full"])),
        "wavelet": draw(st.sampled_from(["morlet", "morlet", "gabor", "cauchy", "filter_bank"])),
        "average": draw(st.sampled_from(["window", "window", "global"])),
        "order": draw(st.integers(1, 3)),
    }
    precisions = [{}, {}, {"tolerance": 1e-2}, {"tolerance": 3e-6}, {"dtype": "float64"}]
    step = 2**scales if fields["boundary"] == "periodic" and fields["oversampling"] != "full" else 1
    shape = tuple(draw(st.integers(2**scales, 41)) // step * step for _ in range(2))
    return shape, fields | draw(st.sampled_from(precisions))


@settings(max_examples=15)
@given(draw_case())
def test_generated_specs_match_the_reference(case):
    assert_all_strategies_agree(*case)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (3, 17), (5, 7), (13, 4), (31, 37), (8, 64)])
@pytest.mark.parametrize("boundary", ["symmetric", "zero"])
def test_tiny_odd_and_prime_sizes(shape, boundary):
    scales = min(min(shape).bit_length() - 1, 3)
    assert_all_strategies_agree(shape, {"scales": scales, "orientations": 4, "boundary": boundary})


@pytest.mark.parametrize(
    "fields",
    [
        {"per_octave": 2},
        {"per_octave": 3, "wavelet": "filter_bank", "oversampling": 1},
        {"sigma": 1.1, "xi": 2.0, "slant": 0.7},
        {"paths": "non_decreasing"},
        {"paths": "all", "oversampling": "full"},
        {"orientations": 1},
        {"orientations": 12},
        {"orientations": 16, "order": 1},
    ],
    ids=str,
)
def test_bank_fields(fields):
    assert_all_strategies_agree((18, 21), {"orientations": 4} | fields)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_filters_many_octaves_above_the_signal(dtype):
    fields = {"scales": 5, "orientations": 4, "order": 1, "dtype": dtype}
    compiled = assert_all_strategies_agree((67, 80), fields, ["cosine", "fourier", "decimated"])
    assert "8, then tiles" in str(compiled.plan)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("kind", ["translation", "joint"])
def test_row_blocks_match_the_reference(strategy, kind, monkeypatch):
    monkeypatch.setattr(convolution.Convolution, "suggest_row_block_counts", lambda *_: [3])
    fields = {"scales": 3, "orientations": 4, "kind": kind}
    compiled = assert_all_strategies_agree((150, 41), fields, [strategy])
    assert strategy in get_used_strategies(compiled.plan.backend_plan)
    assert strategy in ("cosine", "fourier") or "row blocks" in str(compiled.plan)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_moduli_before_averaging_are_within_tolerance(strategy):
    image = generate_noise(37, 50)
    compiled = compile_scattering(
        (37, 50),
        target="onnx",
        strategy=strategy,
        scales=3,
        orientations=6,
        outputs=["s.u1", "s.u2"],
    )
    assert_forced_strategy_ran(compiled, strategy)
    _, first, second = ReferenceNetwork(3, 6).compute_moduli(image)
    reference = {frozenset(path): u for path, u in (first | second).items()}
    for name, maps in compiled(image).items():
        assert (
            compute_relative_error(
                maps[0], [reference[get_reference_labels(path)] for path in compiled.paths[name]]
            )
            < 1e-4
        )


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("slope", [2, 3])
def test_weakest_path_on_a_steep_spectrum(strategy, slope):
    image = generate_natural_image((48, 56), slope)
    compiled = compile_scattering((48, 56), target="onnx", strategy=strategy, scales=3)
    assert_forced_strategy_ran(compiled, strategy)
    assert (
        max(
            map(
                compute_relative_error,
                compiled(image)[0],
                compute_reference_features(compiled, image, scales=3),
                strict=False,
            )
        )
        < 5e-4
    )


def test_another_strategy_runs_where_the_forced_one_is_rejected():
    compiled = compile_scattering(target="onnx", strategy="cosine", boundary="zero")
    assert "cosine" not in get_used_strategies(compiled.plan.backend_plan)
    assert "not cosine, unsupported: the boundary is not symmetric" in str(compiled.plan)


def test_truncating_strategies_reject_cauchy_wavelets():
    for strategy in ("direct", "tiles", "decimated"):
        compiled = compile_scattering(target="onnx", strategy=strategy, scales=3, wavelet="cauchy")
        assert strategy not in get_used_strategies(compiled.plan.backend_plan)


def test_unknown_strategy():
    with pytest.raises(scatgraph.ScatgraphError, match="did you mean 'tiles'"):
        compile_scattering(target="onnx", strategy="tile")


def test_reference_has_the_defined_gains():
    gains = [ReferenceNetwork(scales).compute_gain() for scales in (1, 2, 3, 4)]
    np.testing.assert_allclose(gains, [1.19711, 1.04102, 0.99026, 0.97674], atol=5e-6)
