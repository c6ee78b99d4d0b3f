"""The headline figures of a plan, worded once for the table and the page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kubeplace.models.results import Plan, Step
from kubeplace.optimizer.reporting.wording import counted, money, percent


@dataclass(frozen=True)
class Summary:
    plan: Plan

    @property
    def saving(self) -> float:
        """An hour."""
        return round(self.plan.cost.before - self.plan.cost.after, 9)

    @property
    def gap(self) -> str | None:
        """How far the price is above the lower bound; None where there is no bound to speak of."""
        cost = self.plan.cost
        if cost.lower_bound <= 0:
            return None
        return percent(max(cost.after - cost.lower_bound, 0), cost.lower_bound)

    @property
    def quality(self) -> str:
        if self.plan.status == "optimal":
            return "Optimal: it is proven that no placement is better."
        if self.gap is None:
            return "Feasible: a better placement may exist."
        bound = f"the lower bound of {money(self.plan.cost.lower_bound)} an hour"
        if self.gap == "0%":
            return f"Feasible: the price is at {bound}, but fewer steps or other costs may do."
        return f"Feasible: the price is {self.gap} above {bound}, which no plan can beat."

    @property
    def actions(self) -> Counter[str]:
        return Counter(step.action for step in self.plan.steps)

    @property
    def moved(self) -> str:
        """The share of pods that move. One parked on its way moves twice, but counts once."""
        pods = len({step.pod for step in self.plan.steps if step.action == "move"})
        return f"{percent(pods, self.plan.pods)} of {counted(self.plan.pods, 'pod')}"

    @property
    def effort(self) -> str:
        actions = self.actions
        if not actions:
            return "No steps: no pod is touched."
        moves = counted(actions["move"], "move") + (f" ({self.moved})" if self.plan.pods else "")
        parts = {
            "move": moves,
            "evict": counted(actions["evict"], "eviction"),
            "bind": counted(actions["bind"], "bind"),
        }
        done = ", ".join(text for action, text in parts.items() if actions[action])
        return f"{done}, in {counted(len(waves(self.plan.steps)), 'wave')}."


def waves(steps: Sequence[Step]) -> dict[int, list[Step]]:
    by_wave: dict[int, list[Step]] = {}
    for step in steps:
        by_wave.setdefault(step.wave, []).append(step)
    return by_wave


def why(step: Step) -> str:
    if step.for_ and step.for_ not in step.reason:
        return f"for {step.for_}: {step.reason}".removesuffix(": ")
    return step.reason
