"""Runs a model on onnxruntime's `OrtValue`s, which stay on their device between calls."""

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.tensor.onnx_backend import OnnxExecutable
from scatgraph.backends.tensor.sessions import DeviceArray, Session
from scatgraph.errors import DeviceError, InputError
from scatgraph.graph.layer_graph import Shape
from scatgraph.inputs.image_sources import needs_conversion, normalize_collection, read_images
from scatgraph.inputs.pixel_scale import match_pixel_scale
from scatgraph.inputs.preprocessing import BadImageError, Images, as_batch, preprocess_chunk
from scatgraph.runtime.executable_cache import ExecutableCache


class DeviceRunner:
    def __init__(self, executables: ExecutableCache) -> None:
        if executables.options.target == "numpy":
            raise DeviceError("the numpy target does not keep arrays on a device")
        if (executables.options.target, executables.options.device) == ("native", "cuda"):
            raise DeviceError(
                'a network with target="native" and device="cuda" has no `OrtValue`s; call it with'
                ' a CUDA array of PyTorch, CuPy or JAX, or compile it with target="onnx"'
            )
        self._executables, self._definition = (
            executables.with_target("onnx"),
            executables.definition,
        )

    def open_session(self, shape: Shape | None = None) -> Session:
        """Return the session for `shape`. A copy to the host may use that of any size."""
        shape = shape or self._definition.with_example_shape().require_shape()
        executable, _ = self._executables.get_executable(shape)
        assert isinstance(executable, OnnxExecutable)
        return executable.get_session()

    def upload(self, images: Images) -> DeviceArray:
        self._check_single_input()
        expected, images = self._definition.spec.input, normalize_collection(images)
        if needs_conversion(images, expected):
            batches = (
                image.pixels[None]
                for image in read_images(images, expected, self._definition.spec.dtype)
            )
            parts = [self._preprocess(batch, index) for index, batch in enumerate(batches)]
            if len({part.shape for part in parts}) != 1:
                raise InputError("`images` must have one size; set `input.shape` and `input.fit`")
            batch = np.concatenate(parts)
        else:
            batch = self._preprocess(as_batch(images, expected), 0)
        return self.open_session(batch.shape[2:]).upload(batch)

    def run(self, images: DeviceArray) -> dict[str, DeviceArray]:
        self._check_single_input()
        shape = self._definition.spec.input.shape or (images.shape()[-2], images.shape()[-1])
        return self.open_session(shape).run_on_device(images)

    def _check_single_input(self) -> None:
        if self._definition.spec.input.weight:
            raise DeviceError("a network with `input.weight` takes no `OrtValue`; pass arrays")

    def _preprocess(self, batch: Array, first_index: int) -> Array:
        spec = self._definition.spec
        try:
            batch = match_pixel_scale(batch, self._definition.parameters.pixel_scale, spec.dtype)
        except BadImageError as error:
            raise BadImageError(first_index + error.index, error.reason) from None
        return preprocess_chunk(batch, first_index, spec.input, spec.dtype)
