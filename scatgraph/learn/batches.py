"""Runs models on a set of images, in batches of one size, so that each size compiles once."""

import math
from collections.abc import Iterator, Sequence

import joblib
import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.inputs.preprocessing import BadImageError
from scatgraph.learn.image_set import ImageSet
from scatgraph.learn.progress import ProgressCallback
from scatgraph.runtime.batching import count_usable_cores
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_definition import ModelDefinition

type BatchOutputs = list[dict[str, Floats]]  # the outputs of each model, by name

_TARGET_BATCH_SAMPLES = 1 << 21
_MAX_BATCH_SAMPLES = 1 << 24  # bounds the memory of a batch of large images
_RARE_SIZE_SAMPLES = 1 << 19  # a size is rare if its images have fewer samples in total
_SIZES_PER_PROCESS = 6


def run_batches(
    definitions: Sequence[ModelDefinition],
    images: ImageSet,
    threads: int | None,
    track_progress: ProgressCallback,
    max_batch_size: int | None = None,
) -> Iterator[tuple[Integers, BatchOutputs]]:
    """Yield the indices into `images` of each batch, with the outputs of each of `definitions`."""
    is_size_free = definitions[0].spec.input.shape is None
    rare_batches, common_batches = _batch_by_size(images, is_size_free, max_batch_size)
    models = [CompiledModel(each, threads=threads) for each in definitions]

    # Planning dominates the time for a rare size, so many of them use worker processes.
    process_count = min(
        threads or count_usable_cores(), 1 + len(rare_batches) // _SIZES_PER_PROCESS
    )
    worker_models = models
    if process_count > 1:
        worker_models = [CompiledModel(each, threads=1) for each in definitions]

    def generate_outputs() -> Iterator[BatchOutputs]:
        yield from (_compute_outputs(models, images.select(indices)) for indices in common_batches)
        jobs = [
            joblib.delayed(_compute_outputs)(worker_models, images.select(indices))
            for indices in rare_batches
        ]
        yield from joblib.Parallel(process_count, return_as="generator")(jobs)

    batches = track_progress(common_batches + rare_batches, "features")
    return zip(batches, generate_outputs(), strict=True)


def _compute_outputs(models: list[CompiledModel], images: ImageSet) -> BatchOutputs:
    pixels = list(images)
    try:
        return [model.compute_outputs(pixels) for model in models]
    except BadImageError as error:
        raise error.with_source_name(images.names) from None


def _batch_by_size(
    images: ImageSet, is_size_free: bool, max_batch_size: int | None
) -> tuple[list[Integers], list[Integers]]:
    """Return the batches of rare sizes, and those of common ones."""
    indices_by_shape: dict[tuple[int, ...], list[int]] = {}
    for index, image in enumerate(images.records):
        indices_by_shape.setdefault(image.shape, []).append(index)
    rare_batches: list[Integers] = []
    common_batches: list[Integers] = []
    for shape, indices in indices_by_shape.items():
        sample_count = math.prod(shape)
        batch_size = max_batch_size or max(
            1, min(16, _MAX_BATCH_SAMPLES // sample_count), _TARGET_BATCH_SAMPLES // sample_count
        )
        batches = np.split(np.array(indices), range(batch_size, len(indices), batch_size))
        if is_size_free and len(indices) * sample_count < _RARE_SIZE_SAMPLES:
            rare_batches += batches
        else:
            common_batches += batches
    return rare_batches, common_batches
