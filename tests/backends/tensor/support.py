"""Helpers for the tests of the tensor back end."""

from scatgraph.backends.base import CompileOptions
from scatgraph.runtime.compiler import plan_model
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.steps.ops import WaveletConvolution

TENSOR_TARGETS = ("onnx", "numpy")


def plan_onnx(spec_fields, **options):
    """Return the ONNX target's plan, without computing constants or opening a session."""
    definition = ModelDefinition.read(spec_fields)
    return plan_model(definition, CompileOptions("onnx", **options)).backend_plan


def get_wavelet_decisions(plan):
    return [each for each in plan.decisions if isinstance(each.step, WaveletConvolution)]


def get_used_strategies(plan):
    return {decision.strategy for decision in get_wavelet_decisions(plan)}
