"""`rebalance`: snapshot, plan and apply in one run."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from kubernetes.client import ApiClient

from kubeplace.models.errors import InputError
from kubeplace.models.options import Options
from kubeplace.models.outcomes import RebalanceResult
from kubeplace.models.pod import Pod
from kubeplace.models.results import Plan
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.wording import counted, money
from kubeplace.optimizer import api as offline
from kubeplace.optimizer.executor.apply import NO_FENCE, apply
from kubeplace.optimizer.executor.fence import is_installed
from kubeplace.optimizer.inputs.options import read_options, takes_options
from kubeplace.optimizer.kube.client import Api, ClusterError, url_path
from kubeplace.optimizer.kube.snapshot import snapshot
from kubeplace.optimizer.problem.replacement import live_hold

log = logging.getLogger(__name__)

Hold = Callable[[Pod], str | None]


@takes_options
def rebalance(client: ApiClient, **keywords: Any) -> RebalanceResult:
    """Plan for the live cluster, and apply the plan if it is worth the disruption.

    It is if it saves `min_saving`, drains a node, places a pending pod or mends a hard rule.
    """
    options = read_options("rebalance", keywords)
    stop, drain, min_saving = options.stop, options.drain, options.min_saving
    api = Api(client)
    # Before planning, so that a broken installation shows even on days with nothing to do.
    if not (options.best_effort or options.dry_run or is_installed(api)):
        raise InputError(NO_FENCE)
    cluster = snapshot(client)
    log.info(
        "read %s and %s", counted(len(cluster.nodes), "node"), counted(len(cluster.pods), "pod")
    )
    filtered = _filter(api, cluster, options)
    unsteerable = live_hold(cluster)
    # `progress` is for the steps' outcomes.
    search = partial(offline.plan, cluster, **options.given("plan") | {"progress": None})
    plan = search(hold=lambda pod: filtered(pod) or unsteerable(pod))
    result = RebalanceResult(plan=plan, saving=0, notices=plan.notices)
    if stop and stop.is_set():
        result.reason = "interrupted"
        return result
    if not plan.steps:
        result.reason = "no step would improve the cluster"
        return result
    # A plan's own `before` counts the nodes that are empty already, which no step is needed for.
    idle = search(hold=lambda _: "left as it is", drain=(), report=None, workers=1)
    result.saving = round(_total(idle) - _total(plan), 6)
    log.info(
        "planned %s, saving %s an hour", counted(len(plan.steps), "step"), money(result.saving)
    )
    needed = any(step.action == "bind" or step.from_ in drain for step in plan.steps) or len(
        plan.violations
    ) < len(idle.violations)
    if result.saving < min_saving and not needed:
        result.reason = f"the saving of {money(result.saving)} an hour is below {min_saving:g}"
        return result
    result.applied = apply(client, plan, **options.given("apply"), hold=filtered)
    result.notices = [*plan.notices, *result.applied.notices]
    return result


def _total(plan: Plan) -> float:
    return sum(term.after for term in plan.objective.values())


def _filter(api: Api, cluster: Snapshot, options: Options) -> Hold:
    included, excluded, selector = options.namespace, options.exclude_namespace, options.selector
    # A misspelt exclusion would expose the very pods that it was meant to protect.
    for option, names in (("--namespace", included), ("--exclude-namespace", excluded)):
        if unknown := [name for name in names if name not in cluster.namespaces]:
            raise InputError(f"{option} {unknown[0]}: the cluster has no such namespace.")
    matching = None if selector is None else _matching(api, selector)

    def hold(pod: Pod) -> str | None:
        if pod.namespace in excluded or (included and pod.namespace not in included):
            return "its namespace is left out of this run"
        if matching is not None and frozenset(pod.labels.items()) not in matching:
            return f"it does not match the selector {selector}"
        return None

    return hold


def _matching(api: Api, selector: str) -> set[frozenset[tuple[str, str]]]:
    """Return the sets of labels that match. The API server judges that, as it does for kubectl."""
    if not selector.strip():
        raise InputError("--selector is empty, which would match every pod. Leave it out for that.")
    try:
        pods = api.items(url_path("v1", "pods"), labelSelector=selector)
        return {frozenset(pod["metadata"].get("labels", {}).items()) for pod in pods}
    except ClusterError as error:
        if error.status != 400:
            raise
        raise InputError(f"--selector {selector!r}: {error.answer.get('message')}") from None
