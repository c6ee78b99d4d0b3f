"""Whether a namespace's ResourceQuotas would admit a pod's replacement."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubeplace.models.pod import Owner, Pod
from kubeplace.models.quota import Quota, QuotaUse
from kubeplace.models.snapshot import Snapshot


class _Account(NamedTuple):
    quota: Quota
    free: dict[str, int]  # below 0 where the quota was lowered under its use
    growth: Counter[str]  # what the replacements of all its pods would take beyond those pods


class QuotaRules:
    def __init__(self, snapshot: Snapshot, active: Mapping[Owner | None, Sequence[Pod]]) -> None:
        self._workloads = snapshot.workloads
        self._accounts: dict[str, list[_Account]] = defaultdict(list)
        pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in snapshot.pods if snapshot.quotas else ():
            if not pod.finished and not pod.from_template:
                pods[pod.namespace].append(pod)
        for quota in snapshot.quotas:
            self._accounts[quota.namespace].append(self._account(quota, pods[quota.namespace]))
        # A controller that a full quota keeps short of pods takes the first room that comes free.
        self._waiting = {
            owner.namespace: owner
            for owner, workload in (snapshot.workloads.items() if snapshot.quotas else ())
            if owner.kind == "ReplicaSet"
            and workload.deployed
            and len(active.get(owner, ())) < workload.replicas
        }

    def against_replacing(self, pod: Pod) -> str | None:
        """Name the quota that would refuse a new pod even once the old one is gone."""
        for (quota, free, growth), use in self._covering(pod):
            if unstated := [key for key in use.unstated if key in quota.hard]:
                return f"quota {quota.name}, which wants {unstated[0]} of every container"
            held = dict(pod.spec.quota_use.held) if pod.spec.quota_use else {}
            for key, amount in use.needed:
                more = amount - held.get(key, 0)
                if key not in free:
                    continue
                if (growth[key] if more > 0 else more) > free[key]:
                    return f"quota {quota.name}, which would be over its {key}"
                if amount > free[key] and (rival := self._waiting.get(pod.namespace)):
                    return f"quota {quota.name}, for whose {key} {rival} is waiting too"
        return None

    def against_surging(self, pod: Pod) -> str | None:
        """Name the quota that has no room for a new pod beside the old one."""
        for (quota, free, _), use in self._covering(pod):
            for key, amount in use.needed:
                if amount > free.get(key, amount):
                    return f"quota {quota.name}, which has no room for the {key} of one more pod"
        return None

    def _covering(self, pod: Pod) -> Iterator[tuple[_Account, QuotaUse]]:
        if use := self._replacement(pod):
            accounts = self._accounts.get(pod.namespace, ())
            yield from ((account, use) for account in accounts if account.quota.covers(use))

    def _replacement(self, pod: Pod) -> QuotaUse | None:
        """The template may ask for more than the pod, and a webhook may add to the template."""
        own = pod.spec.quota_use
        controller = self._workloads.get(pod.owner) if own and pod.owner else None
        new = controller.template.spec.quota_use if controller and controller.template else None
        if not (own and new and controller):
            return own
        needed = tuple((Counter(dict(own.needed)) | Counter(dict(new.needed))).items())
        return (new if controller.is_newer_than(pod) else own)._replace(needed=needed)

    def _account(self, quota: Quota, pods: list[Pod]) -> _Account:
        used: Counter[str] = Counter()
        growth: Counter[str] = Counter()
        for pod in pods:
            own, new = pod.spec.quota_use, self._replacement(pod)
            if own and new and quota.covers(own):
                used.update(dict(own.held))
                if new.needed != own.held:
                    growth += Counter(dict(new.needed)) - Counter(dict(own.held))
        free = {key: hard - quota.used.get(key, used[key]) for key, hard in quota.hard.items()}
        return _Account(quota, free, growth)
