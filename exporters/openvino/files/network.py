"""Loads the converted model in OpenVINO, in float32 and with telemetry disabled."""

import json
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

# Importing openvino sends telemetry unless the import of this package fails.
sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402

# Some CPUs default to bfloat16, which has fewer than three significant digits.
CONFIGURATION = {"INFERENCE_PRECISION_HINT": "f32"}


class Network:
    """Maps images (N, C, H, W) in float32 to the model's outputs, by name."""

    def __init__(self) -> None:
        self._core = openvino.Core()
        self._model = self._core.read_model(Path(__file__).with_name("model.xml"))
        self._compiled_model = self._core.compile_model(self._model, "CPU", CONFIGURATION)

    def metadata(self, key: str) -> Any:
        """Return the ONNX metadata entry `scatgraph.KEY` for `key`, parsed from JSON."""
        return json.loads(self._model.get_rt_info(["scatgraph", key]).astype(str))

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        results = self._compiled_model(images)
        return {name: results[name] for name in self.metadata("outputs")}

    def run_on_samples(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        """Return the outputs for one image: grey, RGB or RGBA `samples` (H, W, C) in [0, 1]."""
        if reason := self.metadata("image_input_error"):
            raise ValueError(f"the model {reason}; pass arrays to network.Network")
        return self(self._prologue(np.ascontiguousarray(samples[None], np.float32))[0])

    @cached_property
    def _prologue(self) -> openvino.CompiledModel:
        """The graph that scales samples, converts their colour, and crops or resizes them."""
        path = Path(__file__).with_name("prologue.xml")
        return self._core.compile_model(path, "CPU", CONFIGURATION)
