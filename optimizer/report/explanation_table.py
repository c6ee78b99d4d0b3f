"""Why a pod may or may not run on each node, and what keeps a node in use, on a terminal."""

from collections.abc import Mapping, Sequence

from kubeplace.models.results import Explanation, Hold, NodeExplanation, Rejection
from kubeplace.models.wording import counted, listed, money, monthly
from kubeplace.optimizer.report.grouping import grouped
from kubeplace.optimizer.report.plan_table import steps_table
from kubeplace.optimizer.report.terminal import Blocks, line, section

_MAX_REASONS_A_RULE = 8


def explanation_table(explanation: Explanation) -> Blocks:
    feasible = explanation.feasible_nodes
    nodes = counted(len({*feasible, *explanation.rejected}), "node")
    if feasible:
        yield line(f"{explanation.pod} may run on {len(feasible):,} of {nodes}.", "bold green")
        yield from section("Feasible nodes", [""], [[listed(feasible, 12)]])
    else:
        yield line(f"{explanation.pod} may run on none of {nodes}.", "bold red")
    yield from _by_reason("Rejected nodes", explanation.rejected)
    yield from _by_reason("Feasible nodes that kubeplace avoids", explanation.avoided)
    if explanation.hold:
        yield from _holds("kubeplace leaves this pod alone", [explanation.hold])
    yield from steps_table("Least change that places it", explanation.remedy or [])


def node_explanation_table(explanation: NodeExplanation) -> Blocks:
    node, price = explanation.node, explanation.hourly_cost
    cost = f"{money(price)} an hour, {monthly(price)} a month"
    if explanation.removable:
        steps = counted(len(explanation.steps), "move")
        yield line(f"{node} can be removed after {steps}, which saves {cost}.", "bold green")
    else:
        yield line(f"{node} stays in use, at {cost}.", "bold yellow")
    yield from _holds("What holds it", explanation.holds)
    yield from steps_table("Pods that can leave", explanation.steps)


def _by_reason(title: str, rejections: Mapping[str, Sequence[Rejection]]) -> Blocks:
    """A node is counted under each of its reasons, so that one run shows all there is to fix."""
    groups = grouped(
        (node, rejection.plugin, rejection.reason)
        for node, reasons in rejections.items()
        for rejection in reasons
    )
    rows = []
    for plugin in dict.fromkeys(group.plugin for group in groups):
        own = [(group.reason, group.subjects) for group in groups if group.plugin == plugin]
        if len(own) > _MAX_REASONS_A_RULE + 1:
            own, rest = own[:_MAX_REASONS_A_RULE], own[_MAX_REASONS_A_RULE:]
            others = sorted({node for _, nodes in rest for node in nodes})
            own.append((f"{len(rest):,} other reasons: -o yaml lists them", others))
        rows += [[f"{len(nodes):,}", plugin, listed(nodes, 1), reason] for reason, nodes in own]
    columns = [">count", "rule", "nodes", "reason"]
    yield from section(f"{title} ({len(rejections):,})", columns, rows, limit=len(rows))


def _holds(title: str, holds: Sequence[Hold]) -> Blocks:
    rows = []
    for hold in holds:
        rows.append([hold.pod or "-", hold.reason])
        if hold.release:
            rows.append(["", f"to release it: {hold.release}"])
    yield from section(title, ["pod", "reason"], rows, limit=len(rows))
