"""UnrequestedResources: a pod that requests neither cpu nor memory still needs some of both."""

from collections.abc import Iterator

from ortools.sat.python.cp_model import LinearExpr

from kubeplace.models.amounts import format_amount
from kubeplace.models.cluster import CPU, MEMORY
from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import Plugin, Violation
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Capacity, Hints

# What kube-scheduler assumes when it scores nodes. Its filter assumes nothing.
ASSUMED = {CPU: 100, MEMORY: 200 * 2**20}


class UnrequestedResources(Plugin):
    """With such pods counted so, a node that receives a pod stays within its allocatable."""

    guard = True
    advisory = True
    uses_metadata = False

    def prepare(self) -> None:
        cluster = self.cluster
        self.allocatable: list[list[int]] = cluster.allocatable.tolist()
        groups = (n for n, group in enumerate(cluster.groups) if group.requests_nothing)
        self.pods = cluster.tally(groups, cluster.index.by_name)
        self.exempt = {
            n for n, group in enumerate(cluster.groups) if group.pending or group.draining
        }

    def concerns(self, group: int) -> bool:
        return bool(self.pods.groups)

    def _shortage(self, placement: Placement, node: int) -> str | None:
        pods = placement.counts(self.pods).get(node, 0)
        for resource, amount in ASSUMED.items() if pods else ():
            if placement.used[node][resource] + pods * amount > self.allocatable[node][resource]:
                name = self.cluster.resources[resource]
                return (
                    f"too little {name} for {pods} without requests, at "
                    f"{format_amount(name, amount)} each"
                )
        return None

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        if group in self.exempt:
            return None
        placement.add(group, node)
        shortage = self._shortage(placement, node)
        placement.add(group, node, -1)
        return shortage and f"would leave {shortage}"

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for node in scope.nodes:
            if shortage := self._shortage(placement, node):
                groups = list(placement.groups_on[node])
                if arrivals := [group for group in groups if placement.newcomers(group, node)]:
                    name, leeway = self.cluster.nodes[node].name, self.exempt.issuperset(arrivals)
                    yield Violation(node, name, f"has {shortage}", 1, groups, (node,), leeway)

    def hints(self) -> Hints:
        return Hints(
            capacities=self._capacities,
            blockers=lambda *_: (),  # only the node's own pods matter
            refusal_suffices=lambda group: group not in self.exempt,
            exact=True,
        )

    def _capacities(self) -> Iterator[Capacity]:
        for resource, amount in ASSUMED.items():
            demand = self.cluster.requests[:, resource].copy()
            demand[list(self.pods.groups)] = amount
            yield Capacity(demand, self.cluster.allocatable[:, resource])

    def encode(self, fragment: Fragment) -> None:
        model, groups, unrequested = fragment.model, self.cluster.groups, fragment.tally(self.pods)
        for node, counts in fragment.nodes.items():
            if node not in unrequested:
                continue
            short, pods = model.new_bool_var(""), unrequested[node]
            present = fragment.at_least(pods)
            for resource, amount in ASSUMED.items():
                sizes = [dict(groups[g].request_on(node)).get(resource, 0) for g in counts]
                load = LinearExpr.weighted_sum(list(counts.values()), sizes) + amount * pods
                free = self.allocatable[node][resource] - fragment.fixed.used[node][resource]
                model.add(load <= free).only_enforce_if(present, ~short)
            # Pods that arrived before this model was opened count too.
            fixed = fragment.fixed
            earlier = [g for g in fixed.groups_on[node] if fixed.newcomers(g, node)]
            anyone = fragment.arrival((g, node) for g in counts)
            bound = fragment.arrival((g, node) for g in counts if g not in self.exempt)
            model.add(anyone >= bool(earlier))
            model.add(bound >= (not self.exempt.issuperset(earlier)))
            model.add_implication(bound, ~short)
            fragment.limit(node, 1, 0, short, anyone, leeway=1)
