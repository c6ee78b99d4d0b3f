"""What a running search reports about itself."""

from typing import NamedTuple


class Progress(NamedTuple):
    """The best safe plan so far."""

    elapsed_seconds: float
    cost: float  # hourly
    lower_bound: float
    moves: int
    unplaced: int
