"""`Network`, the object that `compile`, `load` and `fit` return."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast, overload

from numpy.typing import ArrayLike

from scatgraph.api.cuda_arrays import CudaArrayRunner, copy_to_host, find_cuda_index
from scatgraph.api.labelled_arrays import label_outputs
from scatgraph.api.pickling import Payload, deserialize_model, serialize_model
from scatgraph.arrays import Array
from scatgraph.backends.tensor.emitters.array_api import StandardArray
from scatgraph.backends.tensor.sessions import DeviceArray
from scatgraph.errors import ScatgraphError
from scatgraph.extras import is_instance
from scatgraph.graph.layer_graph import Shape
from scatgraph.graph.parameters import ClassName
from scatgraph.graph.paths import Paths
from scatgraph.inputs.preprocessing import Images
from scatgraph.runtime import predictions, training
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.manifest import InputFormat
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.outputs import unwrap_outputs
from scatgraph.runtime.plan import Plan
from scatgraph.spec import Spec

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from xarray import DataArray

    from scatgraph.jax import NetworkFunction
    from scatgraph.torch import Module


class CudaArray(Protocol):
    """An array of PyTorch, CuPy or JAX on a CUDA device."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


class Network:
    """Maps images (N, C, H, W) to features (N, C * paths, h, w), or to a dict of them by name."""

    def __init__(self, model: CompiledModel) -> None:
        self._model = model

    @overload
    def __call__(self, images: DeviceArray) -> DeviceArray | dict[str, DeviceArray]: ...
    @overload
    def __call__(
        self, images: DaskArray, weight: DaskArray | Images | None = None
    ) -> DaskArray | dict[str, DaskArray]: ...
    @overload
    def __call__(
        self, images: Images, weight: Images | None = None
    ) -> Array | dict[str, Array]: ...
    @overload
    def __call__[T: CudaArray](self, images: T, weight: T | None = None) -> T | dict[str, T]: ...
    def __call__(
        self,
        images: DeviceArray | DaskArray | Images | CudaArray,
        weight: DaskArray | Images | CudaArray | None = None,
    ) -> object:
        """Compute the features of `images`.

        Args:
            images: An array, a path, a PIL image, or a list of those of any sizes and types; a
                Dask array; a CUDA array of PyTorch, CuPy or JAX; or the result of `to_device`.
            weight: For a spec with `input.weight`, the weight of each pixel: one map, or one for
                each image, in the forms that `images` takes. By default, ones. NaN and masked
                pixels of `images` have zero weight.

        Returns:
            One array, or a dict of arrays by name if the spec lists `outputs`. The arrays are lazy
            for a Dask array, and stay on the device for an `OrtValue`. With the native target on
            "cuda", a CUDA array gives arrays of its own library and device.
        """
        if is_instance(images, "dask.array", "Array"):
            from scatgraph.dask import map_network

            return map_network(self._model, cast("DaskArray", images), weight)
        if is_instance(images, "onnxruntime", "OrtValue"):
            if weight is not None:
                raise ScatgraphError("`weight` cannot accompany an `OrtValue`; pass arrays")
            outputs = self._model.device_runner.run(cast("DeviceArray", images))
            return unwrap_outputs(outputs, self.spec)
        return unwrap_outputs(self._compute_outputs(images, weight), self.spec)

    def predict(self, images: Images, min_probability: float | None = None) -> Array:
        """Answer the question that the network was fitted for.

        Args:
            images: An array, a path, a PIL image, or a list of those.
            min_probability: For a network with `calibrate`: a class of lower probability is
                replaced by "unknown".

        Returns:
            For a classifier, the element of `classes` that has the largest score, for each image,
            or as (N, H, W) for each position. For a regression, the values, as (N, targets), or
            (N,) for one target. For an anomaly detector, whether each score exceeds `threshold`.
        """
        predictions.check_min_probability(self.spec, min_probability)
        outputs = self._compute_host_outputs(images)
        return predictions.predict_answers(self.definition, outputs, min_probability)

    def predict_proba(self, images: Images) -> Array:
        """Estimate the probability of each class. The spec must have a `calibrate` layer.

        Args:
            images: An array, a path, a PIL image, or a list of those.

        Returns:
            The probabilities, as (N, classes), or (N, classes, H, W) for each position. They sum
            to at most 1, and the remainder is the probability of an unknown class.
        """
        predictions.require_calibrated(self.spec)
        return predictions.get_scores(self._compute_host_outputs(images))

    @property
    def definition(self) -> ModelDefinition:
        """The spec with its parameters, which drawings and the PyTorch and JAX front ends read."""
        return self._model.definition

    @property
    def spec(self) -> Spec:
        """The validated spec."""
        return self._model.spec

    @property
    def shape(self) -> Shape | None:
        """The image size (height, width) of `plan` and `save`, or None if none was given."""
        return self.definition.shape

    @property
    def classes(self) -> list[ClassName]:
        """The class of each score. It is empty unless the network classifies."""
        return self._model.classes

    @property
    def targets(self) -> list[str]:
        """The name of each predicted value. It is empty unless the network is a regression."""
        return list(self.definition.parameters.targets)

    @property
    def threshold(self) -> float | None:
        """The anomaly score above which an image is defective, or None for another task."""
        return self.definition.parameters.threshold

    @cached_property
    def paths(self) -> Paths | dict[str, Paths]:
        """The labels of each output channel, or a dict of such tables by output."""
        return unwrap_outputs(self._model.path_tables, self.spec)

    @property
    def plan(self) -> Plan:
        """The compiler's decisions at `shape`, and the grid of each output."""
        return self._model.executables.plan

    @property
    def weights(self) -> dict[str, Array]:
        """The trainable parameters by "layer/key", in PyTorch's layouts."""
        return training.get_trainable_weights(self.definition)

    def with_weights(self, weights: Mapping[str, ArrayLike]) -> Network:
        """Replace trainable parameters.

        Args:
            weights: New values for some of the keys of `weights`, with the same shapes.

        Returns:
            A new network. This one is unchanged.
        """
        definition = training.replace_weights(self.definition, weights)
        return Network(CompiledModel(definition, self._model.options, self._model.threads))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        kernel_library: bool = False,
        input_format: InputFormat | None = None,
    ) -> None:
        """Write a portable model at `shape`.

        Args:
            path: An .onnx file, or a .py file for a NumPy module with its constants beside it.
            kernel_library: Whether to write NAME.kernels.so beside NAME.onnx: the native kernels,
                for onnxruntime's `SessionOptions.register_custom_ops_library`.
            input_format: The input of an ONNX model. "float_nchw" is preprocessed floats
                (N, C, H, W). "uint8_nhwc" is decoded pixels (N, H, W, C), which the graph
                preprocesses. By default, the format of the loaded file, or "float_nchw".
        """
        self._model.executables.save(Path(path), kernel_library, input_format)

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Write the trainable parameters.

        Args:
            path: An .npz file, which the spec's layers can then name in their field `weights`.
        """
        training.save_weights(self.definition, Path(path))

    def to_xarray(
        self, features: ArrayLike | Mapping[str, ArrayLike], *, shape: Shape | None = None
    ) -> DataArray | dict[str, DataArray]:
        """Attach the labels of `paths`, and the positions of the samples, as coordinates.

        Args:
            features: What a call of this network returned.
            shape: The images' (height, width), if the network takes any size. Without it or
                the network's own `shape`, the rows and columns have no positions.

        Returns:
            A `DataArray` with the dimensions `image` and `path`, and for maps `row` and `column`,
            or a dict of them if `features` is a dict.
        """
        return label_outputs(self._model, features, shape)

    def torch(self) -> Module[Network]:
        """Return the network as a differentiable `torch.nn.Module`."""
        from scatgraph.torch import Module

        devices = ("cpu", self._model.options.device) if self._is_native else ()
        return Module(Network(CompiledModel(self.definition)), devices)

    def jax(self) -> NetworkFunction:
        """Return the network as `function(images, weights=None)`, for `jit`, `grad` and `vmap`."""
        from scatgraph.jax import make_function

        return make_function(self.definition, self._is_native, self._model.threads)

    def to_device(self, images: Images) -> DeviceArray:
        """Validate, scale and resize `images`, and copy them to the network's device.

        Args:
            images: An array, a path, a PIL image, or a list of those.

        Returns:
            An onnxruntime `OrtValue`, with which the network can be called.
        """
        return self._model.device_runner.upload(images)

    def to_host(self, value: DeviceArray | CudaArray) -> Array:
        """Copy an array from the network's device.

        Args:
            value: An `OrtValue` that `to_device` or a call returned, or a CUDA array.

        Returns:
            Its values as a NumPy array.
        """
        if is_instance(value, "onnxruntime", "OrtValue"):
            return self._model.device_runner.open_session().download(cast("DeviceArray", value))
        return copy_to_host(value)

    def _compute_outputs(self, images: object, weight: object = None) -> dict[str, StandardArray]:
        if (cuda_index := find_cuda_index(images)) is not None:
            if self._is_native and self._model.options.device == "cuda":
                return self._cuda_runner.run(images, cuda_index, weight)
            images = copy_to_host(images)
        if find_cuda_index(weight) is not None:
            weight = copy_to_host(weight)
        return self._model.compute_outputs(cast("Images", images), cast("Images | None", weight))

    def _compute_host_outputs(self, images: Images) -> dict[str, Array]:
        outputs = self._compute_outputs(images).items()
        return {name: x if find_cuda_index(x) is None else copy_to_host(x) for name, x in outputs}

    @cached_property
    def _cuda_runner(self) -> CudaArrayRunner:
        return CudaArrayRunner(self.definition)

    @property
    def _is_native(self) -> bool:
        return self._model.options.target == "native"

    def __repr__(self) -> str:
        height, width = self.shape or ("H", "W")
        target = self._model.options.target
        return f"<Network for {target}, on {self.spec.input.channels}x{height}x{width} images>"

    def _repr_html_(self) -> str:
        from scatgraph.viz.notebook import render_network_html

        return render_network_html(self.definition, self._model.options.target)

    def __reduce__(self) -> tuple[object, ...]:
        return restore_network, (serialize_model(self._model),)


def restore_network(payload: Payload) -> Network:
    """Rebuild a pickled network. Pickles name this function and no internal class.

    Args:
        payload: The versioned description that pickling a `Network` stored.

    Returns:
        The network, which compiles when it is first called.
    """
    return Network(deserialize_model(payload))


restore_network.__module__ = "scatgraph"
