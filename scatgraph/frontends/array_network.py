"""A network that runs on the arrays of PyTorch, JAX or CuPy."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from scatgraph.arrays import Array
from scatgraph.backends.tensor.array_api_backend import ArrayApiBackend
from scatgraph.backends.tensor.emitters.array_api import ArrayLibrary, StandardArray
from scatgraph.errors import InputError
from scatgraph.frontends.array_compiler import ArrayCompiler, SegmentBinder
from scatgraph.frontends.kernel_segment import ArrayFunction, KernelOptions
from scatgraph.graph.layer_graph import Shape
from scatgraph.graph.parameters import PixelScale
from scatgraph.inputs.pixel_scale import get_training_range, match_pixel_scale
from scatgraph.inputs.preprocessing import (
    FIT_FUNCTIONS,
    BadImageError,
    as_batch,
    check_size,
    infer_batch_shape,
    scale_pixels,
)
from scatgraph.inputs.weighting import (
    check_takes_weight,
    check_weight_count,
    read_weight_maps,
    separate_weight,
)
from scatgraph.runtime.executable_cache import MAX_CACHED_SIZES
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.training import get_trainable_weights
from scatgraph.sampling.stencils import Interpolation
from scatgraph.steps.graph import IMAGE, WEIGHT, DType
from scatgraph.steps.passes.pipeline import run_passes


class _Conversion(NamedTuple):
    """How images of one type are converted to the graph's input."""

    namespace: ModuleType
    precision: DType
    pixel_factor: float | None


