"""Which pending pods the nodes that are still starting will take, so that they need no victims."""

from collections import Counter
from dataclasses import replace

from kubeplace.models.node import Node, is_accelerator
from kubeplace.models.pod import Pod
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.topology import NodeIndex


def awaited_pods(snapshot: Snapshot) -> dict[Pod, str]:
    """Fill those nodes in the order of the scheduler's queue, and return each pod's node."""
    nodes = [_started(node) for node in snapshot.nodes if node.startup and not node.unschedulable]
    if not nodes:
        return {}
    index, awaited = NodeIndex(nodes), {}
    free = {node.name: Counter(node.allocatable) for node in nodes}
    pending = []
    for pod in snapshot.pods:
        if pod.node in free and not pod.finished:
            free[pod.node].subtract(dict(pod.spec.requests, pods=1))
        elif not (pod.node or pod.finished or pod.terminating or pod.spec.gated):
            pending.append(pod)
    for pod in sorted(pending, key=lambda pod: -pod.spec.priority):
        request = dict(pod.spec.requests, pods=1)
        suited = index.selected_by(pod.spec) & index.tolerated_by(pod.spec.tolerations)
        for name in pod.spec.claims:
            claim = snapshot.storage.claims.get((pod.namespace, name))
            volume = snapshot.storage.volumes.get(claim.volume_name or "") if claim else None
            if volume and volume.node_affinity:
                suited = suited & index.matching_any(volume.node_affinity)
        for node in map(nodes.__getitem__, suited.nonzero()[0].tolist()):
            # How many accelerators a node has shows only once their driver runs.
            unknown = node.startup and node.startup.lacks_driver
            if all(
                amount <= free[node.name][name] or (unknown and is_accelerator(name))
                for name, amount in request.items()
            ):
                free[node.name].subtract(request)
                awaited[pod] = node.name
                break
    return awaited


def _started(node: Node) -> Node:
    lifted = node.startup.taints if node.startup else ()
    return replace(node, taints=tuple(taint for taint in node.taints if taint.key not in lifted))
