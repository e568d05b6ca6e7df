"""Synthesises an image with the features that a model gives for a target image."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from scatgraph.arrays import Array, Floats
from scatgraph.errors import ScatgraphError
from scatgraph.progress_bar import create_progress_bar
from scatgraph.runtime.batching import count_usable_cores
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.steps.graph import IMAGE, WEIGHT
from scatgraph.steps.passes.pipeline import run_passes
from scatgraph.synthesis.band_power import BandPowerConstraint
from scatgraph.synthesis.gradient import DifferentiableGraph
from scatgraph.synthesis.loss import (
    ImagePullback,
    LossFunction,
    balance_orders,
    build_feature_loss,
    build_range_loss,
    build_skewness_loss,
)
from scatgraph.synthesis.optimization import Stage, minimize_losses
from scatgraph.synthesis.parameterization import SpectralParameterization
from scatgraph.synthesis.target import Target


def synthesize_image(
    model: CompiledModel,
    target: Target,
    seed: int,
    iteration_count: int,
    matches_moments: bool,
    shows_progress: bool,
) -> Floats:
    """Return an image (C, H, W) like `target`. Unsigned pixels give floats from 0 to 1."""
    if iteration_count < 1 or seed < 0:
        raise ScatgraphError(
            f"expected iterations >= 1 and seed >= 0, not {iteration_count} and {seed}"
        )
    dtype = "float64" if target.needs_float64 else model.spec.dtype
    definition = model.definition.with_spec(dtype=dtype).with_shape(target.image.shape[1:])
    definition.require_fitted()
    matches_moments &= target.weight is None  # holes would bias them

    with create_progress_bar(shows_progress) as progress:
        task_id = progress.add_task("synthesizing", total=iteration_count)
        # Mirrored noise has twice the variance at the edges, which only local maps would correct.
        is_periodic = model.spec.boundary == "periodic" or not _has_local_maps(definition)
        variables = SpectralParameterization(target.image, is_periodic, seed)
        thread_count = model.threads or count_usable_cores()
        stages = _build_stages(
            definition, target, variables.draw_noise, matches_moments, iteration_count, thread_count
        )
        image = minimize_losses(
            stages,
            variables,
            BandPowerConstraint(target.image) if matches_moments else None,
            partial(progress.advance, task_id),
        )
    if target.white_level:
        image = image.clip(0, target.white_level) / target.white_level
    return image.astype(dtype)


def _has_local_maps(definition: ModelDefinition) -> bool:
    return any(result.grid for result in definition.graph.results.values())


def _build_stages(
    definition: ModelDefinition,
    target: Target,
    draw_noise: Callable[[], Floats],
    matches_skewness: bool,
    iteration_count: int,
    thread_count: int,
) -> list[Stage]:
    with definition.document.locate_errors():
        graph = DifferentiableGraph(run_passes(definition.graph.step_graph), thread_count)
    compute_features = partial(_compute_features, graph, definition.spec.dtype)
    results = definition.graph.results
    factors = {name: balance_orders(result.paths) for name, result in results.items()}
    uniform_weight = np.ones_like(target.image[:1])
    feature_loss = build_feature_loss(
        partial(compute_features, uniform_weight), target.image, draw_noise, factors
    )
    if target.weight is not None:
        features, _ = compute_features(target.weight, target.image)
        feature_loss = replace(feature_loss, target_features=features)

    moment_losses = []
    if matches_skewness:
        # A channel's skewness has the same share of the loss as its paths in the largest output.
        share = max(np.sum(x**2) for x in factors.values()) / len(target.image)
        moment_losses.append(build_skewness_loss(target.image, draw_noise, np.sqrt(share)))

    def list_losses(order_zero_factor: float, range_factor: float) -> list[LossFunction]:
        emphasis = {
            name: np.array([1 if path["order"] else order_zero_factor for path in result.paths])
            for name, result in results.items()
        }
        losses: list[LossFunction] = [feature_loss.scale_paths(emphasis), *moment_losses]
        if target.white_level:
            losses.append(build_range_loss(target.image, target.white_level, range_factor))
        return losses

    # Moduli do not see the sign of an edge, so a reconstruction first stresses the terms that do.
    first_count = iteration_count // 4 if _has_local_maps(definition) else 0
    stages = (
        Stage(list_losses(10, 5), first_count),
        Stage(list_losses(1, 1), iteration_count - first_count),
    )
    return [stage for stage in stages if stage.iteration_count]


def _compute_features(
    graph: DifferentiableGraph, dtype: str, weight: Floats, image: Floats
) -> tuple[dict[str, Array], ImagePullback]:
    """Return the outputs for `image`, and the pullback. A graph without `weight` ignores it."""
    inputs = {IMAGE: image[None].astype(dtype), WEIGHT: weight[None].astype(dtype)}
    outputs, pull_back = graph.linearize(inputs)

    def compute_gradient(cotangents: Mapping[str, Array]) -> Floats:
        seeds = {name: values.astype(dtype) for name, values in cotangents.items()}
        return np.asarray(pull_back(seeds)[IMAGE][0], float)

    return outputs, compute_gradient
