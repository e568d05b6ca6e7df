"""The interface of a back end: from a step graph and options, to a plan, to an executable."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar

from pydantic import BaseModel, PositiveInt

from scatgraph.arrays import Array
from scatgraph.steps.graph import StepGraph
from scatgraph.steps.ops import Step

# Less work than this is finished before another thread has started.
_MIN_THREAD_MICROSECONDS = 400

# Maps a chunk of each input, by name, to a chunk of each output. The second argument offers arrays
# for some outputs. The function may fill and return them, or return arrays of its own.
type ChunkFunction = Callable[[Mapping[str, Array], Mapping[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class CompileOptions:
    target: str = "onnx"
    device: str = "cpu"
    strategy: str | None = None  # forced on each wavelet step that it supports


@dataclass(frozen=True)
class Cost:
    multiply_adds: int = 0
    bytes_moved: int = 0
    constant_bytes: int = 0
    nanoseconds: float = 0.0

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.multiply_adds + other.multiply_adds,
            self.bytes_moved + other.bytes_moved,
            self.constant_bytes + other.constant_bytes,
            self.nanoseconds + other.nanoseconds,
        )


@dataclass(frozen=True)
class Decision:
    """How a back end computes one step."""

    step: Step
    strategy: str
    detail: str
    cost: Cost  # for one chunk of images
    # For each other strategy, its cost relative to this one's, or why it does not apply.
    alternative_strategies: Mapping[str, float | str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class ExecutionProfile(BaseModel, frozen=True):
    """How an executable is best run. Model files store these fields as `scatgraph.run`."""

    chunk: PositiveInt  # images at a time
    microseconds: float  # the estimated time of one chunk on one core
    peak_bytes: PositiveInt
    strategy: str | None = None  # the one that was forced
    device: str = "cpu"  # the one that it was planned for

    def limit_threads(self, thread_count: int, chunk_count: float = 1) -> int:
        """Return how many of `thread_count` threads the work of `chunk_count` chunks can occupy."""
        return int(
            max(1, min(thread_count, self.microseconds * chunk_count / _MIN_THREAD_MICROSECONDS))
        )


class Executable(ABC):
    profile: ExecutionProfile
    # Whether several threads on one chunk are about as efficient as one thread on each of several.
    shares_chunks = False

    @abstractmethod
    def open_function(self, thread_count: int) -> AbstractContextManager[ChunkFunction]:
        """Return a function that runs one chunk on `thread_count` threads. It is thread-safe."""


class BackendPlan(ABC):
    """A back end's decisions for a graph. Making one computes few of the constants."""

    graph: StepGraph
    options: CompileOptions
    decisions: tuple[Decision, ...]

    @property
    @abstractmethod
    def chunk_size(self) -> int:
        """The number of images that the plan is tuned to take at once."""

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """The total for one chunk."""

    @property
    @abstractmethod
    def peak_bytes(self) -> int:
        """The working memory of one chunk."""

    @abstractmethod
    def format_program(self) -> str:
        """Return the back end's own low-level program, as text."""

    @abstractmethod
    def compile(self) -> Executable: ...

    @property
    def profile(self) -> ExecutionProfile:
        return ExecutionProfile(
            chunk=self.chunk_size,
            microseconds=round(self.cost.nanoseconds / 1000),
            peak_bytes=self.peak_bytes,
            strategy=self.options.strategy,
            device=self.options.device,
        )


class Backend(ABC):
    """Takes any graph that `run_passes` gave, or any subgraph that `StepGraph.extract` gave."""

    target: ClassVar[str]
    devices: ClassVar[tuple[str, ...]]

    @abstractmethod
    def plan_graph(self, graph: StepGraph, options: CompileOptions) -> BackendPlan: ...

    def compile_graph(self, graph: StepGraph, options: CompileOptions) -> Executable:
        return self.plan_graph(graph, options).compile()
