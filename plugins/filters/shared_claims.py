"""SharedClaims: pods that share a ReadWriteOnce claim run on one node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import Snapshot
from kubeplace.plugins.base import IndexedPlugin, Links, Violation
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints

_SHARING = Hold(
    reason="shares a ReadWriteOnce claim with another pod",
    release="give each pod a claim of its own, or use ReadWriteMany",
)


def _sharers(snapshot: Snapshot) -> dict[str, list[Pod]]:
    """By claim, as `namespace/name`."""
    users: dict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods if snapshot.storage.claims else ():
        for name in pod.spec.claims:
            claim = snapshot.storage.claims.get((pod.namespace, name))
            modes = claim.spec.access_modes if claim else ()
            live = not pod.finished and (pod.node or not pod.terminating)
            if live and "ReadWriteOnce" in modes and "ReadWriteMany" not in modes:
                users[f"{pod.namespace}/{name}"].append(pod)
    return {claim: pods for claim, pods in users.items() if len(pods) > 1}


class SharedClaims(IndexedPlugin[str]):
    """kube-scheduler accepts a second node, where the pod then waits for its volume for ever."""

    advisory = True
    uses_metadata = False

    def holds(self, snapshot: Snapshot) -> Mapping[str, Hold]:
        # Steps move one pod at a time, so any move would split them.
        sharers = _sharers(snapshot).values()
        return {pod.key: _SHARING for pods in sharers for pod in pods if pod.node}

    def prepare(self) -> None:
        cluster = self.cluster
        self.users: dict[str, Tally] = {}
        for claim, pods in _sharers(cluster.snapshot).items():
            groups = {cluster.group_number[p.key] for p in pods if p.key in cluster.group_number}
            self.users[claim] = cluster.tally(groups, cluster.index.by_name)
        self.index((claim, users.groups) for claim, users in self.users.items())

    def links(self, group: int) -> Links:
        return Links(self.rules_of[group], self.rules_of[group])

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        for claim in self.rules_of[group]:
            hosts = placement.counts(self.users[claim])
            if hosts and node not in hosts:
                host = self.cluster.nodes[min(hosts)].name
                return f"the ReadWriteOnce claim {claim} is in use on {host}"
        return None

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for claim in self.touched(scope.groups):
            if (hosts := len(placement.counts(self.users[claim]))) > 1:
                reason = f"the ReadWriteOnce claim is used on {hosts} nodes"
                yield Violation(claim, claim, reason, hosts - 1, self.users[claim].groups)

    def hints(self) -> Hints:
        # Running sharers are never victims.
        return Hints(
            blockers=lambda *_: (), refusal_suffices=True, ignores_node_labels=True, exact=True
        )

    def encode(self, fragment: Fragment) -> None:
        for claim in self.touched(fragment.groups):
            counts = fragment.tally(self.users[claim]).values()
            fragment.limit(claim, sum(fragment.at_least(count) for count in counts), 1)
