"""The best plan so far. It is always sequenced, so the search can stop at any moment."""

from kubeplace.models.placement import Placement
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.objective import Judge, Score
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.sequencer import Route, sequence


class Incumbent:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.judge = rules, Judge(rules)
        self.route = Route([], rules.origin.copy(), [], 0)
        score = self.judge.score(rules.origin)
        assert score is not None, "the input cannot be worse than itself"
        self.end_score = score  # of the placement that it ends in
        self.score = score  # which also pays for parking
        self.optimum: Score | None = None  # set once it is proven that no end state is better

    @property
    def optimal(self) -> bool:
        return self.optimum is not None and self.end_score.tiers == self.optimum.tiers

    def offer(self, end: Placement, clock: Clock) -> Route | None:
        """Sequence an end state, and keep what can be reached of it if that is the best so far.

        Returns the route, whose `stuck` tasks say what could not be reached.
        """
        route = sequence(self.rules, end, clock)
        if route:
            self.adopt(route)
        return route

    def adopt(self, route: Route) -> None:
        score = self.judge.score(route.reached) if route.is_whole() else None
        if score:
            parking = self.rules.move_cost * (route.moves - route.reached.moves)
            paid = score._replace(cost=score.cost + parking, moves=route.moves)
            if paid < self.score:
                self.route, self.end_score, self.score = route, score, paid
