"""Fits a spec on each of several splits, and measures it on the split's test images."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from scatgraph.arrays import Array, Integers
from scatgraph.errors import SpecError
from scatgraph.graph.layer_graph import get_default_output_name
from scatgraph.graph.parameters import Parameters
from scatgraph.learn.anomaly_labels import select_good_examples
from scatgraph.learn.features import FeatureStore
from scatgraph.learn.fitting import create_feature_store
from scatgraph.learn.inference import compute_predictions
from scatgraph.learn.parameters import fit_parameters
from scatgraph.learn.positions import find_nearest_positions
from scatgraph.learn.progress import ProgressCallback, ignore_progress
from scatgraph.learn.results import Evaluation as Evaluation  # stored pickles name this module
from scatgraph.learn.results import EvaluationResult
from scatgraph.learn.scoring import SplitScores, check_test_images, summarize_splits
from scatgraph.learn.splits import Split, TrainingSizes, check_split_options, draw_splits
from scatgraph.learn.task_data import DataSource, complete_sources, read_task_examples
from scatgraph.learn.threshold import select_threshold
from scatgraph.runtime.batching import count_usable_cores
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.predictions import Outputs, find_anomaly_maps, get_scores
from scatgraph.spec.shorthand import resolve_layers
from scatgraph.spec.tasks import Task, get_task

_MAX_PARALLEL_BYTES = 1 << 30


def evaluate_sources(
    definition: ModelDefinition,
    training: DataSource,
    test: DataSource | None,
    sizes: TrainingSizes,
    split_count: int,
    seed: int,
    unlabelled: int | str | None = None,
    threads: int | None = None,
    track_progress: ProgressCallback = ignore_progress,
) -> list[EvaluationResult]:
    """Return the evaluation of `definition` for each of `sizes`, from one pass over the images."""
    spec = definition.spec
    training, test = complete_sources(spec, training, test)
    check_split_options(test is not None, sizes, split_count, seed)
    with definition.document.locate_errors():
        if (task := get_task(spec)) is None:
            raise SpecError(
                "to evaluate, end the spec with affine_pca, nearest, linear, ridge or mahalanobis",
                ("layers",),
            )
    examples, *test_sets = read_task_examples(spec, training, test, unlabelled, track_progress)
    testing = test_sets[0] if test_sets else None
    if task == "anomaly" and testing is not None:
        examples = select_good_examples(examples)
    examples, splits = draw_splits(task, examples, testing, sizes, split_count, seed)
    for _, test_indices in splits:
        check_test_images(task, examples, test_indices)
    store = create_feature_store(definition, examples, threads, track_progress)
    last_name = list(resolve_layers(spec.layers))[-1].name
    if store.is_stored(last_name) and not (task == "anomaly" and spec.outputs):
        scores = _map_splits(store, partial(_score_stored_head, store, task, last_name), splits)
    else:
        scores = _score_in_one_pass(store, task, splits)
    # A threshold needs another pass over a split's training images.
    if task == "anomaly" and len(splits) == 1 and len(splits[0][0]) > 1:
        scores[0].threshold = select_threshold(store, splits[0][0])
    return [
        summarize_splits(spec, examples, scores[start : start + split_count])
        for start in range(0, len(scores), split_count)
    ]


def _map_splits[T](
    store: FeatureStore, function: Callable[[Split], T], splits: list[Split]
) -> list[T]:
    """Return the result of `function` for each of `splits`."""
    first_split, *other_splits = splits
    thread_count = store.threads or count_usable_cores()
    with threadpool_limits(thread_count, user_api="blas"):
        results = [function(first_split)]  # also fills the feature cache
    # Splits run in parallel, one per core, unless their features would take too much memory.
    worker_count = thread_count if store.cached_bytes * thread_count < _MAX_PARALLEL_BYTES else 1
    with (
        threadpool_limits(thread_count // worker_count, user_api="blas"),
        ThreadPoolExecutor(worker_count) as pool,
    ):
        futures = [pool.submit(function, split) for split in other_splits]
        try:
            return results + [future.result() for future in store.track_progress(futures, "splits")]
        finally:
            pool.shutdown(cancel_futures=True)


def _score_stored_head(store: FeatureStore, task: Task, name: str, split: Split) -> SplitScores:
    """Fit the layers on `split`, and run the head `name` on its test images' stored features."""
    training_indices, test_indices = split
    output = store.compute_layer_output(name, test_indices, fit_parameters(store, training_indices))
    scores = SplitScores(task, len(store.examples.classes))
    output_name = get_default_output_name(store.definition.spec)
    scores.add_images(test_indices.tolist(), {output_name: output})
    return scores


def _score_in_one_pass(store: FeatureStore, task: Task, splits: list[Split]) -> list[SplitScores]:
    """Fit the layers on every split, and then run each test image through all of them at once."""
    examples = store.examples
    parameter_sets = [
        fit_parameters(store, indices) for indices, _ in store.track_progress(splits, "splits")
    ]
    scores = [SplitScores(task, len(examples.classes)) for _ in splits]
    test_sets = [set(indices.tolist()) for _, indices in splits]
    test_indices = np.array(sorted(set().union(*test_sets)))
    has_pixel_labels = task == "segmentation" or (task == "anomaly" and examples.has_masks)
    locate_pixels = cache(partial(_locate_pixels, store.definition, parameter_sets[0]))
    for index, output_sets in compute_predictions(store, parameter_sets, test_indices):
        mask = examples.read_mask(index) if has_pixel_labels else None
        for split_scores, test_set, outputs in zip(scores, test_sets, output_sets, strict=True):
            if index not in test_set:
                continue
            split_scores.add_images([index], outputs)
            if mask is not None and (values := _find_map(task, outputs)) is not None:
                if values.shape != mask.shape:
                    values = values[np.ix_(*locate_pixels(mask.shape, values.shape))]
                split_scores.add_pixels(mask, values)
    return scores


def _find_map(task: Task, outputs: Outputs) -> Array | None:
    """Return one image's predicted class or anomaly score at each position."""
    if task == "anomaly":
        maps = find_anomaly_maps(outputs)
        return None if maps is None else np.asarray(maps[0])
    scores = get_scores(outputs)[0]
    return np.asarray(scores.argmax(axis=0))


def _locate_pixels(
    definition: ModelDefinition,
    parameters: Parameters,
    image_shape: tuple[int, int],
    map_shape: tuple[int, int],
) -> list[Integers]:
    """Return the row and the column of the output of `map_shape` that is nearest to each pixel."""
    results = replace(definition, parameters=parameters).build_graph(image_shape).results
    maps = next((x.groups[0] for x in results.values() if x.shape[1:] == map_shape), None)
    if maps is None:
        raise SpecError(
            "the output has no positions; do not average a segmentation's scores", ("layers",)
        )
    return find_nearest_positions(maps, image_shape)
