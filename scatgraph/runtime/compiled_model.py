"""Runs a model definition on the host's images, in any form that Python callers pass."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.base import CompileOptions
from scatgraph.errors import ScatgraphError
from scatgraph.graph.layer_graph import SCORES, get_default_output_name
from scatgraph.graph.paths import Paths
from scatgraph.inputs.image_sources import (
    group_images,
    needs_conversion,
    normalize_collection,
    read_images,
)
from scatgraph.inputs.pixel_scale import is_gain_invariant, match_pixel_scale
from scatgraph.inputs.preprocessing import (
    BadImageError,
    Images,
    check_squares_in_range,
    find_large_offsets,
    split_into_batches,
)
from scatgraph.inputs.weighting import (
    check_weight_count,
    read_weight_maps,
    select_weight_maps,
    separate_weight,
)
from scatgraph.runtime.batching import count_usable_cores, run_batch
from scatgraph.runtime.compiler import resolve_options
from scatgraph.runtime.device_arrays import DeviceRunner
from scatgraph.runtime.executable_cache import ExecutableCache
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import StoredModel, read_model
from scatgraph.runtime.outputs import check_feature_shape
from scatgraph.spec import Covariance
from scatgraph.spec.shorthand import expand_layers
from scatgraph.spec.tasks import get_task

_MAX_THREADS = 4096


class CompiledModel:
    def __init__(
        self,
        definition: ModelDefinition,
        options: CompileOptions | None = None,
        threads: int | None = None,
        stored: StoredModel | None = None,
    ) -> None:
        if threads is not None and threads not in range(1, _MAX_THREADS + 1):
            raise ScatgraphError(
                f"threads must be a whole number from 1 to {_MAX_THREADS}, not {threads!r}"
            )
        self.definition, self.spec, self.threads = definition, definition.spec, threads
        self.options = options or resolve_options()
        self.executables = ExecutableCache(definition, self.options, stored)
        # What `read_weight_maps` gave for the calls that pass no weight; empty for ones.
        self.default_weight_maps: Sequence[Array] = ()

    @staticmethod
    def load(
        path: Path, target: str | None = None, device: str = "cpu", threads: int | None = None
    ) -> CompiledModel:
        stored, options = read_model(path), resolve_options(target, device)
        return CompiledModel(stored.manifest.definition, options, threads, stored)

    @property
    def classes(self) -> list[str | int | float | bool]:
        return list(self.definition.parameters.classes)

    @property
    def is_classifier(self) -> bool:
        """Whether the only output is a classifier's scores for the whole image."""
        is_scores = get_default_output_name(self.spec) == SCORES and not self.spec.outputs
        return is_scores and get_task(self.spec) == "classification"

    @cached_property
    def path_tables(self) -> dict[str, Paths]:
        results = self.definition.graph.results
        if any("row" in group.labels for result in results.values() for group in result.groups):
            self.definition.require_shape()  # a flattened map has a label for each position
        return {name: result.paths for name, result in results.items()}

    @cached_property
    def device_runner(self) -> DeviceRunner:
        return DeviceRunner(self.executables)

    def prepare(self) -> CompiledModel:
        """Compile now, so that errors in the spec or of the device come before the first call."""
        self.definition.require_fitted()
        if self.definition.shape:
            self.executables.get_executable(self.definition.shape)
        if self.options.target == "onnx" and self.options.device != "cpu":
            self.device_runner.open_session()
        return self

    def compute_outputs(self, images: Images, weight: Images | None = None) -> dict[str, Array]:
        """Return each output for `images`, by name. Files are decoded a few at a time."""
        images, maps = normalize_collection(images), self.default_weight_maps
        if weight is not None:
            maps = read_weight_maps(weight, self.spec.input)
        if not needs_conversion(images, self.spec.input):
            return self._run_arrays(images, maps)
        parts: dict[str, list[Array]] = {}
        image_count = 0
        for group in group_images(read_images(images, self.spec.input, self.spec.dtype)):
            names = [image.name for image in group]
            indices = range(image_count, image_count := image_count + len(group))
            try:
                pixels = [image.pixels for image in group]
                outputs = self._run_arrays(pixels, select_weight_maps(maps, indices), names)
            except BadImageError as error:
                raise error.with_source_name(names) from None
            for name, output in outputs.items():
                parts.setdefault(name, []).append(output)
                check_feature_shape(output, parts[name][0], names[0])
        check_weight_count(len(maps) or 1, image_count)
        results = {name: np.concatenate(part) for name, part in parts.items()}
        return results or self._run_arrays([], ())

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self.definition, self.options, self.threads, self.executables.stored
        return CompiledModel, arguments, {"default_weight_maps": self.default_weight_maps}

    def _run_arrays(
        self, images: Images, maps: Sequence[Array], names: Sequence[str] = ()
    ) -> dict[str, Array]:
        batches = split_into_batches(images, self.spec.input)
        image_count = sum(len(batch.indices) for batch in batches)
        check_weight_count(len(maps) or 1, image_count)
        if len(batches) == 1:
            return self._run_batch(batches[0].images, maps)
        results: dict[str, Array] = {}
        for indices, batch in batches:
            source = names[indices[0]] if names else f"image {indices[0]}"
            try:
                outputs = self._run_batch(batch, select_weight_maps(maps, indices))
            except BadImageError as error:
                raise BadImageError(indices[error.index], error.reason) from None
            for name, output in outputs.items():
                if name not in results:
                    results[name] = np.empty((image_count, *output.shape[1:]), output.dtype)
                check_feature_shape(output, results[name], source)
                results[name][indices] = output
        return results

    def _run_batch(self, batch: Array, maps: Sequence[Array]) -> dict[str, Array]:
        weight = None
        if self.spec.input.weight:
            batch, weight = separate_weight(batch, maps)
        scaled_batch = match_pixel_scale(
            batch, self.definition.parameters.pixel_scale, self.spec.dtype
        )
        if self._computes_powers:
            check_squares_in_range(scaled_batch, self.spec.dtype)
        outputs = self._execute(self.executables, scaled_batch, weight)
        # Rounding would erase the detail of these images, so they run again in float64.
        if len(indices := find_large_offsets(scaled_batch, self.spec.dtype)):
            weight = None if weight is None else weight[indices]
            for name, output in self._execute(
                self._float64_executables, scaled_batch[indices], weight
            ).items():
                outputs[name][indices] = output
        return outputs

    def _execute(
        self, executables: ExecutableCache, batch: Array, weight: Array | None
    ) -> dict[str, Array]:
        executable = executables.get_executable(self.spec.input.shape or batch.shape[2:])
        thread_count = (
            (self.threads or count_usable_cores()) if executables.options.device == "cpu" else 1
        )
        return run_batch(executable, batch, executables.definition.spec, thread_count, weight)

    @cached_property
    def _computes_powers(self) -> bool:
        """Whether an output is in the square of the image's units."""
        layers = (each.layer for each in expand_layers(self.spec.layers))
        return any(isinstance(x, Covariance) for x in layers) and not is_gain_invariant(self.spec)

    @cached_property
    def _float64_executables(self) -> ExecutableCache:
        options = replace(self.options, device="cpu")
        return ExecutableCache(self.definition.with_spec(dtype="float64"), options)
