"""Reads PodDisruptionBudgets."""

import re

from kubeplace.models.snapshot import Budget, BudgetStatus
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.kubernetes.objects import Object
from kubeplace.optimizer.inputs.kubernetes.selectors import read_selector

_INT64_MAX = 2**63 - 1


def _count_or_percentage(spec: Fields, key: str) -> int | str | None:
    if not spec.has(key):
        return None
    text = spec.text(key)
    if "%" not in text:
        return spec.integer(key, None)
    if not re.fullmatch(r"(100|[0-9]{1,2})%", text):
        raise spec.wrong(key, 'a whole percentage from "0%" to "100%"')
    return text


def _status(fields: Fields) -> BudgetStatus | None:
    status = fields.child("status")
    if not status.data:
        return None
    generation = fields.child("metadata").integer("generation", 0, 0, _INT64_MAX)
    return BudgetStatus(
        allowed=status.integer("disruptionsAllowed", 0),
        healthy=status.integer("currentHealthy", 0),
        desired=status.integer("desiredHealthy", 0),
        stale=status.integer("observedGeneration", 0, 0, _INT64_MAX) < generation,
    )


def read_budget(found: Object) -> Budget:
    fields = found.fields
    spec = fields.child("spec")
    if spec.has("minAvailable") and spec.has("maxUnavailable"):
        raise spec.error("maxUnavailable", "cannot be set together with minAvailable.")
    selector = read_selector(spec, "selector")
    if fields.text("apiVersion") == "policy/v1beta1" and selector and not selector.requirements:
        selector = None  # Before policy/v1, the empty selector matched no pod.
    policies = ("IfHealthyBudget", "AlwaysAllow")
    policy = spec.choice("unhealthyPodEvictionPolicy", policies, policies[0])
    return Budget(
        namespace=found.namespace,
        name=found.name,
        selector=selector,
        min_available=_count_or_percentage(spec, "minAvailable"),
        max_unavailable=_count_or_percentage(spec, "maxUnavailable"),
        always_allow_unhealthy=policy == "AlwaysAllow",
        status=_status(fields),
    )
