"""Reads pods, and the templates that workloads make them from."""

from kubeplace.models.pod import Owner, Pod, Resources
from kubeplace.models.selectors import Labels
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.kubernetes.admission import Admission
from kubeplace.optimizer.inputs.kubernetes.affinity import Carrier
from kubeplace.optimizer.inputs.kubernetes.nodes import condition, is_true
from kubeplace.optimizer.inputs.kubernetes.objects import Object, is_built_in
from kubeplace.optimizer.inputs.kubernetes.pod_groups import pod_group_of
from kubeplace.optimizer.inputs.kubernetes.pod_specs import ParsedSpec, SpecReader

_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
_STUCK = ("Unschedulable", "SchedulingGated")
_REPLACING_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet")


def read_owner(metadata: Fields, namespace: str) -> Owner | None:
    for reference in metadata.each("ownerReferences"):
        if reference.flag("controller"):
            kind = reference.required_text("kind")
            if kind in _REPLACING_KINDS and not is_built_in(group := reference.text("apiVersion")):
                # A namesake need not replace its pods as the built-in controller does.
                kind = f"{kind}.{group.partition('/')[0]}"
            return Owner(kind, namespace, reference.required_text("name"))
    return None


class PodReader:
    def __init__(self, admission: Admission) -> None:
        self._specs = SpecReader(admission)
        self._last_references: object = None
        self._last_owner: Owner | None = None

    def pod(self, found: Object) -> Pod:
        fields = found.fields
        metadata, spec, status = (
            fields.child("metadata"),
            fields.child("spec"),
            fields.child("status"),
        )
        labels, node = metadata.labels("labels"), spec.text("nodeName") or None
        parsed = self._specs.read(spec, Carrier(found.namespace, labels, found.stored))
        conditions = status.each("conditions")
        phase = status.choice("phase", _PHASES, "Running" if node else "Pending")
        ready = condition(conditions, "Ready")
        by_dra = status.has("extendedResourceClaimStatus")
        annotations = metadata.labels("annotations", free_text=True)
        return Pod(
            namespace=found.namespace,
            name=found.name,
            spec=parsed.spec._replace(uses_devices=True) if by_dra else parsed.spec,
            labels=labels,
            annotations=annotations,
            owner=self._owner(metadata, found.namespace),
            uid=metadata.text("uid"),
            node=node,
            phase=phase,
            # A kubelet always reports conditions, so a running pod without any is hand-written.
            ready=is_true(ready) if ready else phase == "Running" and not conditions,
            terminating=metadata.has("deletionTimestamp"),
            nominated_node=status.text("nominatedNodeName") or None,
            started=status.time("startTime"),
            resized=self._resized(parsed, status, conditions) if node else None,
            name_is_generated=metadata.has("generateName"),
            unschedulable=not node and any(one.text("reason") in _STUCK for one in conditions),
            ready_since=ready.time("lastTransitionTime") if ready else None,
            pod_group=pod_group_of(found.namespace, labels, annotations, spec),
        )

    def template(self, template: Fields, owner: Owner, added_labels: Labels) -> Pod:
        metadata, spec = template.child("metadata"), template.child("spec")
        labels = {**added_labels, **metadata.labels("labels")}
        carrier = Carrier(owner.namespace, labels, admitted=False)
        annotations = metadata.labels("annotations", free_text=True)
        return Pod(
            namespace=owner.namespace,
            name=owner.name,
            spec=self._specs.read(spec, carrier, daemon=owner.kind == "DaemonSet").spec,
            labels=labels,
            annotations=annotations,
            owner=owner,
            node=spec.text("nodeName") or None,
            from_template=True,
            pod_group=pod_group_of(owner.namespace, labels, annotations, spec),
        )

    def _owner(self, metadata: Fields, namespace: str) -> Owner | None:
        # Pods come in order of name, so most follow a sibling.
        references = (namespace, metadata.data.get("ownerReferences"))
        if references != self._last_references:
            self._last_owner = read_owner(metadata, namespace)
            self._last_references = references
        return self._last_owner

    def _resized(
        self, parsed: ParsedSpec, status: Fields, conditions: list[Fields]
    ) -> Resources | None:
        statuses = status.each("containerStatuses") + status.each("initContainerStatuses")
        statuses = [one for one in statuses if one.has("resources")]
        if not statuses:
            return None
        pending = condition(conditions, "PodResizePending")
        infeasible = pending is not None and pending.text("reason") == "Infeasible"
        held = parsed.demand.resized(statuses, infeasible)
        return None if held == parsed.spec.requests else held
