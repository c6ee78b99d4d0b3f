"""What a fleet has to run: pods to place, daemons for each node, and what stays as it is."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kubeplace.models.node import Node
from kubeplace.models.pod import Owner, Pod
from kubeplace.models.selectors import NodeTerm
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.topology import NodeIndex
from kubeplace.models.wording import listed
from kubeplace.optimizer.capacity_planning.claims import assume_provisionable


@dataclass(frozen=True, eq=False)
class Demand:
    kept: Snapshot  # its nodes and pods are those that stay: none without --keep-nodes
    pods: tuple[Pod, ...]  # all pending
    daemons: tuple[Pod, ...]  # one for each DaemonSet


def read_demand(snapshot: Snapshot, keep_nodes: bool) -> Demand:
    nodes = snapshot.nodes if keep_nodes else ()
    names = {node.name for node in nodes}
    live = [pod for pod in snapshot.pods if not pod.finished]
    running = [pod for pod in live if pod.node in names]
    rest = [pod for pod in live if pod.node not in names and not pod.terminating]
    daemons = _daemons(snapshot)
    # A DaemonSet that is only a manifest so far will start on today's nodes as well.
    started = {pod.owner for pod in running}
    started |= {owner for owner, workload in snapshot.workloads.items() if workload.deployed}
    running += daemon_pods([pod for pod in daemons if pod.owner not in started], nodes)
    pods = [pending(pod) for pod in rest if not pod.is_daemon]
    storage, assumed = assume_provisionable(snapshot.storage, [*running, *pods, *daemons], names)
    static = [pod.key for pod in rest if pod.is_daemon and not _of_daemon_set(pod)]
    guessed = [str(pod.owner) for pod in daemons if pod.owner not in snapshot.workloads]
    notices = [
        f"{what}: {listed(found)}."
        for what, found in (
            ("Claims that are unbound or missing are assumed to be provisionable", assumed),
            ("Pods with a scheduling gate are counted", [p.key for p in rest if p.spec.gated]),
            ("Static pods belong to their nodes, and are not counted", static),
            ("DaemonSets known only by their pods may be counted on too many nodes", guessed),
        )
        if found
    ]
    kept = replace(
        snapshot,
        nodes=nodes,
        pods=tuple(running),
        storage=storage,
        notices=(*snapshot.notices, *notices),
    )
    return Demand(kept, tuple(pods), tuple(daemons))


def pending(pod: Pod) -> Pod:
    spec = pod.spec._replace(gated=False) if pod.spec.gated else pod.spec
    return replace(
        pod, spec=spec, node=None, phase="Pending", ready=False, nominated_node=None, resized=None
    )


def daemon_pods(daemons: Iterable[Pod], nodes: Sequence[Node]) -> Iterator[Pod]:
    """As the DaemonSet controller does: on each node that is selected and tolerated."""
    index = NodeIndex(nodes)
    for daemon in daemons:
        wanted = index.selected_by(daemon.spec) & index.tolerated_by(daemon.spec.tolerations)
        for number in wanted.nonzero()[0].tolist():
            node = nodes[number].name
            if daemon.node in (None, node):
                name = f"{daemon.name}-{node}"
                yield replace(daemon, name=name, node=node, phase="Running", ready=True)


def _of_daemon_set(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "DaemonSet"


def _daemons(snapshot: Snapshot) -> list[Pod]:
    found: dict[Owner, Pod] = {}
    for pod in snapshot.pods:
        if pod.owner and _of_daemon_set(pod) and not pod.finished and pod.owner not in found:
            # The controller ties each pod to its node, in place of the template's own affinity.
            terms = [NodeTerm(term.labels) for term in pod.spec.node_affinity or ()]
            affinity = tuple(terms) if terms and all(t.labels.requirements for t in terms) else None
            spec = pod.spec._replace(node_affinity=affinity)
            found[pod.owner] = replace(
                pending(pod), name=pod.owner.name, spec=spec, terminating=False, uid=""
            )
    for owner, workload in snapshot.workloads.items():
        if owner.kind == "DaemonSet" and (template := workload.template):
            if live := found.get(owner):  # which shows what admission webhooks added
                spec = live.spec._replace(node_affinity=template.spec.node_affinity)
                template = replace(live, spec=spec)
            found[owner] = template
    return [found[owner] for owner in sorted(found)]
