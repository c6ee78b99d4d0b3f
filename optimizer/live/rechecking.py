"""Which steps of a plan still hold. The rules are `verify`'s, run on a fresh snapshot."""

from collections.abc import Callable, Container, Mapping

from kubeplace.models.results import Fault, Plan, Step, Verification
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.live.steering import Obstacle, Survey

Verify = Callable[[Snapshot, Plan], Verification]


def recheck(
    survey: Survey,
    plan: Plan,
    steps: Mapping[int, Step],
    verify: Verify,
    preemptors: Container[str],
) -> dict[int, Obstacle]:
    """Return what stands against each step, given that the steps with an obstacle do not run.

    Leaving a step out and replaying the rest is also what finds the steps that depend on it.
    """
    obstacles, replayed = _screen(survey, steps, preemptors)
    drain = [node for node in plan.drain if node in survey.nodes]
    while replayed:
        order = list(replayed)
        rest = Plan(steps=list(replayed.values()), drain=drain, headroom=plan.headroom)
        faults = verify(survey.cluster, rest).faults
        found = _blame(faults, order, replayed)
        if not found:
            break
        obstacles |= found
        replayed = {index: step for index, step in replayed.items() if index not in found}
    return obstacles


def _screen(
    survey: Survey, steps: Mapping[int, Step], preemptors: Container[str]
) -> tuple[dict[int, Obstacle], dict[int, Step]]:
    """Sort out the steps whose pod or node has gone its own way, and those past steering."""
    pods = {pod.key: pod for pod in survey.cluster.pods}
    obstacles, replayed = {}, {}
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
            reason = f"the pod is already on {place}" if place else "the pod is pending"
        elif step.to and step.to not in survey.nodes:
            reason = f"node {step.to} no longer exists"
        elif step.action == "evict" and (waiting is None or waiting.node):
            reason = f"{step.for_ or 'the pod that it makes room for'} is not pending"
        elif step.action != "evict" and (obstacle := survey.obstacle(pod)):
            obstacles[index] = obstacle
            continue
        else:
            places[step.pod] = step.to
            replayed[index] = step
            continue
        obstacles[index] = Obstacle(reason, passing=False)
    return obstacles, replayed


def _blame(faults: list[Fault], order: list[int], steps: Mapping[int, Step]) -> dict[int, Obstacle]:
    found: dict[int, Obstacle] = {}
    for fault in faults:
        if fault.step is not None:
            obstacle = Obstacle(f"{fault.plugin}: {fault.reason}", "Budget" in fault.plugin)
            found.setdefault(order[fault.step - 1], obstacle)
    if found or not faults:
        return found
    reason = f"{faults[0].plugin}: {faults[0].reason}"
    return dict.fromkeys(order, Obstacle(reason, passing=False))
