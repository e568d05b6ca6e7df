"""The arrays that a native program takes. Kernels trust their sizes, so each call checks them."""

from collections.abc import Mapping

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import CompilerError
from scatgraph.steps.graph import StepGraph


class Signature:
    """Shapes are those of one image. `shapes` lists the inputs, and then the outputs."""

    def __init__(self, graph: StepGraph) -> None:
        self.dtype = np.dtype(graph.dtype)
        self.inputs = {step.name: step.type.shape for step in graph.inputs}
        self.outputs = {name: step.type.shape for name, step in graph.outputs.items()}
        self.shapes = *self.inputs.values(), *self.outputs.values()

    def bind_arrays(
        self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
    ) -> tuple[list[Array], dict[str, Array]]:
        """Return an array for each of `shapes`, and the outputs by name. Missing ones are new."""
        arrays = [np.ascontiguousarray(inputs[name], self.dtype) for name in self.inputs]
        image_count = len(arrays[0])
        results = {
            name: outputs[name] if name in outputs else np.empty((image_count, *shape), self.dtype)
            for name, shape in self.outputs.items()
        }
        arrays += results.values()
        for array, shape in zip(arrays, self.shapes, strict=True):
            is_expected = array.shape == (image_count, *shape) and array.dtype == self.dtype
            if not (is_expected and array.flags.c_contiguous):
                raise CompilerError(
                    f"expected contiguous {self.dtype} {shape}, not {array.dtype} {array.shape}"
                )
        return arrays, results
