"""A network as a PyTorch module, and Kymatio's `Scattering2D` for tensors."""

import re
from collections.abc import Callable, Mapping
from typing import Protocol, Self

import joblib
import torch

from scatgraph.arrays import Array
from scatgraph.errors import InputTypeError
from scatgraph.frontends.configuration import Configuration
from scatgraph.frontends.filter_bank import Filter
from scatgraph.frontends.scattering import Coefficients, ScatteringBase
from scatgraph.frontends.torch import DEFAULT_KERNEL_DEVICES, get_runner, require_tensor
from scatgraph.migrations.state import (  # noqa: F401 - stored pickles name the private two
    State,
    _place,
    _split,
    migrate_module_state,
)
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.outputs import unwrap_outputs

__all__ = ["Module", "Scattering2D"]


class _Network(Protocol):
    """What a module needs of the `scatgraph.Network` that creates it."""

    @property
    def definition(self) -> ModelDefinition: ...

    def with_weights(self, weights: Mapping[str, Array]) -> Self: ...


class Module[NetworkT: _Network](torch.nn.Module):
    """A network as a differentiable module. `weights` holds its trainable parameters."""

    _like: torch.Tensor
    _kernel_devices: tuple[str, ...] = DEFAULT_KERNEL_DEVICES  # for pickles without the attribute

    def __init__(
        self, network: NetworkT, kernel_devices: tuple[str, ...] = DEFAULT_KERNEL_DEVICES
    ) -> None:
        """Create the module, as `Network.torch` does.

        Args:
            network: The network whose spec and initial weights the module takes.
            kernel_devices: The device types on which to call the native kernels.
        """
        super().__init__()
        self._network, self._kernel_devices = network, kernel_devices
        self._create_runner()
        weights = self._runner.network.weights
        self.weights = torch.nn.ParameterDict(
            {key: torch.tensor(weights[name]) for name, key in self._parameter_keys.items()}
        )
        _register_dtype_buffer(self, getattr(torch, network.definition.spec.dtype))

    def forward(
        self, images: torch.Tensor, weight: torch.Tensor | None = None
    ) -> torch.Tensor | dict[str, torch.Tensor]:
        """Compute the features of `images`.

        Args:
            images: A tensor with the axes and types that the network takes.
            weight: For a spec with `input.weight`, one map of weights, or one for each image.
                It gets no gradient.

        Returns:
            One tensor in the module's dtype, or a dict of them by name if the spec lists `outputs`.
        """
        outputs = self._runner(
            require_tensor(images),
            self._get_weights(),
            self._like.dtype,
            self._kernel_devices,
            weight,
        )
        if isinstance(self._output_index, int):
            return outputs[self._output_index]
        return {name: outputs[index] for name, index in self._output_index.items()}

    def network(self) -> NetworkT:
        """Return the network with the current weights, to run or to save."""
        weights = {k: w.detach().cpu().double().numpy() for k, w in self._get_weights().items()}
        return self._network.with_weights(weights)

    def _create_runner(self) -> None:
        definition = self._network.definition
        self._runner = get_runner(joblib.hash(definition), lambda: definition)
        indices = {name: index for index, name in enumerate(self._runner.network.output_names)}
        self._output_index: int | dict[str, int] = unwrap_outputs(indices, definition.spec)
        # PyTorch reserves dots in a parameter's name for submodules.
        self._parameter_keys = {n: n.replace(".", ":") for n in self._runner.network.weights}

    def _get_weights(self) -> dict[str, torch.Tensor]:
        return {name: self.weights[key] for name, key in self._parameter_keys.items()}

    def __getstate__(self) -> State:
        state: State = super().__getstate__()  # type: ignore[no-untyped-call]
        del state["_runner"], state["_output_index"], state["_parameter_keys"]
        return state

    def __setstate__(self, state: State) -> None:
        super().__setstate__(migrate_module_state(state))  # type: ignore[no-untyped-call]
        self._create_runner()


class Scattering2D(ScatteringBase[torch.Tensor], torch.nn.Module):
    """Kymatio's `Scattering2D` for PyTorch: (..., M, N) to (..., paths, M / 2^J, N / 2^J)."""

    frontend_name = "torch"
    _input_names = ("Tensor", "Padded tensor")
    _like: torch.Tensor

    def forward(self, x: torch.Tensor) -> Coefficients[torch.Tensor]:
        """Compute the scattering coefficients.

        Args:
            x: Real images of shape (..., M, N).

        Returns:
            An array (..., paths, M / 2^J, N / 2^J), or one dict per path if `out_type` is "list".
        """
        return self.scattering(x)

    def load_filters(self) -> tuple[Filter[torch.Tensor], list[Filter[torch.Tensor]]]:
        """Return copies of `phi` and `psi` in the module's dtype, with a last axis of length 1."""
        return self._convert_filter(self.phi), [self._convert_filter(psi) for psi in self.psi]

    @property
    def tensor0(self) -> torch.Tensor:
        """A copy of Kymatio's first buffer, `phi` at full resolution, on the module's device."""
        return self._convert_filter(self.phi)["levels"][0]

    def _convert_filter(self, entry: Filter[Array]) -> Filter[torch.Tensor]:
        levels = [self._like.new_tensor(level[..., None]) for level in entry["levels"]]
        return entry | {"levels": levels}  # type: ignore[return-value]

    def _convert_input(self, input: object) -> torch.Tensor:
        images = require_tensor(input)
        if images.is_complex():
            raise InputTypeError(f"the input should be real, not {images.dtype}")
        return images if images.is_floating_point() else images.float()

    def _create_transform(
        self, configuration: Configuration
    ) -> Callable[[torch.Tensor], torch.Tensor]:
        runner = get_runner(repr(configuration), lambda: configuration.definition)
        return lambda batch: runner(batch)[0]

    def _configure(self) -> None:
        super()._configure()
        if "_like" not in self._buffers:
            _register_dtype_buffer(self, torch.float32)

    def _load_from_state_dict(self, state: State, prefix: str, *args: object) -> None:
        """Ignore the filters in Kymatio's checkpoints, because the arguments determine them."""
        for key in [k for k in state if re.fullmatch(re.escape(prefix) + r"tensor\d+", k)]:
            del state[key]
        super()._load_from_state_dict(state, prefix, *args)


def _register_dtype_buffer(module: torch.nn.Module, dtype: torch.dtype) -> None:
    """Add an empty buffer, outside the `state_dict`, that follows `to` and `double`."""
    module.register_buffer("_like", torch.empty(0, dtype=dtype), persistent=False)
