"""The headline figures of a plan, worded once for the table and the page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kubeplace.models.results import Change, Plan, Step
from kubeplace.models.wording import counted, money, percent

_HOLDERS = {
    "Budget": "disruption budgets",
    "ControlPlane": "the control plane",
    "Job": "Jobs",
    "LocalData": "pods with local data",
    "LocalVolume": "local volumes",
    "LoneReplica": "lone replicas",
    "Mark": "marks on pods or nodes",
    "MissingPods": "pods that the input lacks",
    "NoController": "pods without a controller",
    "Operator": "operators' pods",
    "PoolMinimum": "pool minimums",
    "Requests": "the requests and placement rules of pods that may move",
    "Reserved": "reserved capacity",
}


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
        """What the status means for this plan."""
        if self.plan.status == "optimal":
            return "it is proven that no allowed placement is better."
        if self.gap is None:
            return "a better placement may exist."
        bound = f"the lower bound of {money(self.plan.cost.lower_bound)} an hour"
        if self.gap == "0%":
            return f"the price is at {bound}, but fewer steps or other costs may do."
        return f"the price is {self.gap} above {bound}, which no plan can beat."

    @property
    def risks(self) -> str:
        kinds = Counter(risk.kind for risk in self.plan.risks)
        listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        return f"{counted(kinds.total(), 'risk')}: {listed}"

    @property
    def advice(self) -> str | None:
        """What holds the most money, and whether a setting would release any."""
        plan = self.plan
        if not plan.held_cost:
            return None
        first = plan.held_cost[0]
        holder = _HOLDERS.get(first.kind, f"holds of the kind {first.kind}")
        held = (
            f"The most money is held by {holder}: {counted(first.nodes, 'node')},"
            f" {money(first.price)} an hour."
        )
        if plan.opportunities:
            best = plan.opportunities[0]
            saving = f"an estimated {money(best.saving)} an hour more"
            return f"{held} Lifting {best.kind.replace('+', ' and ')} would save {saving}."
        if plan.opportunities is None:
            return held
        return f"{held} By our estimate, no setting that lifts a hold would free another node."

    @property
    def bind(self) -> Step | None:
        """The step that a preemption ends in."""
        return next((step for step in self.plan.steps if step.action == "bind"), None)

    @property
    def outcome(self) -> str:
        """Of a preemption."""
        if bind := self.bind:
            victims = counted(self.actions["evict"], "eviction")
            return f"{bind.pod} can run on {bind.to} after {victims}."
        if self.plan.status == "optimal":
            return "No set of victims makes room."
        return "No set of victims was found that makes room."

    @property
    def victims_quality(self) -> str:
        if self.plan.status == "optimal":
            return "it is proven that no set of victims is better."
        return "a better set of victims may exist."

    @property
    def terms(self) -> dict[str, Change]:
        """The terms of the objective that play a part."""
        terms = self.plan.objective.items()
        return {name: term for name, term in terms if term.before or term.after}

    @property
    def actions(self) -> Counter[str]:
        return Counter(step.action for step in self.plan.steps)

    @property
    def moved(self) -> str:
        """The share of pods that move. One parked on its way moves twice, but counts once."""
        pods = len({step.pod for step in self.plan.steps if step.action == "move"})
        return f"{pods:,} of {counted(self.plan.pods, 'pod')} ({percent(pods, self.plan.pods)})"

    @property
    def effort(self) -> str:
        steps = self.plan.steps
        if not steps:
            return "No steps: no pod is touched."
        done = f"{actions_in_words(steps)} in {counted(len(waves(steps)), 'wave')}"
        surges = sum(bool(step.surge) for step in steps)
        by_surge = f", with {counted(surges, 'surge move')}" if surges else ""
        return f"{done}. It moves {self.moved}{by_surge}." if self.actions["move"] else f"{done}."


def actions_in_words(steps: Sequence[Step]) -> str:
    actions: Counter[str] = Counter(step.action for step in steps)
    nouns = {"move": "move", "evict": "eviction", "bind": "bind"}
    return ", ".join(counted(actions[name], noun) for name, noun in nouns.items() if actions[name])


def waves(steps: Sequence[Step]) -> dict[int, list[Step]]:
    by_wave: dict[int, list[Step]] = {}
    for step in steps:
        by_wave.setdefault(step.wave, []).append(step)
    return by_wave


def action(step: Step) -> str:
    return f"{step.action} (surge)" if step.surge else step.action


def why(step: Step) -> str:
    if step.for_ and step.for_ not in step.reason:
        return f"for {step.for_}: {step.reason}".removesuffix(": ")
    return step.reason
