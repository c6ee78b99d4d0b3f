"""What a running search reports about itself."""

from typing import NamedTuple, Self


class Objective(NamedTuple):
    """The tiers that a plan optimizes, in their order. Of two, the lower is the better."""

    draining: int = 0  # pods still on the nodes to drain
    unplaced: tuple[int, ...] = ()  # pending pods by priority, the highest first
    victims: tuple[float, int, int] = (-float("inf"), 0, 0)  # top priority, count, priorities' sum
    excess: int = 0  # over hard rules
    weighted_cost: float = 0  # an hour: node prices, the other plugins' costs, and the moves


class _Figures(NamedTuple):
    elapsed_seconds: float
    cost: float  # of the nodes, an hour
    lower_bound: float
    moves: int
    unplaced: int


class Progress(_Figures):
    """The best safe result so far. Programs unpack it, so `objective` is no item of the tuple."""

    objective = Objective()

    def with_objective(self, objective: Objective) -> Self:
        self.objective = objective
        return self
