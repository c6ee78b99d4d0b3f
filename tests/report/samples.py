"""Results built by hand, so that what a table or a page must show is known."""

from rich.console import Console, Group

from kubeplace.models.node import ZONE, Node
from kubeplace.models.pod import Pod, PodSpec
from kubeplace.models.results import Change, Cost, Plan, Step
from kubeplace.models.snapshot import Snapshot

HOSTILE = '[bold]</td><script>window.hacked=1</script>"><img src=x onerror="window.hacked=1">'


def node(name, zone="a", **extra):
    allocatable = {"cpu": 4000, "memory": 16, "pods": 110} | extra
    return Node(name, allocatable, labels={ZONE: zone}, hourly_cost=0.5)


def pod(name, on, phase="Running", **requests):
    spec = PodSpec(requests=tuple(sorted(({"cpu": 1000, "memory": 2} | requests).items())))
    return Pod("shop", name, spec, node=on, phase=phase)


def halving(size):
    """Return a plan that moves the one pod of each odd node to the even one, and its cluster."""
    nodes = tuple(node(f"n{i}", zone="abc"[i // 2 % 3]) for i in range(size))
    pods = tuple(pod(f"web-{i}", f"n{i}") for i in range(size))
    steps = [
        Step(
            wave=1 + 2 * i // size,
            action="move",
            pod=f"shop/web-{i}",
            from_=f"n{i}",
            to=f"n{i - 1}",
            reason=f"empties n{i}",
        )
        for i in range(1, size, 2)
    ]
    plan = Plan(
        steps=steps,
        emptied_nodes=[step.from_ for step in steps],
        cost=Cost(before=size / 2, after=size / 4, lower_bound=size / 5),
        objective={"NodeCost": Change(before=size / 2, after=size / 4), "Idle": Change()},
        pods=size,
    )
    return plan, Snapshot(nodes=nodes, pods=pods)


def rows(blocks, width=500):
    """Return the lines of a table, with single spaces."""
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(Group(*blocks), crop=False)
    return [" ".join(row.split()) for row in captured.get().splitlines()]
