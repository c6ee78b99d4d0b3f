"""Reads ResourceQuotas, and works out what they count of a pod."""

from kubeplace.models.quota import Quota, QuotaAmounts, QuotaUse
from kubeplace.models.selectors import Requirement
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.kubernetes.admission import LimitRanges
from kubeplace.optimizer.inputs.kubernetes.affinity import PREFERRED, REQUIRED
from kubeplace.optimizer.inputs.kubernetes.objects import Object
from kubeplace.optimizer.inputs.kubernetes.quantities import Millis, read_amounts
from kubeplace.optimizer.inputs.kubernetes.requests import Demand

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_COMPUTE = ("cpu", "memory")
_ONE_POD = {"pods": 1000, "count/pods": 1000}


def _full_keys(amounts: Millis) -> Millis:
    """In a quota, `cpu` is short for `requests.cpu`."""
    short = (*_COMPUTE, "ephemeral-storage", "hugepages-")
    return {
        f"requests.{key}" if key.startswith(short) and "/" not in key else key: amount
        for key, amount in sorted(amounts.items(), key=lambda item: -item[1])  # the least counts
    }


def read_quota(found: Object) -> Quota:
    spec, status = found.fields.child("spec"), found.fields.child("status")
    scopes = [Requirement(name, "Exists") for name in spec.texts("scopes")]
    scopes += [
        Requirement(
            rule.required_text("scopeName"),
            rule.choice("operator", _OPERATORS),
            rule.texts("values"),
        )
        for rule in spec.child("scopeSelector").each("matchExpressions")
    ]
    hard = _full_keys(read_amounts(spec, "hard") or read_amounts(status, "hard"))
    used = _full_keys(read_amounts(status, "used"))
    return Quota(found.namespace, found.name, hard, used, tuple(scopes))


def quota_use(spec: Fields, demand: Demand, ranges: LimitRanges) -> QuotaUse:
    admitted = demand.with_defaults(ranges.requests, ranges.limits)
    needed = _amounts(admitted)
    unstated = {
        f"{part}.{name}"
        for one in admitted.containers
        for part, stated in (("requests", one.requests), ("limits", one.limits))
        for name in _COMPUTE
        if name not in stated and not spec.has("resources")
    }
    best_effort = not any(key.partition(".")[2] in _COMPUTE for key, _ in needed)
    scopes = {
        "BestEffort" if best_effort else "NotBestEffort": "",
        "Terminating" if spec.has("activeDeadlineSeconds") else "NotTerminating": "",
    }
    if name := spec.text("priorityClassName"):
        scopes["PriorityClass"] = name
    if _looks_across_namespaces(spec):
        scopes["CrossNamespacePodAffinity"] = ""
    return QuotaUse(_amounts(demand), needed, tuple(sorted(unstated)), tuple(scopes.items()))


def _amounts(demand: Demand) -> QuotaAmounts:
    amounts = {f"requests.{name}": millis for name, millis in demand.requests().items()}
    amounts |= {f"limits.{name}": millis for name, millis in demand.limits().items()}
    return tuple(sorted(item for item in (amounts | _ONE_POD).items() if item[1]))


def _looks_across_namespaces(spec: Fields) -> bool:
    terms = []
    for kind in ("podAffinity", "podAntiAffinity"):
        rules = spec.child("affinity").child(kind)
        terms += rules.each(REQUIRED)
        terms += [one.child("podAffinityTerm") for one in rules.each(PREFERRED)]
    return any(term.texts("namespaces") or term.has("namespaceSelector") for term in terms)
