"""Compares a model's output on its device with a float64 evaluation of its spec."""

from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array, Floats
from scatgraph.backends.base import CompileOptions
from scatgraph.backends.tensor.sessions import Session
from scatgraph.inputs.pixel_conversion import Frame, convert_frame
from scatgraph.inputs.pixel_scale import match_pixel_scale
from scatgraph.inputs.preprocessing import preprocess_chunk
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.input_formats import describe_prologue, extract_prologue_model
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.onnx_prologue import RESULT_NAME
from scatgraph.spec.fields import MAX_SIDE
from scatgraph.steps import ops

# `tolerance` holds for scattering coefficients. Logs, ratios and scores amplify their errors.
_AMPLIFICATION = 10
_SCATTERING_STEPS = (
    ops.Input,
    ops.Linear,
    ops.WaveletConvolution,
    ops.AngularConvolution,
    ops.Modulus,
    ops.ConcatPaths,
)


class Comparison(NamedTuple):
    part: str
    error: float  # relative, in the L2 norm, the maximum over the test images
    limit: float

    @property
    def is_within_limit(self) -> bool:
        return self.error <= self.limit  # false for NaN


def compare_with_reference(model: CompiledModel) -> list[Comparison]:
    """Return a comparison for each order of each output of `model`, and for its prologue."""
    definition, stored, results = model.definition, model.executables.stored, []
    if stored and stored.onnx_model and stored.input_format == "uint8_nhwc":
        results.append(_compare_prologue(stored.onnx_model, definition))
    if not definition.has_free_size:
        return results + _compare_outputs(model, definition.require_shape())
    height, width = definition.min_shape
    # Odd and even sides take different filters.
    sizes = (
        (height, width),
        (height + 1, 2 * width + 6),
        (2 * height + 19, width + 1),
        definition.require_shape(),
    )
    for size in dict.fromkeys(sizes):
        label = f"{size[0]}x{size[1]}"
        results += (x._replace(part=f"{label}, {x.part}") for x in _compare_outputs(model, size))
    return results


def _compare_outputs(model: CompiledModel, size: tuple[int, int]) -> list[Comparison]:
    definition, spec = model.definition, model.spec
    images = _generate_test_images(spec.input.channels, *size).astype(spec.dtype)
    if pixel_scale := definition.parameters.pixel_scale:
        images = images * (pixel_scale.range[1] - pixel_scale.range[0]) + pixel_scale.range[0]
    reference_definition = definition.with_spec(
        dtype="float64", tolerance=max(spec.tolerance / 1000, 1e-13)
    )
    reference = CompiledModel(reference_definition, CompileOptions("numpy"))
    weight = _generate_test_weight(*size) if spec.input.weight else None
    expected, actual = (each.compute_outputs(images, weight) for each in (reference, model))

    unweighted = definition.with_spec(input=spec.input.model_copy(update={"weight": False}))
    is_scattering_only = all(
        isinstance(step, _SCATTERING_STEPS) for step in unweighted.graph.step_graph.steps
    )
    limit = max(spec.tolerance, _get_rounding_limit(spec.dtype)) * (
        1 if is_scattering_only else _AMPLIFICATION
    )
    # The error of an order whose magnitude is below 1% of the image's is relative to that 1%.
    floor = _compute_root_mean_square(images) / 100 if is_scattering_only else np.finfo(float).tiny
    results = []
    for name, output in definition.graph.results.items():
        orders = np.array([path["order"] for path in output.paths])
        for order in np.unique(orders):
            actual_part, expected_part = (
                outputs[name][:, orders == order] for outputs in (actual, expected)
            )
            errors = _compute_root_mean_square(actual_part - expected_part) / np.maximum(
                _compute_root_mean_square(expected_part), floor
            )
            part = f"{name}, order {order}" if orders.any() else name
            results.append(Comparison(part, float(errors.max()), limit))
    return results


def _compare_prologue(content: bytes, definition: ModelDefinition) -> Comparison:
    """Compare the prologue of the model `content`, on the CPU, with scatgraph's preprocessing."""
    session = Session(extract_prologue_model(content), "cpu", 1, use_memory_pattern=False)
    input_spec, scale = describe_prologue(definition).expected, definition.parameters.pixel_scale
    height, width = definition.require_shape()
    larger_size = min(height + 37, MAX_SIDE), min(2 * width + 6, MAX_SIDE)
    sizes = {
        "exact": [(height, width)] * 3,
        "crop": [(height, width), larger_size, larger_size],
        "resize": [(height, width), larger_size, (height // 2 + 1, width // 3 + 1)],
    }[input_spec.fit]
    generator, errors = np.random.default_rng(0), []
    for size, channel_count in zip(sizes, (1, 3, 4), strict=True):
        image = generator.integers(0, 256, (*size, channel_count), np.uint8)
        frame = Frame(np.moveaxis(image, -1, 0), "straight" if channel_count == 4 else None)
        batch = convert_frame(frame, input_spec.channels, "float64")[None]
        batch = match_pixel_scale(batch, scale, "float64")
        expected = preprocess_chunk(batch, 0, input_spec, "float64")
        difference = session(image=image[None])[RESULT_NAME] - expected
        errors.append(_compute_root_mean_square(difference) / _compute_root_mean_square(expected))
    limit = _get_rounding_limit(definition.spec.dtype)
    return Comparison("preprocessing", float(np.max(errors)), limit)


def _get_rounding_limit(dtype: str) -> float:
    return 50 * float(np.finfo(dtype).eps)


def _generate_test_images(*shape: int) -> Floats:
    """Return white noise and noise with a 1/f spectrum, both within [0, 1]."""
    noise = np.random.default_rng(0).random((2, *shape))
    radius = np.hypot(np.fft.fftfreq(shape[1])[:, None], np.fft.rfftfreq(shape[2]))
    field = np.fft.irfft2(np.fft.rfft2(noise[1] - 0.5) / (radius + 1 / max(shape)), shape[1:])
    return np.stack([noise[0], 0.5 + field / (2 * np.abs(field).max())])


def _generate_test_weight(height: int, width: int) -> Floats:
    """Return uneven weights, with a hole that covers about a sixth of the image."""
    weight = np.random.default_rng(1).uniform(0.5, 1, (height, width))
    weight[height // 6 : height // 2, width // 4 : 3 * width // 4] = 0
    return weight


def _compute_root_mean_square(batch: Array) -> Floats:
    return np.asarray(np.sqrt(np.square(batch, dtype=float).reshape(len(batch), -1).mean(axis=1)))
