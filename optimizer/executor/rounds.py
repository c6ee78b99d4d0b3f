"""The rounds of a run: read the cluster, check the remaining steps, start those that are due."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from kubeplace.models.options import Options
from kubeplace.models.results import Step
from kubeplace.optimizer.executor.fence import Fence
from kubeplace.optimizer.executor.live_cluster import LiveCluster, owner_uid, replacement_match
from kubeplace.optimizer.executor.outcomes import Outcomes
from kubeplace.optimizer.executor.pods import Postponed
from kubeplace.optimizer.executor.recheck import Rechecker
from kubeplace.optimizer.executor.reservations import Reservations
from kubeplace.optimizer.executor.steps import StepRunner
from kubeplace.optimizer.kube.cancellation import Cancellation, Stopped
from kubeplace.optimizer.kube.client import Api, ClusterError
from kubeplace.optimizer.kube.lease import Lease
from kubeplace.optimizer.kube.snapshot import as_snapshot, list_objects
from kubeplace.optimizer.problem.replacement import Obstacle

_ROUND_SECONDS = 120  # no step starts on a verification older than this
_PAUSE_SECONDS = (0.5, 15)  # first and longest, between rounds that get nowhere


class _Call(NamedTuple):
    indices: list[int]
    run: Callable[[], None]


@dataclass
class Rounds:
    api: Api
    rechecker: Rechecker
    fence: Fence
    reservations: Reservations
    lease: Lease
    outcomes: Outcomes
    cancellation: Cancellation
    options: Options
    _blocked_since: dict[str, float] = field(default_factory=dict)  # by controller

    def run(self) -> None:
        """Return when every step has an outcome or the run must stop. May raise Stopped."""
        pause = _PAUSE_SECONDS[0]
        while (steps := self.outcomes.open_steps()) and not self.outcomes.stop_reason:
            self._round(steps)
            if len(self.outcomes.open_steps()) < len(steps):
                pause = _PAUSE_SECONDS[0]
            else:
                self.cancellation.pause(min(pause, self.options.timeout / 2))
                pause = min(2 * pause, _PAUSE_SECONDS[1])

    def _round(self, steps: Mapping[int, Step]) -> None:
        self.cancellation.check()
        objects = list_objects(self.api)
        self.reservations.hold_by_name(objects)
        live = LiveCluster(as_snapshot(objects), self.fence)
        obstacles = self.rechecker.obstacles(live, steps, self.reservations.preemptors)
        self.cancellation.check()
        wave = min(step.wave for step in steps.values())
        due = {index: step for index, step in steps.items() if step.wave == wave}
        due = self._startable(live, steps, due, obstacles)
        binds = {
            step.pod: step
            for index, step in steps.items()
            if step.action == "bind"
            and index not in obstacles
            and index not in self.outcomes.recorded
        }
        self.reservations.hold_until_bound([live.pods[key] for key in binds])
        self._run_chains(self._chains(live, steps, due, binds))
        for index in due.keys() & self.outcomes.recorded.keys():
            self._blocked_since.pop(_owner_uid(live, due[index]), None)

    def _startable(
        self,
        live: LiveCluster,
        steps: Mapping[int, Step],
        due: Mapping[int, Step],
        obstacles: Mapping[int, Obstacle],
    ) -> dict[int, Step]:
        """Return the due steps that may start, and skip those that are not worth waiting for."""
        outcomes, now = self.outcomes, time.monotonic()
        refused = {index: why for index, why in outcomes.refused.items() if index not in obstacles}
        passing = refused | {index: o.reason for index, o in obstacles.items() if o.passing}
        owners = {index: _owner_uid(live, steps[index]) for index in passing}
        # One clock for all steps of a controller: a spent budget is waited for once, not each wave.
        self._blocked_since = {uid: self._blocked_since.get(uid, now) for uid in owners.values()}
        outcomes.refused = {}
        outcomes.waiting = {index: passing[index] for index in due if index in passing}
        for index, reason in outcomes.waiting.items():
            if now - self._blocked_since[owners[index]] >= self.options.timeout:
                outcomes.record(index, "skipped", f"{reason} (waited {self.options.timeout:g} s)")
        # Any other obstacle could be the mere consequence of a step that may yet run.
        waiting = (index for index in obstacles.keys() & passing if index not in outcomes.recorded)
        undecided = min((steps[index].wave for index in waiting), default=math.inf)
        for index, obstacle in sorted(obstacles.items()):
            if steps[index].wave < undecided and index not in outcomes.recorded:
                outcomes.record(index, "skipped", obstacle.reason)
        if not refused.keys().isdisjoint(outcomes.recorded):
            return {}  # the others were verified on the assumption that it would run
        return {i: s for i, s in due.items() if i not in obstacles and i not in outcomes.recorded}

    def _chains(
        self,
        live: LiveCluster,
        steps: Mapping[int, Step],
        due: Mapping[int, Step],
        binds: Mapping[str, Step],
    ) -> list[list[_Call]]:
        """Return lists of calls. Those of one list must run in turn; the lists are independent."""
        expected = defaultdict(set)
        for step in steps.values():
            if step.to and step.pod in live.pods:
                expected[step.to].add(_owner_uid(live, step))
        shared = self.api, self.fence, self.reservations, self.lease, self.outcomes
        runner = StepRunner(*shared, self.cancellation, self.options.timeout, live, expected)
        evictions: dict[str, dict[int, Step]] = defaultdict(dict)
        for index, step in due.items():
            if step.action == "evict" and step.for_:
                evictions[step.for_][index] = step
        chains = defaultdict(list)
        moving = {_chain_of(live, step) for step in due.values() if step.action == "move"}
        for index, step in sorted(due.items(), key=lambda item: item[1].action):
            if step.action != "evict":
                act = runner.move if step.action == "move" else runner.bind
                chain = _chain_of(live, step)
                call = _Call([index], partial(act, index, step))
                chains[chain if chain in moving else index].append(call)
        # Evictions cannot be undone, so they wait for a round in which the wave's moves are over.
        return list(chains.values()) or [
            [_Call(list(victims), partial(runner.make_room, victims, binds[pod]))]
            for pod, victims in evictions.items()
        ]

    def _run_chains(self, chains: list[list[_Call]]) -> None:
        deadline = time.monotonic() + _ROUND_SECONDS

        def run_chain(chain: list[_Call]) -> None:
            try:
                for call in chain:
                    if self.outcomes.stop_reason or time.monotonic() > deadline:
                        return
                    self._attempt(call)
            except BaseException:
                self.cancellation.abort("an internal error")
                raise

        with ThreadPoolExecutor(self.options.parallel) as pool:
            try:
                list(pool.map(run_chain, chains))
            except BaseException:  # KeyboardInterrupt, in a program without a handler of its own
                self.cancellation.abort("interrupted")
                raise

    def _attempt(self, call: _Call) -> None:
        outcomes = self.outcomes
        try:
            self.cancellation.check()
            for index in call.indices:
                outcomes.start(index)
            call.run()
        except Postponed as reason:
            outcomes.refused.update(dict.fromkeys(call.indices, str(reason)))
        except (Stopped, ClusterError) as error:
            outcomes.stop(str(error))
            for index in call.indices:
                if index in outcomes.touched and index not in outcomes.recorded:
                    left = "the pod is left to the scheduler"
                    if isinstance(error, Stopped):
                        outcomes.record(index, "interrupted", left)
                    else:
                        outcomes.record(index, "failed", f"{error}; {left}")


def _owner_uid(live: LiveCluster, step: Step) -> str:
    pod = live.pods.get(step.pod)
    return owner_uid(pod) if pod else ""


def _chain_of(live: LiveCluster, step: Step) -> object:
    """A controller moves one pod at a time, as do controllers whose pods' names start alike."""
    pod = live.pods[step.pod]
    match = replacement_match(pod)
    return match if match.field == "namePrefix" else _owner_uid(live, step)
