"""The values of constants. They compare by content, so that equal constants are shared."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from scatgraph.arrays import Array

# The prefix of a parameter's name in a model file.
PARAMETER_PREFIX = "%parameter:"


@dataclass(frozen=True)
class StoredValue:
    """A computed array."""

    array: Array = field(compare=False, repr=False)
    digest: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        digest = hashlib.sha256(f"{self.array.dtype}{self.array.shape}".encode())
        digest.update(np.ascontiguousarray(self.array).data)
        object.__setattr__(self, "digest", digest.digest())

    def compute(self) -> Array:
        return self.array


@dataclass(frozen=True)
class DeferredValue:
    """A lazily computed array. The planner estimates the cost of many that it never computes."""

    function: Callable[..., Array]
    arguments: tuple[Hashable, ...]

    def compute(self) -> Array:
        return self.function(*self.arguments)


@dataclass(frozen=True)
class ParameterValue:
    """A parameter. No rewrite folds it, so a model file stores it unchanged."""

    name: str
    stored: StoredValue

    def compute(self) -> Array:
        return self.stored.array


type ConstantValue = StoredValue | DeferredValue | ParameterValue
