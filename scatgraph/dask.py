"""Maps a compiled model over a Dask array."""

import math
import pickle
import threading
from collections.abc import Mapping
from functools import lru_cache
from operator import getitem
from typing import Any

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.extras import import_extra
from scatgraph.graph.layer_graph import Shape
from scatgraph.inputs.preprocessing import BadImageError, as_batch
from scatgraph.inputs.weighting import check_takes_weight, check_weight_count, read_weight_maps
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.outputs import unwrap_outputs
from scatgraph.spec import Input

_loading_lock = threading.Lock()


def map_network(model: CompiledModel, images: Any, weight: Any = None) -> Any:
    """Return the outputs of `model` for the Dask array `images`, as a lazy array or a dict."""
    dask, dask_array = import_extra("dask"), import_extra("dask.array")
    batch = _rechunk_by_image(dask_array.asarray(images), model.spec.input)
    empty_outputs = model.compute_outputs(np.empty((0, *batch.shape[1:]), batch.dtype))
    # As a separate graph node, the model is sent once per worker instead of once per task.
    serialized_model = dask.delayed(serialize_model(model), pure=True)
    blocks = batch.map_blocks(
        _run_block,
        serialized_model,
        _align_weight(weight, batch, model.spec.input),
        drop_axis=(1, 2, 3),
        meta=np.empty(0, object),
    )
    outputs = {
        name: blocks.map_blocks(
            getitem,
            name,
            new_axis=range(1, empty_output.ndim),
            chunks=(batch.chunks[0], *empty_output.shape[1:]),
            meta=empty_output,
        )
        for name, empty_output in empty_outputs.items()
    }
    return unwrap_outputs(outputs, model.spec)


def serialize_model(model: CompiledModel) -> bytes:
    """Return `model` as bytes, which a worker can receive without compiling it."""
    return pickle.dumps(model)


def load_worker_model(serialized_model: bytes, shape: Shape | None = None) -> CompiledModel:
    """Return this process's copy of `serialized_model`, compiled once for concurrent tasks."""
    with _loading_lock:
        model = _deserialize_model(serialized_model)
        if size := model.spec.input.shape or shape:
            model.executables.get_executable(size)
        return model


@lru_cache(8)
def _deserialize_model(serialized_model: bytes) -> CompiledModel:
    model: CompiledModel = pickle.loads(serialized_model)
    model.threads = 1  # Dask runs a task on each core
    return model


def _rechunk_by_image(images: Any, expected: Input) -> Any:
    """Return `images` with shape (N, C, H, W), chunked along the first axis only."""
    is_unknown = [math.isnan(length) for length in images.shape]
    if any(is_unknown[1 if images.ndim > 2 else 0 :]):
        raise InputError("the images' size is unknown; call the array's compute_chunk_sizes()")
    placeholder_shape = [1 if math.isnan(length) else length for length in images.shape]
    as_batch(np.broadcast_to(np.zeros((), images.dtype), placeholder_shape), expected)
    if images.ndim == 3 and expected.channels == 1:
        images = images[:, None]
    images = images[(None,) * (4 - images.ndim)]
    if images.numblocks[1:] == (1, 1, 1):
        return images
    # Merging tiles without rechunking the first axis could put the whole array in one chunk.
    return images.rechunk((None if any(is_unknown) else "auto", -1, -1, -1))


def _align_weight(weight: Any, batch: Any, expected: Input) -> Any:
    """Return `weight` as a Dask array with one map, or with the chunks of `batch`; or None."""
    if weight is None:
        return None
    check_takes_weight(expected)
    dask_array = import_extra("dask.array")
    if not isinstance(weight, dask_array.Array):
        weight = np.stack(read_weight_maps(weight, expected))
    maps = _rechunk_by_image(dask_array.asarray(weight), Input())
    check_weight_count(maps.shape[0], batch.shape[0])
    return maps if maps.shape[0] == 1 else maps.rechunk({0: batch.chunks[0]})


def _run_block(
    images: Array, serialized_model: bytes, weight: Array | None, block_info: Mapping[Any, Any]
) -> dict[str, Array]:
    try:
        model = load_worker_model(serialized_model, images.shape[2:])
        return model.compute_outputs(images, weight)
    except BadImageError as error:
        first_index = block_info[0]["array-location"][0][0]
        if math.isnan(first_index):
            raise InputError(f"an image {error.reason}") from None
        raise BadImageError(int(first_index) + error.index, error.reason) from None
