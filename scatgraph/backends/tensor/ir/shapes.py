"""Shapes in which only the batch size is unknown."""

from collections.abc import Iterable
from dataclasses import dataclass

from scatgraph.errors import CompilerError


@dataclass(frozen=True)
class Batched:
    """A length of `per_image` times the batch size."""

    per_image: int = 1

    def __repr__(self) -> str:
        return "N" if self.per_image == 1 else f"{self.per_image}N"


type Length = int | Batched
type Shape = tuple[Length, ...]


def compute_volume(lengths: Iterable[Length]) -> Length:
    product, batched_count = 1, 0
    for length in lengths:
        if isinstance(length, Batched):
            product *= length.per_image
            batched_count += 1
        else:
            product *= length
    if batched_count > 1:
        raise CompilerError("more than one length of a shape depends on the batch size")
    return Batched(product) if batched_count else product


def resolve_length(length: Length, batch_size: int) -> int:
    return length.per_image * batch_size if isinstance(length, Batched) else length


def require_fixed_length(length: Length) -> int:
    if isinstance(length, Batched):
        raise CompilerError(f"the length {length} depends on the batch size")
    return length


def to_reshape_argument(shape: Shape) -> tuple[int, ...]:
    """Return `shape` as the argument of a reshape, with -1 for the batch-dependent length."""
    return tuple(-1 if isinstance(length, Batched) else length for length in shape)


def broadcast_shapes(left: Shape, right: Shape) -> Shape:
    rank = max(len(left), len(right))
    pairs = list(zip(*((1,) * (rank - len(shape)) + shape for shape in (left, right)), strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise CompilerError(f"{left} and {right} do not broadcast")
    return tuple(b if a == 1 else a for a, b in pairs)
