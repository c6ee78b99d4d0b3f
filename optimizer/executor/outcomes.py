"""What has become of each step of a run."""

import time
from collections.abc import Callable, Sequence
from threading import Lock

from kubeplace.models.outcomes import Outcome, StepOutcome
from kubeplace.models.results import Step


class Outcomes:
    """Records each step's outcome, by its index in the plan. Threads may share it."""

    def __init__(
        self, steps: Sequence[Step], progress: Callable[[StepOutcome], None] | None
    ) -> None:
        self.steps = steps
        self.recorded: dict[int, StepOutcome] = {}
        self.refused: dict[int, str] = {}  # why steps that this round started had to be put off
        self.waiting: dict[int, str] = {}  # what due steps were waiting for when it began
        self.touched: set[int] = set()  # those whose pod was evicted or nominated
        self.notices: dict[str, None] = {}  # an ordered set
        self.stop_reason: str | None = None
        self._progress = progress
        self._started: dict[int, float] = {}
        self._names: dict[str, str] = {}  # a moved pod's present name, by its name in the plan
        self._lock = Lock()

    def open_steps(self) -> dict[int, Step]:
        """Return the steps without an outcome, each naming its pod as the cluster now does."""
        return {
            index: step.model_copy(update={"pod": self._names.get(step.pod, step.pod)})
            for index, step in enumerate(self.steps)
            if index not in self.recorded
        }

    def start(self, index: int) -> None:
        self._started[index] = time.monotonic()

    def stop(self, reason: str) -> None:
        """Let no further step start. The first reason is the one to report."""
        with self._lock:
            self.stop_reason = self.stop_reason or reason

    def record(
        self,
        index: int,
        outcome: Outcome,
        detail: str = "",
        *,
        replacement: str | None = None,
        node: str | None = None,
    ) -> None:
        started = None if outcome == "skipped" else self._started.get(index)
        entry = self._entry(index, outcome, detail)
        entry.replacement, entry.node = replacement, node
        entry.seconds = None if started is None else round(time.monotonic() - started, 1)
        with self._lock:
            self.recorded[index] = entry
            if replacement:
                self._names[entry.pod] = replacement
            if self._progress:
                self._progress(entry)

    def in_plan_order(self) -> list[StepOutcome]:
        reasons = self.waiting | self.refused
        return [
            self.recorded.get(index) or self._entry(index, "notStarted", reasons.get(index, ""))
            for index in range(len(self.steps))
        ]

    def _entry(self, index: int, outcome: Outcome, detail: str) -> StepOutcome:
        return StepOutcome(**dict(self.steps[index]), outcome=outcome, detail=detail)