class ArrayNetwork:
    """Plans once for each image size, dtype and device that it is called with."""

    def __init__(
        self, definition: ModelDefinition, library: ArrayLibrary, bind_segment: SegmentBinder
    ) -> None:
        self.definition, self._library, self._bind_segment = definition, library, bind_segment
        self.weights = get_trainable_weights(definition)
        self.output_names = list(definition.graph.results)
        self._conversions: dict[Hashable, _Conversion] = {}
        self._has_checked_device_images = False
        self._get_compiler = lru_cache(MAX_CACHED_SIZES)(self._create_compiler)
        self._get_function = lru_cache(MAX_CACHED_SIZES)(self._compile_function)
        self._get_default_weight = cache(self._create_default_weight)
        self._get_resize_matrix = lru_cache(2 * MAX_CACHED_SIZES)(self._create_resize_matrix)

    def __call__(
        self,
        images: StandardArray,
        weights: Mapping[str, StandardArray],
        dtype: DType,
        device: Hashable,
        has_float64: bool,
        kernel_options: KernelOptions | None,
        weight: StandardArray = None,
    ) -> dict[str, StandardArray]:
        """Return each output in `dtype`.

        `weights` replaces some of the network's. `has_float64` tells whether `device` supports
        float64. Without `kernel_options`, the whole network runs as a tensor program. `weight`
        is the input of that name; by default, ones.
        """
        input_spec, key = self.definition.spec.input, (images.dtype, dtype, has_float64)
        if key not in self._conversions:
            self._conversions[key] = self._choose_conversion(images, dtype, has_float64)
        xp, precision, pixel_factor = self._conversions[key]
        # A plan is for one image size, so a tracer may keep only the batch size symbolic.
        lengths = tuple(images.shape)
        shape = infer_batch_shape((*lengths[:-2], *map(int, lengths[-2:])), input_spec)
        size = shape[2], shape[3]
        check_size(size, input_spec)
        batch = _cast(xp, images if len(lengths) == 4 else xp.reshape(images, shape), precision)
        if pixel_factor is not None:
            batch = batch * pixel_factor
        fit_size = partial(self._fit_size, size=size, dtype=precision, device=device)
        if input_spec.weight or weight is not None:
            inputs = self._apply_weight(xp, batch, weight, fit_size)
        else:
            inputs = {IMAGE: fit_size(batch)}
        weights = {
            name: _cast(xp, weights[name], precision)
            if name in weights
            else self._library.read_constant(self._get_default_weight(name, precision, device))
            for name in self.weights
        }
        function = self._get_function(input_spec.shape or size, precision, device, kernel_options)
        return {name: _cast(xp, x, dtype) for name, x in function(inputs | weights).items()}

    @property
    def checks_values(self) -> bool:
        """Whether `check_values` has anything to check."""
        return bool(self.definition.parameters.pixel_scale or self.definition.spec.input.weight)

    def check_values(
        self,
        images: StandardArray,
        weight: StandardArray,
        to_numpy: Callable[[StandardArray], Array],
        is_on_host: bool,
    ) -> None:
        """Raise an `InputError` for an invalid `weight`, or for `images` at the wrong pixel scale.

        Reading images from a GPU synchronises it, so only the first valid batch there is read.
        """
        scale, spec = self.definition.parameters.pixel_scale, self.definition.spec
        if self.checks_values and (is_on_host or not self._has_checked_device_images):
            batch = as_batch(to_numpy(images), spec.input)
            maps = () if weight is None else read_weight_maps(to_numpy(weight), spec.input)
            if spec.input.weight:
                batch, _ = separate_weight(batch, maps)
            match_pixel_scale(batch, scale, spec.dtype)
            self._has_checked_device_images |= not is_on_host

    def _apply_weight(
        self,
        xp: ModuleType,
        batch: StandardArray,
        weight: StandardArray,
        fit_size: Callable[[StandardArray], StandardArray],
    ) -> dict[str, StandardArray]:
        """Return both inputs of the graph, as `preprocess_weighted_chunk` does on the host."""
        input_spec, size = self.definition.spec.input, tuple(batch.shape[2:])
        check_takes_weight(input_spec)
        is_valid = ~xp.any(xp.isnan(batch), axis=1, keepdims=True)
        if weight is None:
            weight = xp.astype(is_valid, batch.dtype)
        else:
            shape = tuple(weight.shape)
            if shape[-2:] != size or len(shape) > 4 or (len(shape) == 4 and shape[1] != 1):
                raise InputError(f"`weight` must be (N, 1, {size[0]}, {size[1]}), not {shape}")
            maps = xp.reshape(weight, (-1, 1, *size))
            if maps.dtype == xp.float64:  # its scale may be outside the range of float32
                maps = maps / xp.max(maps, axis=(2, 3), keepdims=True)
            maps = xp.astype(maps, batch.dtype)
            check_weight_count(maps.shape[0], batch.shape[0])
            weight = xp.where(is_valid, self._library.stop_gradient(maps), 0)
        if input_spec.fit != "resize" or input_spec.shape in (None, size):
            return {IMAGE: fit_size(batch), WEIGHT: fit_size(weight)}
        coverage = fit_size(xp.astype(weight > 0, batch.dtype))
        sums = fit_size(xp.where(weight > 0, batch, 0))
        return {IMAGE: sums / xp.where(coverage > 0, coverage, 1), WEIGHT: fit_size(weight)}

    def _choose_conversion(
        self, images: StandardArray, dtype: DType, has_float64: bool
    ) -> _Conversion:
        xp, pixel_factor = array_namespace(images), None
        if xp.isdtype(images.dtype, "complex floating"):
            raise InputError("the images are complex; pass real and imaginary parts as channels")
        if xp.isdtype(images.dtype, ("bool", "unsigned integer")):
            name = "bool" if images.dtype == xp.bool else f"uint{xp.iinfo(images.dtype).bits}"
            pixel_factor = _compute_pixel_factor(name, self.definition.parameters.pixel_scale)
        # A traced function cannot look for large offsets in the values, so their type decides.
        is_wide = has_float64 and _is_wider_than_float32(images)
        return _Conversion(xp, "float64" if is_wide else dtype, pixel_factor)

    def _fit_size(
        self, batch: StandardArray, size: Shape, dtype: DType, device: Hashable
    ) -> StandardArray:
        input_spec = self.definition.spec.input
        if input_spec.shape is None or input_spec.shape == size:
            return batch
        if input_spec.fit == "crop":
            return FIT_FUNCTIONS["crop"](batch, *input_spec.shape)
        rows, columns = (
            self._library.read_constant(self._get_resize_matrix(*lengths, dtype, device))
            for lengths in zip(size, input_spec.shape, strict=True)
        )
        return rows @ batch @ columns.mT

    def _create_default_weight(self, name: str, dtype: DType, device: Hashable) -> StandardArray:
        return self._library.create_constant(device, self.weights[name].astype(dtype))

    def _create_resize_matrix(
        self, length: int, new_length: int, dtype: DType, device: Hashable
    ) -> StandardArray:
        matrix = Interpolation(length, new_length).build_matrix().toarray().astype(dtype)
        return self._library.create_constant(device, matrix)

    def _create_compiler(self, shape: Shape, dtype: DType, device: Hashable) -> ArrayCompiler:
        definition = self.definition
        graph = definition.graph if shape == definition.shape else definition.build_graph(shape)
        backend = ArrayApiBackend(self._library, device, dtype, self.weights)
        with definition.document.locate_errors():
            return ArrayCompiler(run_passes(graph.step_graph), backend, self._bind_segment)

    def _compile_function(
        self, shape: Shape, dtype: DType, device: Hashable, options: KernelOptions | None
    ) -> ArrayFunction:
        compiler = self._get_compiler(shape, dtype, device)
        with self.definition.document.locate_errors():
            return compiler.compile_function(options)


def _cast(xp: ModuleType, array: StandardArray, dtype: DType) -> StandardArray:
    target = getattr(xp, dtype)
    return array if array.dtype == target else xp.astype(array, target)


def _is_wider_than_float32(images: StandardArray) -> bool:
    """Return whether float32 can round values of the type of `images`."""
    xp = array_namespace(images)
    if xp.isdtype(images.dtype, "integral"):
        return bool(xp.iinfo(images.dtype).bits >= 32)
    return bool(images.dtype == xp.float64)


def _compute_pixel_factor(dtype_name: str, scale: PixelScale | None) -> float:
    """Return the factor by which a `Network` multiplies unsigned or boolean pixels.

    The host's preprocessing determines it, from one white pixel of that type.
    """
    white = 1 if dtype_name == "bool" else np.iinfo(dtype_name).max
    if scale and scale.significant_bits:
        white = min(white, 2**scale.significant_bits - 1)
    pixel = np.full((1, 1, 1, 1), white, dtype_name)
    try:
        return float(
            scale_pixels(match_pixel_scale(pixel, scale, "float64"), "float64").item() / white
        )
    except BadImageError:
        assert scale is not None
        minimum, maximum = get_training_range(scale)
        raise InputError(
            f"the images are {dtype_name}, but the model was fitted on {' and '.join(scale.dtypes)}"
            f" data with no white level for {dtype_name}; convert them to floats in"
            f" {minimum:.5g}..{maximum:.5g}"
        ) from None
