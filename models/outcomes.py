"""What `apply` and `rebalance` return. These are `kubeplace/v1` formats too."""

from typing import Literal

from pydantic import Field

from kubeplace.models.results import Plan, Result, Step

Outcome = Literal[
    "done",
    "wouldRun",  # a dry run found nothing against it
    "skipped",  # it no longer holds, or its surge was undone; its pod was not evicted
    "astray",  # the pod went to another node
    "unready",  # the pod is on the planned node, but did not become Ready
    "failed",
    "interrupted",
    "notStarted",
]


class StepOutcome(Step):
    outcome: Outcome
    detail: str = ""
    replacement: str | None = Field(default=None, description="The pod that a move created.")
    node: str | None = Field(default=None, description="Where the pod was seen to land.")
    seconds: float | None = None


class ApplyResult(Result):
    kind: Literal["ApplyResult"] = "ApplyResult"
    status: Literal["complete", "partial", "stopped"]
    reason: str | None = Field(default=None, description="Why the run stopped.")
    dry_run: bool = False
    steps: list[StepOutcome]
    emptied_nodes: list[str] = Field(default=[], description="Those of the plan's that are empty.")
    cordoned_nodes: list[str] = Field(default=[])
    uncordoned_nodes: list[str] = Field(default=[], description="Cordoned by an earlier run.")
    notices: list[str] = Field(default=[])


class UncordonResult(Result):
    kind: Literal["UncordonResult"] = "UncordonResult"
    dry_run: bool = False
    uncordoned_nodes: list[str]
    notices: list[str] = Field(default=[])


class RebalanceResult(Result):
    kind: Literal["RebalanceResult"] = "RebalanceResult"
    plan: Plan
    saving: float = Field(description="An hour, over doing nothing, by the plan's objective.")
    planned_saving: float = Field(default=0, description="The price of the nodes it would free.")
    realised_saving: float = Field(default=0, description="The fall in the price of nodes in use.")
    replans: list[Plan] = Field(default=[], description="Later plans that were applied too.")
    applied: ApplyResult | None = Field(default=None, description="The steps of all these plans.")
    reason: str | None = Field(default=None, description="Why the plan was not applied.")
    notices: list[str] = Field(default=[])

    @property
    def ok(self) -> bool:
        """Skipped steps are routine for a job that runs again, unless they leave a drain undone."""
        last = (self.plan, *self.replans)[-1]
        if self.reason == "interrupted" or any(v.plugin == "Drain" for v in last.violations):
            return False
        return self.applied is None or (
            self.applied.status != "stopped"
            and all(
                step.outcome in ("done", "wouldRun")
                for step in self.applied.steps[-len(last.steps) :]
                if step.from_ in self.plan.drain
            )
        )
