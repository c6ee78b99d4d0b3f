"""Which steps of a plan still hold. The rules are `verify`'s, run on a fresh snapshot."""

from bisect import bisect_left
from collections.abc import Callable, Container, Mapping

from kubeplace.models.results import Fault, Plan, Step, Verification
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.executor.live_cluster import LiveCluster
from kubeplace.optimizer.problem.replacement import Obstacle

# Each replay costs time in line with the cluster. Past these, a check gives up steps wholesale.
_MAX_SPARING_REPLAYS = 4
_MAX_BISECTIONS = 5


class Rechecker:
    def __init__(self, plan: Plan, verify: Callable[[Snapshot, Plan], Verification]) -> None:
        self._plan, self._verify = plan, verify

    def obstacles(
        self, live: LiveCluster, steps: Mapping[int, Step], preemptors: Container[str] = ()
    ) -> dict[int, Obstacle]:
        """Return what stands against each step, given that the steps with an obstacle do not run.

        Leaving a step out and replaying the rest is also what finds the steps that depend on it.
        """
        obstacles, rest = _screen(live, steps, preemptors)
        replays = bisections = 0
        while rest and (faults := self._faults(live, list(rest.values()))):
            order = list(rest)
            replays += 1
            found = _by_step(faults, rest, sparing=replays <= _MAX_SPARING_REPLAYS)
            if not found and bisections < _MAX_BISECTIONS:
                bisections += 1
                found = {order[self._first_faulty(live, rest, faults[0])]: _obstacle(faults[0])}
            found = found or dict.fromkeys(order, _obstacle(faults[0]))
            obstacles |= found
            rest = {index: step for index, step in rest.items() if index not in found}
        return obstacles

    def _faults(self, live: LiveCluster, steps: list[Step]) -> list[Fault]:
        plan = Plan(steps=steps, drain=self._plan.drain, headroom=self._plan.headroom)
        return self._verify(live.cluster, plan).faults

    def _first_faulty(self, live: LiveCluster, steps: Mapping[int, Step], fault: Fault) -> int:
        """Return the position of a step with which this fault of the end state appears."""
        listed = list(steps.values())
        return bisect_left(
            range(len(listed) - 1),
            True,
            key=lambda last: fault in self._faults(live, listed[: last + 1]),
        )


def _by_step(faults: list[Fault], steps: Mapping[int, Step], sparing: bool) -> dict[int, Obstacle]:
    """Return the faulty steps. If `sparing`, one for each target: the rest may fit without it."""
    order = list(steps)
    first: dict[object, tuple[int, Obstacle]] = {}
    for fault in faults:
        if fault.step:
            index = order[fault.step - 1]
            node = steps[index].to if sparing else None
            first.setdefault(node or index, (index, _obstacle(fault)))
    return dict(first.values())


def _obstacle(fault: Fault) -> Obstacle:
    # A budget that allows nothing pins its pods, and one that allows too little is its own rule.
    budget = fault.plugin == "PodDisruptionBudget" or "its disruption budget" in fault.reason
    return Obstacle(f"{fault.plugin}: {fault.reason}", passing=budget)


def _screen(
    live: LiveCluster, steps: Mapping[int, Step], preemptors: Container[str]
) -> tuple[dict[int, Obstacle], dict[int, Step]]:
    """Split off the steps whose pod or node has changed, or whose pod cannot be steered."""
    pods = {pod.key: pod for pod in live.cluster.pods}
    obstacles, rest = {}, {}
    places: dict[str, str | None] = {}
    for index, step in steps.items():
        pod = pods.get(step.pod)
        if pod is None or pod.terminating or pod.finished:
            obstacles[index] = Obstacle("the pod no longer exists, or has ended", passing=False)
            continue
        place = places.get(step.pod, pod.node)
        waiting = pods.get(step.for_ or "")
        if step.action == "bind" and place and (place == step.to or step.pod in preemptors):
            continue  # the scheduler has done it, and only the landing is left to judge
        if place != step.from_:
            reason = f"the pod is now on {place}" if place else "the pod is pending"
        elif step.to and step.to not in live.nodes:
            reason = f"node {step.to} no longer exists"
        elif step.action == "evict" and (waiting is None or waiting.node):
            reason = f"{step.for_ or 'the pod that it makes room for'} is not pending"
        elif step.action != "evict" and (obstacle := live.obstacle(pod)):
            obstacles[index] = obstacle
            continue
        else:
            places[step.pod] = step.to
            rest[index] = step
            continue
        obstacles[index] = Obstacle(reason, passing=False)
    return obstacles, rest
