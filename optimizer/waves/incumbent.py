"""The best plan so far. It is always sequenced, so the search can stop at any moment."""

from kubeplace.models.placement import Placement
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.objective import Evaluator, Score
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.sequencer import Schedule, sequence


class Incumbent:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.evaluator = rules, Evaluator(rules)
        self.schedule = Schedule([], rules.origin.copy(), [], 0)
        score = self.evaluator.score(rules.origin)
        assert score is not None, "the input cannot be worse than itself"
        self.end_score = score  # of the placement that it ends in
        self.score = score  # which also pays for parking
        self.optimum: Score | None = None  # set once it is proven that no end state is better
        self.trusts_model = True  # until a fragment is seen to contradict its twin

    @property
    def optimal(self) -> bool:
        return self.optimum is not None and self.end_score.tiers == self.optimum.tiers

    def offer(self, end: Placement, clock: Clock) -> Schedule | None:
        """Sequence an end state, and keep what can be reached of it if that is the best so far.

        Returns the route, whose `stuck` tasks say what could not be reached.
        """
        schedule = sequence(self.rules, end, clock)
        if schedule:
            self.adopt(schedule)
        return schedule

    def adopt(self, schedule: Schedule) -> None:
        score = self.evaluator.score(schedule.reached) if schedule.is_whole() else None
        if score:
            parking = self.rules.move_cost * (schedule.moves - schedule.reached.moves)
            paid = score._replace(cost=score.cost + parking, moves=schedule.moves)
            if paid < self.score:
                self.schedule, self.end_score, self.score = schedule, score, paid
