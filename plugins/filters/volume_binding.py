"""VolumeBinding: a pod runs only where its volumes are, or can be found or made."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from itertools import islice

from kubeplace.models.pod import ClaimSpec, Pod
from kubeplace.models.results import Hold
from kubeplace.models.selectors import NodeTerm, Requirement, Selector
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.storage import Claim, Volume
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Plugin
from kubeplace.plugins.shared.claims import Claims, has_claims

_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_ADD_STORAGE = "add `kubectl get pvc,pv,storageclass,csinode -A -o yaml` to the input"
_LET_BIND = "let kube-scheduler bind the claim first"
_MISSING = {
    thing: Hold(reason=f"uses a {thing} that is not in the input", release=_ADD_STORAGE)
    for thing in ("claim", "volume", "storage class")
}
_SHARED = Hold(reason="shares an unbound claim with another pod", release=_LET_BIND)
_CONTESTED = Hold(reason="competes with another pod for free volumes", release=_LET_BIND)
_UNCOUNTED = Hold(
    reason="may take a free volume whose driver is not that of its class", release=_LET_BIND
)
_UNSTEERED = Hold(
    reason="has an ephemeral volume that is made before a node is chosen",
    release="use a storage class with volumeBindingMode: WaitForFirstConsumer",
)

_Wanted = tuple[ClaimSpec, tuple[Volume, ...]]  # an unbound claim, and the volumes it could take


class VolumeBinding(Plugin):
    """Binding one claim can narrow another pod's choice. Pods for which it could are pinned."""

    uses_metadata = False

    def signature(self, pod: Pod) -> Hashable:
        # A pending pod's ephemeral claim may be bound already.
        waiting = pod.spec.ephemeral_claims and not pod.node and not pod.from_template
        return pod.name if waiting else None

    def holds(self, snapshot: Snapshot) -> Mapping[str, Hold]:
        claims, holds = Claims(snapshot.storage), {}
        users: dict[Claim, list[str]] = defaultdict(list)
        suitors: dict[tuple[Volume, ...], set[str]] = defaultdict(set)
        for pod in snapshot.pods:
            if not has_claims(pod) or pod.finished:
                continue
            for _, claim in claims.of(pod):
                if hold := _unknown(claims, pod, claim):
                    holds[pod.key] = hold
                elif claim and not claim.volume_name:
                    users[claim].append(pod.key)
                    suitors[claims.candidates(claim)].add(pod.key)
        wanted_by: dict[Volume, set[str]] = defaultdict(set)
        for volumes, pods in suitors.items():
            for volume in volumes:
                wanted_by[volume].update(islice(pods, 2))
        for volumes, pods in suitors.items():
            if any(len(wanted_by[volume]) > 1 for volume in volumes):
                holds = dict.fromkeys(pods, _CONTESTED) | holds
        for sharers in users.values():
            if len(sharers) > 1:
                holds.update(dict.fromkeys(sharers, _SHARED))
        return holds

    def prepare(self) -> None:
        self.claims = Claims(self.cluster.snapshot.storage)
        self.nowhere = ~self.cluster.index.all
        self.provisionable = cache(self._provisionable)
        self.servable = cache(self._servable)

    def concerns(self, group: int) -> bool:
        return has_claims(self.cluster.pod(group))

    def mask(self, group: int) -> Mask:
        first, *others = (nodes for nodes, _ in self._needs(group))
        for nodes in others:
            first = first & nodes
        return first

    def reason(self, group: int, node: int) -> str:
        return "; ".join(reason for nodes, reason in self._needs(group) if not nodes[node])

    def _needs(self, group: int) -> Iterator[tuple[Mask, str]]:
        """Yield sets of nodes that the pod has to be in, each with what the others lack."""
        claims, index = self.claims, self.cluster.index
        unbound: dict[str, _Wanted] = {}
        for name, claim in claims.of(self.cluster.pod(group)):
            volume = claims.volume_of(claim)
            if claim is None:
                yield self.nowhere, f"the claim {name} is not in the input"
            elif claim.terminating or claim.phase == "Lost":
                state = "is being deleted" if claim.terminating else "has lost its volume"
                yield self.nowhere, f"the claim {name} {state}"
            elif claim.volume_name and claim.bind_completed and volume:
                wanted = " or ".join(map(str, volume.node_affinity or ()))
                yield self._reach(volume), f"the volume of claim {name} needs a node with {wanted}"
            elif claim.volume_name and claim.bind_completed:
                yield self.nowhere, f"the volume {claim.volume_name} is not in the input"
            elif claim.volume_name or not _waits(claims, claim):
                yield self.nowhere, f"the claim {name} has to be bound first"
            else:
                unbound[name] = (claim.spec, claims.candidates(claim))
                if chosen := claim.selected_node:
                    there = Selector((Requirement("metadata.name", "In", (chosen,)),))
                    nodes = index.matching_any((NodeTerm(fields=there),))
                    yield nodes, f"the claim {name} is being provisioned on {chosen}"
        if unbound:
            reason = f"no volume can be found or provisioned here for claim {', '.join(unbound)}"
            yield self.servable(tuple(unbound.values())), reason

    def _reach(self, volume: Volume) -> Mask:
        index, terms = self.cluster.index, volume.node_affinity
        if terms is None:
            return index.all
        if not any(term.fields.requirements for term in terms):
            return index.matching_any(terms)
        # The scheduler ignores matchFields here, so a term with nothing else matches all nodes.
        if any(term.fields.requirements and not term.labels.requirements for term in terms):
            return index.all
        return index.matching_any(tuple(NodeTerm(term.labels) for term in terms))

    def _servable(self, wanted: tuple[_Wanted, ...]) -> Mask:
        """On each node the smallest claim chooses first, and takes the smallest volume."""
        nodes = self.cluster.index.all
        taken: dict[Volume, Mask] = {}
        for spec, volumes in sorted(wanted, key=lambda entry: entry[0].size_bytes):
            unserved = self.cluster.index.all
            for volume in volumes:
                gone = taken.get(volume, self.nowhere)
                takes = unserved & self._reach(volume) & ~gone
                taken[volume], unserved = gone | takes, unserved & ~takes
            nodes = nodes & (~unserved | self.provisionable(spec))
        return nodes

    def _provisionable(self, spec: ClaimSpec) -> Mask:
        index, storage = self.cluster.index, self.claims.storage
        storage_class = self.claims.class_of(spec)
        if storage_class is None or storage_class.provisioner == _NO_PROVISIONER:
            return self.nowhere
        nodes = index.all
        if storage_class.allowed_topologies:
            nodes = index.matching_any(tuple(map(NodeTerm, storage_class.allowed_topologies)))
        if storage_class.provisioner in storage.drivers_with_capacity and spec.size_bytes:
            roomy = self.nowhere
            for capacity in storage.capacities:
                large = capacity.size_bytes >= spec.size_bytes
                if large and capacity.storage_class == storage_class.name and capacity.nodes:
                    roomy = roomy | index.matching(capacity.nodes)
            nodes = nodes & roomy
        return nodes


def _waits(claims: Claims, claim: Claim) -> bool:
    storage_class = claims.class_of(claim.spec)
    return storage_class is not None and storage_class.waits_for_consumer


def _unknown(claims: Claims, pod: Pod, claim: Claim | None) -> Hold | None:
    """Say what keeps us from knowing where this claim lets its pod run."""
    # Only an ephemeral claim that is yet to be made has no name. A stored pending pod has its own.
    if claim is None or (not claim.name and pod.uid and not pod.node):
        return _MISSING["claim"]
    if claim.volume_name:
        return None if claims.volume_of(claim) else _MISSING["volume"]
    storage_class = claims.class_of(claim.spec)
    if storage_class is None:
        return None if claim.spec.storage_class == "" and claim.name else _MISSING["storage class"]
    if not storage_class.waits_for_consumer:
        return None if claim.name else _UNSTEERED
    # Until it is bound, a claim counts towards the attach limit of its class's provisioner.
    drivers = {volume.driver for volume in claims.candidates(claim)}
    strange = drivers - {None, storage_class.provisioner}
    return _UNCOUNTED if strange and claims.storage.attach_limits else None
