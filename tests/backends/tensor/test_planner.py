"""The planner's decisions, and its estimates of their cost."""

import pytest

from scatgraph.backends.tensor.lowering.strategies import STRATEGIES
from scatgraph.steps.ops import Linear
from tests.backends.tensor.support import get_used_strategies, get_wavelet_decisions, plan_onnx
from tests.support import compile_scattering, make_scattering_spec


def test_a_chain_of_linear_steps_is_one_step():
    pools = [{"op": "pool", "size": 2}, {"op": "pool"}]
    plan = compile_scattering(target="onnx", convention="kymatio", order=0, then=pools).plan
    assert sum(isinstance(decision.step, Linear) for decision in plan.backend_plan.decisions) == 1
    assert "fused: pad + window + crop + pool + global mean" in str(plan)


def test_padding_fuses_into_the_wavelets():
    plan = compile_scattering(target="onnx", convention="kymatio").plan
    assert str(plan).count("fused: pad + wavelets") == 2


def test_the_angle_is_averaged_before_the_window_where_that_is_cheaper():
    decisions = plan_onnx(make_scattering_spec((128, 128), kind="joint", scales=4)).decisions
    assert any(decision.detail.startswith("packed") for decision in decisions)


def test_the_strategy_depends_on_the_image_size():
    assert get_used_strategies(plan_onnx(make_scattering_spec((32, 32)))) == {"cosine"}
    assert get_used_strategies(plan_onnx(make_scattering_spec((1024, 1024)))) <= {"tiles", "direct"}


def test_estimates_predict_the_cost_of_forcing_each_strategy():
    """An estimate extrapolates from two row blocks; a forced plan builds and costs them all."""
    fields = make_scattering_spec((320, 320), scales=1, orientations=2)
    plan = plan_onnx(fields)
    (decision,) = get_wavelet_decisions(plan)
    for strategy in STRATEGIES.keys() - {decision.strategy, "decimated"}:
        forced_plan = plan_onnx(fields, strategy=strategy)
        (forced,) = get_wavelet_decisions(forced_plan)
        assert forced.strategy == strategy
        ratio = forced.cost.nanoseconds / decision.cost.nanoseconds
        assert decision.alternative_strategies[strategy] == pytest.approx(ratio, rel=0.15)
        assert plan.cost.nanoseconds < forced_plan.cost.nanoseconds


def test_a_looser_tolerance_needs_less_arithmetic():
    loose, tight = (
        plan_onnx(make_scattering_spec((200, 200), tolerance=each)).cost for each in (1e-2, 1e-6)
    )
    assert loose.multiply_adds < 0.75 * tight.multiply_adds


def test_compiling_is_deterministic(tmp_path):
    for name in ("a.onnx", "b.onnx"):
        compile_scattering((45, 52), "onnx", scales=3).save(tmp_path / name)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_the_reported_constants_are_those_in_the_file(tmp_path):
    compiled = compile_scattering((256, 256), "onnx", scales=4)
    compiled.save(tmp_path / "model.onnx")
    file_size = (tmp_path / "model.onnx").stat().st_size
    assert file_size == pytest.approx(compiled.plan.backend_plan.cost.constant_bytes, rel=0.1)


def test_a_large_image_gives_a_small_model():
    """At this size, the fastest tiles have 35 MB of constants."""
    assert len(plan_onnx(make_scattering_spec((1500, 1500), scales=4)).compile().model) < 30e6


def test_kymatios_truncated_filters_stay_well_within_the_limit_on_constants():
    plan = plan_onnx(make_scattering_spec((2048, 2048), scales=4, convention="kymatio"))
    assert sum(decision.cost.constant_bytes for decision in plan.decisions) < 150e6
