"""The candidate lowerings of a step, among which the planner selects."""

from collections.abc import Callable
from dataclasses import dataclass

from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.lowering.value import LoweredValue


@dataclass(frozen=True)
class LoweringCandidate:
    """A lowering in `block_count` blocks of equal cost, so that two blocks estimate the total."""

    strategy: str
    detail: str
    build_block: Callable[[int], Tensor]
    assemble: Callable[[list[Tensor]], LoweredValue]
    block_count: int = 1

    @staticmethod
    def from_value(value: LoweredValue, strategy: str, detail: str = "") -> LoweringCandidate:
        return LoweringCandidate(strategy, detail, lambda _: value.tensor, lambda _: value)

    def build(self) -> LoweredValue:
        return self.assemble([self.build_block(index) for index in range(self.block_count)])


@dataclass(frozen=True)
class StrategyRejection:
    strategy: str
    reason: str
