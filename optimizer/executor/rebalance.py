"""`rebalance`: snapshot, plan and apply in one run."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from threading import Event
from typing import Any

from kubernetes.client import ApiClient

from kubeplace.models.catalog import Catalog
from kubeplace.models.config import Config
from kubeplace.models.errors import InputError
from kubeplace.models.outcomes import RebalanceResult, StepOutcome
from kubeplace.models.pod import Pod
from kubeplace.models.results import Plan
from kubeplace.models.snapshot import Json, Snapshot
from kubeplace.models.wording import counted, money
from kubeplace.optimizer import api as offline
from kubeplace.optimizer.executor.apply import NO_FENCE, apply
from kubeplace.optimizer.executor.checks import (
    check_pace,
    namespace_names,
    read_rules,
    strings,
    within,
)
from kubeplace.optimizer.executor.fence import is_installed
from kubeplace.optimizer.inputs.files.documents import FilePath
from kubeplace.optimizer.kube.client import Api, ClusterError, url_path
from kubeplace.optimizer.kube.snapshot import snapshot
from kubeplace.optimizer.problem.replacement import live_hold

log = logging.getLogger(__name__)

Hold = Callable[[Pod], str | None]


def rebalance(
    client: ApiClient,
    *,
    max_moves: int | None = 10,
    min_saving: float = 0.01,
    namespace: Iterable[str] = (),
    exclude_namespace: Iterable[str] = (),
    selector: str | None = None,
    report: FilePath | None = None,
    config: Config | FilePath | Json | None = None,
    enable: Iterable[str] = (),
    disable: Iterable[str] = (),
    plugins: Iterable[Any] = (),
    catalog: Catalog | FilePath | None = None,
    drain: Iterable[str] = (),
    headroom: float = 0,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    dry_run: bool = False,
    parallel: int = 8,
    timeout: float = 300,
    cordon: bool = False,
    best_effort: bool = False,
    confirm: Callable[[Plan], bool] | None = None,
    progress: Callable[[StepOutcome], None] | None = None,
    stop: Event | None = None,
) -> RebalanceResult:
    """Plan for the live cluster, and apply the plan if it is worth the disruption.

    Args:
        min_saving: An hour. Below it nothing is done, unless the plan drains a node, places a
            pending pod or mends a hard rule.
        namespace: Touch pods only in these. The default is all.
        exclude_namespace: Touch no pods in these.
        selector: Touch only pods that match this label selector, as kubectl writes them.

    The other arguments are those of `plan` and `apply`.
    """
    check_pace(parallel, timeout)
    within("--min-saving", min_saving, 0)
    included = namespace_names("--namespace", namespace)
    excluded = namespace_names("--exclude-namespace", exclude_namespace)
    drain = strings("--drain", drain)
    api = Api(client)
    # Before planning, so that a broken installation shows even on days with nothing to do.
    if not (best_effort or dry_run or is_installed(api)):
        raise InputError(NO_FENCE)
    rules = read_rules(config, enable, disable, plugins, catalog)
    cluster = snapshot(client)
    log.info(
        "read %s and %s", counted(len(cluster.nodes), "node"), counted(len(cluster.pods), "pod")
    )
    filtered = _filter(api, cluster, included, excluded, selector)
    unsteerable = live_hold(cluster)
    search = partial(offline.plan, cluster, headroom=headroom, time_limit=time_limit, **rules)
    plan = search(
        max_moves=max_moves,
        drain=drain,
        iterations=iterations,
        seed=seed,
        workers=workers,
        report=report,
        hold=lambda pod: filtered(pod) or unsteerable(pod),
        stop=stop,
    )
    result = RebalanceResult(plan=plan, saving=0, notices=plan.notices)
    if stop and stop.is_set():
        result.reason = "interrupted"
        return result
    if not plan.steps:
        result.reason = "no step would improve the cluster"
        return result
    # A plan's own `before` counts the nodes that are empty already, which no step is needed for.
    idle = search(hold=lambda _: "left as it is", workers=1, stop=stop)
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
    result.applied = apply(
        client,
        plan,
        dry_run=dry_run,
        parallel=parallel,
        timeout=timeout,
        cordon=cordon,
        best_effort=best_effort,
        hold=filtered,
        confirm=confirm,
        progress=progress,
        stop=stop,
        **rules,
    )
    result.notices = [*plan.notices, *result.applied.notices]
    return result


def _total(plan: Plan) -> float:
    return sum(term.after for term in plan.objective.values())


def _filter(
    api: Api, cluster: Snapshot, included: list[str], excluded: list[str], selector: str | None
) -> Hold:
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
