"""Whether a pod's replacement may start while the pod still runs.

A surge takes the label pod-template-hash off the old pod, so that its ReplicaSet makes a new one.
Whether the new pod fits beside the old is for the plugins to say.
"""

from collections import defaultdict

from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import HASH, ROLLOUT_HASH, PodSelection, Snapshot
from kubeplace.optimizer.problem.budgets import Disruptions, read_budgets
from kubeplace.optimizer.problem.marks import hold
from kubeplace.optimizer.problem.replacement import ReplacementRules


class SurgeRules:
    def __init__(
        self,
        snapshot: Snapshot,
        budgets: Disruptions | None = None,
        replacement: ReplacementRules | None = None,
    ) -> None:
        """The other arguments only spare reading the same snapshot twice."""
        self._snapshot = snapshot
        self._budgets = budgets or read_budgets(snapshot)
        self._quotas = (replacement or ReplacementRules(snapshot)).quotas
        selections = [
            PodSelection(f"PodDisruptionBudget {budget.key}", budget.namespace, budget.selector)
            for budget in snapshot.budgets
            if budget.selector
        ]
        self._by_hash: dict[str | None, list[PodSelection]] = defaultdict(list)
        for selection in (*snapshot.selections, *selections):
            if any(rule.key == HASH for rule in selection.selector.requirements):
                self._by_hash[selection.namespace].append(selection)

    def hold(self, pod: Pod) -> Hold | None:
        """Say why this running pod cannot move by surge."""
        found = self._of_controller(pod) or self._of_volumes(pod) or self._of_selectors(pod)
        if not found and (quota := self._quotas.against_surging(pod)):
            found = hold("Quota", f"is limited by {quota}", "raise the quota")
        return found or self._budgets.refused_after_surge.get(pod)

    def _of_controller(self, pod: Pod) -> Hold | None:
        if pod.owner is None or pod.owner.kind != "ReplicaSet":
            return hold("Surge", "is no ReplicaSet's pod, so it cannot run twice")
        top = self._snapshot.workload_of(pod) or pod.owner
        if top.kind == "Rollout" or ROLLOUT_HASH in pod.labels:
            return hold("Surge", "belongs to an Argo Rollout, whose Services select on its hash")
        if (workload := self._snapshot.workloads.get(top)) and workload.forbids_surge:
            reason = f"has a Deployment with {workload.forbids_surge}, so it must not run twice"
            return hold("Surge", reason, "use a RollingUpdate with maxSurge above 0")
        if HASH not in pod.labels and pod.owner in self._snapshot.workloads:
            reason = f"lacks the label {HASH}, by which its ReplicaSet would let it go"
            return hold("Surge", reason, "run it from a Deployment")
        return None

    def _of_volumes(self, pod: Pod) -> Hold | None:
        for name in pod.spec.claims:
            claim = self._snapshot.storage.claims.get((pod.namespace, name))
            modes = claim.spec.access_modes if claim else ()
            single = [mode for mode in modes if mode.startswith("ReadWriteOnce")]
            if single and "ReadWriteMany" not in modes:
                return hold("Surge", f"has the {single[0]} claim {name}, so it cannot run twice")
        if any(not disk.read_only for disk in pod.spec.inline_disks):
            return hold("Surge", "writes to an inline disk, so it cannot run twice")
        return None

    def _of_selectors(self, pod: Pod) -> Hold | None:
        for namespace in (pod.namespace, None):
            for source, _, selector in self._by_hash.get(namespace, ()):
                released = {key: value for key, value in pod.labels.items() if key != HASH}
                if selector.matches(pod.labels) != selector.matches(released):
                    reason = f"would drop out of {source}, which selects on {HASH}"
                    return hold("Surge", reason, f"take {HASH} out of that selector")
        return None
