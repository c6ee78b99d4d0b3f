"""NodeResourcesFit: a pod enters a node only if each resource that it requests is free there."""

from collections.abc import Iterator

from ortools.sat.python.cp_model import LinearExpr

from kubeplace.models.amounts import format_amount
from kubeplace.models.cluster import PODS
from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import Plugin, Violation
from kubeplace.plugins.fragment import Expr, Fragment
from kubeplace.plugins.hints import Hints


class NodeResourcesFit(Plugin):
    """A resource that the pod does not request is not compared, unless it has a headroom."""

    uses_metadata = False

    def prepare(self) -> None:
        cluster = self.cluster
        self.allocatable: list[list[int]] = cluster.allocatable.tolist()
        self.room: list[list[int]] = cluster.room.tolist()
        always = dict.fromkeys(cluster.with_headroom, 0)
        self.compared = [always | dict(group.request) for group in cluster.groups]

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        used, room = placement.used[node], self.room[node]
        short = [
            self._shortage(node, resource, amount, used[resource])
            for resource, amount in self.compared[group].items()
            if used[resource] + amount > room[resource]
        ]
        return "; ".join(short) if short else None

    def _shortage(self, node: int, resource: int, amount: int, used: int) -> str:
        name, allocatable = self.cluster.resources[resource], self.allocatable[node][resource]
        if resource == PODS:
            return f"needs a pod slot, all {allocatable} are taken"
        free = format_amount(name, max(0, allocatable - used))
        reason = f"needs {format_amount(name, amount)} {name}, {free} free"
        if reserved := allocatable - self.room[node][resource]:
            reason += f" and the headroom is {format_amount(name, reserved)}"
        return reason

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for node in scope.nodes:
            for resource, used in enumerate(placement.used[node]):
                if used > (allocatable := self.allocatable[node][resource]):
                    name = self.cluster.resources[resource]
                    reason = (
                        f"requests of {format_amount(name, used)} {name} exceed the allocatable "
                        f"{format_amount(name, allocatable)}"
                    )
                    subject, groups = self.cluster.nodes[node].name, list(placement.groups_on[node])
                    yield Violation((node, resource), subject, reason, 1, groups, (node,))

    def hints(self) -> Hints:
        return Hints(
            fits_requests=True, refusal_suffices=True, ignores_node_labels=True, exact=True
        )

    def encode(self, fragment: Fragment) -> None:
        for node, counts in fragment.nodes.items():
            requests = {g: dict(self.cluster.groups[g].request_on(node)) for g in counts}
            for resource in sorted({r for group in counts for r in self.compared[group]}):
                amounts = [requests[group].get(resource, 0) for group in counts]
                load = LinearExpr.weighted_sum(list(counts.values()), amounts)
                self._encode(fragment, node, resource, load + fragment.fixed.used[node][resource])

    def _encode(self, fragment: Fragment, node: int, resource: int, load: Expr) -> None:
        cluster, model = self.cluster, fragment.model
        room, allocatable = self.room[node][resource], self.allocatable[node][resource]
        entering = [(g, node) for g in fragment.nodes[node] if resource in self.compared[g]]
        if fragment.strict((node, resource)):
            fixed = fragment.fixed.used[node][resource]
            # Tying the room to the node's use is what lets the solver bound the price.
            holders = all(cluster.groups[group].blocks_scale_down for group, _ in entering)
            in_use = fragment.in_use(node) if holders else 1
            model.add(load - fixed <= (allocatable - fixed) * in_use)
        else:
            fragment.limit((node, resource), fragment.at_least(load, allocatable + 1), 0)
        if room < allocatable or not fragment.strict((node, resource)):
            model.add(load <= room).only_enforce_if(fragment.arrival(entering))
        nominees = cluster.nominated.get(node, ())
        for priority in sorted({cluster.groups[nominee].priority for nominee in nominees}):
            reserved = sum(
                int(cluster.requests[nominee, resource]) * fragment.waiting(nominee)
                for nominee in nominees
                if cluster.groups[nominee].priority >= priority
            )
            behind = [cell for cell in entering if cluster.groups[cell[0]].priority <= priority]
            model.add(load + reserved <= room).only_enforce_if(fragment.arrival(behind))
