"""Decides which method runs when."""

from collections.abc import Callable

from kubeplace.models.progress import Progress
from kubeplace.optimizer.clock import Clock
from kubeplace.optimizer.rules import Rules
from kubeplace.optimizer.search.exact import solve_whole
from kubeplace.optimizer.search.incumbent import Incumbent


def search(
    rules: Rules, clock: Clock, progress: Callable[[Progress], None] | None = None
) -> Incumbent:
    incumbent = Incumbent(rules)
    solve_whole(incumbent, clock.part(0.95), rules.options.seed, 1)
    return incumbent
