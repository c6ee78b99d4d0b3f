"""What `apply` and `rebalance` return. These are `kubeplace/v1` formats too."""

from typing import Literal

from pydantic import Field

from kubeplace.models.results import Plan, Result, Step

Outcome = Literal[
    "done",
    "wouldRun",  # a dry run found nothing against it
    "skipped",  # it no longer holds, and its pod was not touched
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
    notices: list[str] = Field(default=[])


class RebalanceResult(Result):
    kind: Literal["RebalanceResult"] = "RebalanceResult"
    plan: Plan
    saving: float = Field(description="An hour, over doing nothing, by the plan's objective.")
    applied: ApplyResult | None = None
    reason: str | None = Field(default=None, description="Why the plan was not applied.")
    notices: list[str] = Field(default=[])

    @property
    def ok(self) -> bool:
        """Skipped steps are routine for a job that runs again, unless they leave a drain undone."""
        if self.reason == "interrupted" or any(v.plugin == "Drain" for v in self.plan.violations):
            return False
        return self.applied is None or (
            self.applied.status != "stopped"
            and all(
                step.outcome in ("done", "wouldRun")
                for step in self.applied.steps
                if step.from_ in self.plan.drain
            )
        )
