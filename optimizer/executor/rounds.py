"""The rounds of a run: read the cluster, check the remaining steps, start those that are due."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from kubeplace.models.results import Step
from kubeplace.optimizer.executor.fence import Fence
from kubeplace.optimizer.executor.outcomes import Ledger
from kubeplace.optimizer.executor.pods import Postponed
from kubeplace.optimizer.executor.recheck import Rechecker
from kubeplace.optimizer.executor.reservations import Guard
from kubeplace.optimizer.executor.steps import Stepper
from kubeplace.optimizer.executor.survey import Survey, owner_of, replacement_match, uid_of
from kubeplace.optimizer.kube.cancellation import Pacer, Stopped
from kubeplace.optimizer.kube.client import Api, ClusterError
from kubeplace.optimizer.kube.lease import Lease
from kubeplace.optimizer.kube.snapshot import as_snapshot, list_objects
from kubeplace.optimizer.problem.replacement import Obstacle

_ROUND_SECONDS = 120  # no step starts on a verification older than this
_PAUSE_SECONDS = (0.5, 15)  # first and longest, between rounds that get nowhere


class _Task(NamedTuple):
    indices: list[int]
    run: Callable[[], None]


@dataclass
class Run:
    api: Api
    rechecker: Rechecker
    fence: Fence
    guard: Guard
    lease: Lease
    ledger: Ledger
    pacer: Pacer
    parallel: int
    timeout: float
    _blocked_since: dict[str, float] = field(default_factory=dict)  # by controller

    def to_the_end(self) -> None:
        """Return when every step has an outcome or the ledger says stop. May raise Stopped."""
        pause = _PAUSE_SECONDS[0]
        while (steps := self.ledger.open_steps()) and not self.ledger.stop_reason:
            self._round(steps)
            if len(self.ledger.open_steps()) < len(steps):
                pause = _PAUSE_SECONDS[0]
            else:
                self.pacer.pause(min(pause, self.timeout / 2))
                pause = min(2 * pause, _PAUSE_SECONDS[1])

    def _round(self, steps: Mapping[int, Step]) -> None:
        self.pacer.check()
        objects = list_objects(self.api)
        self.guard.narrow(objects)
        survey = Survey(as_snapshot(objects), self.fence)
        obstacles = self.rechecker.obstacles(survey, steps, self.guard.preemptors)
        self.pacer.check()
        wave = min(step.wave for step in steps.values())
        due = {index: step for index, step in steps.items() if step.wave == wave}
        due = self._sift(survey, steps, due, obstacles)
        binds = {
            step.pod: step
            for index, step in steps.items()
            if step.action == "bind"
            and index not in obstacles
            and index not in self.ledger.outcomes
        }
        self.guard.await_turn([survey.pods[key] for key in binds])
        self._run_chains(self._chains(survey, steps, due, binds))
        for index in due.keys() & self.ledger.outcomes.keys():
            self._blocked_since.pop(_owner_uid(survey, due[index]), None)

    def _sift(
        self,
        survey: Survey,
        steps: Mapping[int, Step],
        due: Mapping[int, Step],
        obstacles: Mapping[int, Obstacle],
    ) -> dict[int, Step]:
        """Return the due steps that may start, and skip those that are not worth waiting for."""
        ledger, now = self.ledger, time.monotonic()
        refused = {index: why for index, why in ledger.refused.items() if index not in obstacles}
        passing = refused | {index: o.reason for index, o in obstacles.items() if o.passing}
        owners = {index: _owner_uid(survey, steps[index]) for index in passing}
        # One clock for all steps of a controller: a spent budget is waited for once, not each wave.
        self._blocked_since = {uid: self._blocked_since.get(uid, now) for uid in owners.values()}
        ledger.refused = {}
        ledger.waiting = {index: passing[index] for index in due if index in passing}
        for index, reason in ledger.waiting.items():
            if now - self._blocked_since[owners[index]] >= self.timeout:
                ledger.record(index, "skipped", f"{reason} (waited {self.timeout:g} s)")
        # Any other obstacle could be the mere consequence of a step that may yet run.
        waiting = (index for index in obstacles.keys() & passing if index not in ledger.outcomes)
        undecided = min((steps[index].wave for index in waiting), default=math.inf)
        for index, obstacle in sorted(obstacles.items()):
            if steps[index].wave < undecided and index not in ledger.outcomes:
                ledger.record(index, "skipped", obstacle.reason)
        if not refused.keys().isdisjoint(ledger.outcomes):
            return {}  # the others were verified on the assumption that it would run
        return {i: s for i, s in due.items() if i not in obstacles and i not in ledger.outcomes}

    def _chains(
        self,
        survey: Survey,
        steps: Mapping[int, Step],
        due: Mapping[int, Step],
        binds: Mapping[str, Step],
    ) -> list[list[_Task]]:
        """Return lists of tasks. Those of one list must run in turn; the lists are independent."""
        expected = defaultdict(set)
        for step in steps.values():
            if step.to and step.pod in survey.pods:
                expected[step.to].add(_owner_uid(survey, step))
        stepper = Stepper(
            self.api,
            self.fence,
            self.guard,
            self.lease,
            self.ledger,
            self.pacer,
            self.timeout,
            survey,
            expected,
        )
        evictions: dict[str, dict[int, Step]] = defaultdict(dict)
        for index, step in due.items():
            if step.action == "evict" and step.for_:
                evictions[step.for_][index] = step
        chains = defaultdict(list)
        moving = {_chain_of(survey, step) for step in due.values() if step.action == "move"}
        for index, step in sorted(due.items(), key=lambda item: item[1].action):
            if step.action != "evict":
                act = stepper.move if step.action == "move" else stepper.bind
                chain = _chain_of(survey, step)
                task = _Task([index], partial(act, index, step))
                chains[chain if chain in moving else index].append(task)
        # Evictions cannot be undone, so they wait for a round in which the wave's moves are over.
        return list(chains.values()) or [
            [_Task(list(victims), partial(stepper.make_room, victims, binds[pod]))]
            for pod, victims in evictions.items()
        ]

    def _run_chains(self, chains: list[list[_Task]]) -> None:
        deadline = time.monotonic() + _ROUND_SECONDS

        def run_chain(chain: list[_Task]) -> None:
            try:
                for task in chain:
                    if self.ledger.stop_reason or time.monotonic() > deadline:
                        return
                    self._attempt(task)
            except BaseException:
                self.pacer.abort("an internal error")
                raise

        with ThreadPoolExecutor(self.parallel) as pool:
            try:
                list(pool.map(run_chain, chains))
            except BaseException:  # KeyboardInterrupt, in a program without a handler of its own
                self.pacer.abort("interrupted")
                raise

    def _attempt(self, task: _Task) -> None:
        ledger = self.ledger
        try:
            self.pacer.check()
            for index in task.indices:
                ledger.start(index)
            task.run()
        except Postponed as reason:
            ledger.refused.update(dict.fromkeys(task.indices, str(reason)))
        except (Stopped, ClusterError) as error:
            ledger.stop(str(error))
            for index in task.indices:
                if index in ledger.touched and index not in ledger.outcomes:
                    left = "the pod is left to the scheduler"
                    if isinstance(error, Stopped):
                        ledger.record(index, "interrupted", left)
                    else:
                        ledger.record(index, "failed", f"{error}; {left}")


def _owner_uid(survey: Survey, step: Step) -> str:
    pod = survey.pods.get(step.pod)
    return str(owner_of(pod).get("uid", uid_of(pod))) if pod else ""


def _chain_of(survey: Survey, step: Step) -> object:
    """A controller moves one pod at a time, as do controllers whose pods' names start alike."""
    pod = survey.pods[step.pod]
    match = replacement_match(pod)
    return match if match.field == "namePrefix" else _owner_uid(survey, step)
