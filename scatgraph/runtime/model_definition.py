"""What a network computes: its spec, parameters and image size, without any compile option."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

from scatgraph.errors import ScatgraphError, SpecError
from scatgraph.graph.layer_graph import LayerGraph, Shape, build_layer_graph
from scatgraph.graph.parameters import Parameters
from scatgraph.graph.wiring import get_layer
from scatgraph.runtime.weights import read_weights
from scatgraph.spec import Input, Spec
from scatgraph.spec.document import Document, SpecLike
from scatgraph.spec.fields import MAX_SIDE

_MIN_EXAMPLE_SIDE = 32


@dataclass(frozen=True)
class ModelDefinition:
    document: Document
    parameters: Parameters
    shape: Shape | None = None  # the image size that is explained and saved
    tap: str | None = None  # a layer whose input replaces the spec's outputs
    unpadded_shape: Shape | None = None  # the images' size before the caller padded as Kymatio does
    has_free_size: bool = False  # whether a saved graph takes any size; `shape` is then an example

    @staticmethod
    def read(spec: SpecLike, shape: Shape | str | None = None) -> ModelDefinition:
        """Return the definition of `spec` and its weight files, at `shape` if that is given."""
        document = Document.read(spec)
        definition = ModelDefinition(document, read_weights(document), document.spec.input.shape)
        return definition.with_shape(shape)

    @property
    def spec(self) -> Spec:
        return self.document.spec

    @cached_property
    def graph(self) -> LayerGraph:
        """The layer graph at `shape`, or at a free size without one."""
        return self.build_graph(self.shape)

    def build_graph(self, shape: Shape | None) -> LayerGraph:
        with self.document.locate_errors():
            return build_layer_graph(
                self.spec, shape, self.parameters, self.tap, self.unpadded_shape
            )

    def validate(self) -> None:
        """Raise a `SpecError` if the layers do not fit together."""
        _ = self.graph

    def with_spec(self, **fields: object) -> ModelDefinition:
        spec = self.spec.model_copy(update=fields)
        return replace(self, document=replace(self.document, spec=spec))

    def with_shape(self, shape: Shape | str | None) -> ModelDefinition:
        """Return the definition at `shape`. A spec without `input.shape` still takes any size."""
        if shape is None:
            return self
        try:
            size = Input.model_validate({"shape": shape}).shape
        except ValueError:
            raise ScatgraphError(f"expected a shape such as 32x32, not {shape!r}") from None
        image = self.spec.input.model_copy(update={"shape": self.spec.input.shape and size})
        return replace(self.with_spec(input=image), shape=size, has_free_size=False)

    @cached_property
    def min_shape(self) -> Shape:
        """The smallest height and the smallest width that the layers accept."""
        height, width = self.require_shape()

        def is_valid(*shape: int) -> bool:
            try:
                return bool(self.build_graph((shape[0], shape[1])))
            except SpecError:
                return False

        return (
            bisect_left(range(height), True, 1, key=lambda side: is_valid(side, width)),
            bisect_left(range(width), True, 1, key=lambda side: is_valid(height, side)),
        )

    def with_example_shape(self) -> ModelDefinition:
        """Return the definition with a shape, to show a plan: its own, or a small valid square."""
        side = _MIN_EXAMPLE_SIDE
        while self.graph.shape is None:
            try:
                return self.with_shape(self.build_graph((side, side)).shape)
            except SpecError:
                if (side := 2 * side) > MAX_SIDE:
                    raise
        return self

    def require_shape(self) -> Shape:
        if self.shape is None:
            raise SpecError(
                "the spec has no `input.shape`, and this needs one image size: give `--shape HxW`"
                " on the command line, or `shape=(H, W)` to `compile`"
            )
        return self.shape

    def require_fitted(self) -> None:
        for parameter in self.graph.step_graph.parameters:
            if parameter.source is None:
                with self.document.locate_errors():
                    raise SpecError(
                        "the layer is not fitted; run `scatgraph fit SPEC DATA -o MODEL.onnx`,"
                        " or `scatgraph.fit` in Python",
                        get_layer(self.graph.layers, parameter.layer).location,
                    )

    def __reduce__(self) -> tuple[object, ...]:
        """Omit the parsed file, which only locates errors, and the cached graph."""
        fields = Document(self.spec), self.parameters, self.shape, self.tap, self.unpadded_shape
        return ModelDefinition, (*fields, self.has_free_size)
