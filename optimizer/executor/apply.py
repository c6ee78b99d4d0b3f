"""`apply`: checks the plan and the permissions, takes the Lease, and runs the steps."""

import re
from contextlib import ExitStack
from functools import partial
from typing import Any

from kubernetes.client import ApiClient

from kubeplace.models.errors import InputError
from kubeplace.models.outcomes import ApplyResult
from kubeplace.models.pod import Owner
from kubeplace.models.results import Plan
from kubeplace.models.snapshot import Json, Snapshot
from kubeplace.models.topology import NodeIndex
from kubeplace.optimizer import api as offline
from kubeplace.optimizer.executor import permissions
from kubeplace.optimizer.executor.fence import HOW_TO_INSTALL, Fence, is_installed
from kubeplace.optimizer.executor.live_cluster import LiveCluster
from kubeplace.optimizer.executor.outcomes import Outcomes
from kubeplace.optimizer.executor.recheck import Rechecker
from kubeplace.optimizer.executor.reservations import Reservations
from kubeplace.optimizer.executor.rounds import Rounds
from kubeplace.optimizer.inputs import read_plan
from kubeplace.optimizer.inputs.files.documents import FilePath
from kubeplace.optimizer.inputs.options import read_options, takes_options
from kubeplace.optimizer.kube.cancellation import Cancellation, Stopped
from kubeplace.optimizer.kube.client import Api, url_path
from kubeplace.optimizer.kube.lease import Lease
from kubeplace.optimizer.kube.snapshot import as_snapshot, list_objects
from kubeplace.optimizer.problem.kept_nodes import kept_nodes

NO_FENCE = (
    "the binding fence is not installed, so evicted pods would land wherever the scheduler likes."
    f" Nothing was evicted. {HOW_TO_INSTALL}\nOr pass --best-effort to accept that."
)


@takes_options
def apply(client: ApiClient, plan: Plan | FilePath | Json, **keywords: Any) -> ApplyResult:
    """Carry a plan out on the live cluster, and say what became of each step.

    Give the `config`, `enable`, `disable`, `plugins` and `catalog` that the plan was made with.
    InputError is raised only before anything has changed. Later trouble is in the result.
    """
    options = read_options("apply", keywords)
    plan, api = read_plan(plan), Api(client)
    verify = partial(offline.verify, **options.given("verify"))
    outcomes = Outcomes(plan.steps, options.progress)
    cluster = as_snapshot(list_objects(api))
    _check_origin(plan, cluster, outcomes)
    rechecker = Rechecker(plan, verify)
    obstacles = rechecker.obstacles(LiveCluster(cluster), outcomes.open_steps())
    installed = is_installed(api)
    try:
        if plan.steps:
            if not installed and not options.best_effort:
                raise InputError(NO_FENCE)
            namespaces = {step.pod.partition("/")[0] for step in plan.steps}
            permissions.require(api, namespaces, fenced=installed, cordon=options.cordon)
    except InputError as error:
        if not options.dry_run:
            raise
        outcomes.stop(str(error))
    if options.dry_run:
        for index in range(len(plan.steps)):
            if index in obstacles:
                outcomes.record(index, "skipped", obstacles[index].reason)
            else:
                outcomes.record(index, "wouldRun")
        return _result(outcomes, dry_run=True)
    if options.stop and options.stop.is_set():
        outcomes.stop("interrupted")
    elif plan.steps and options.confirm and not options.confirm(plan):
        outcomes.stop("not confirmed")
    if outcomes.stop_reason:
        return _result(outcomes)

    if not installed and plan.steps:
        outcomes.notices["There is no fence, so replacements may land on any node."] = None
    cancellation = Cancellation(options.stop)
    fence, lease = Fence(api, cancellation, installed=installed), Lease(api)
    reservations = Reservations(fence, options.hold)
    rounds = Rounds(api, rechecker, fence, reservations, lease, outcomes, cancellation, options)
    emptied: list[str] = []
    cordoned: list[str] = []
    try:
        with ExitStack() as stack:
            if plan.steps:
                lease.acquire(cancellation)
                stack.callback(lease.release)
                stack.enter_context(cancellation.renewing(lease.renew))
                stack.callback(fence.close)
                stack.enter_context(cancellation.renewing(fence.renew))
                fence.sweep()
                rounds.run()
            cancellation.check()
            emptied = _empty_now(api, plan)
            # After a stop, pods may still be looking for room.
            if options.cordon and not outcomes.stop_reason:
                sources = {step.from_ for step in plan.steps}
                for node in filter(sources.__contains__, emptied):
                    patch = {"spec": {"unschedulable": True}}
                    api.call("PATCH", url_path("v1", "nodes", name=node), patch)
                    cordoned.append(node)
    except (Stopped, InputError) as error:
        outcomes.stop(str(error))
    return _result(outcomes, emptied_nodes=emptied, cordoned_nodes=cordoned)


def _check_origin(plan: Plan, cluster: Snapshot, outcomes: Outcomes) -> None:
    again = "Make a plan from this cluster, or select the other one with --context."
    if plan.cluster_id and plan.cluster_id != cluster.cluster_id:
        raise InputError(
            f"the plan was made for another cluster: there namespace kube-system has the uid"
            f" {plan.cluster_id}, here {cluster.cluster_id}. {again}"
        )
    named = {node for step in plan.steps for node in (step.from_, step.to) if node}
    if named and not plan.cluster_id:
        if named.isdisjoint(node.name for node in cluster.nodes):
            raise InputError(
                f"the plan was made for another cluster: none of its nodes, such as {min(named)},"
                f" is in this one. {again}"
            )
        outcomes.notices["The plan has no clusterId, so only names tie it to this cluster."] = None
    live = {pod.key for pod in cluster.pods}
    for step in plan.steps:
        # Planning names a manifest's replicas WORKLOAD-INDEX. In a cluster only StatefulSets do.
        match = re.fullmatch(r"(.*)/(.*)-\d{1,4}", step.pod)
        absent = step.action == "bind" and step.pod not in live
        if absent and match and Owner("StatefulSet", *match.groups()) not in cluster.workloads:
            raise InputError(
                f"the plan binds {step.pod}, which is not in the cluster: a pod that exists only"
                " as a manifest cannot be placed. Create the workload with kubectl, then plan"
                " again from the live cluster."
            )


def _empty_now(api: Api, plan: Plan) -> list[str]:
    if not plan.emptied_nodes:
        return []
    cluster = as_snapshot(list_objects(api))
    in_use = {p.node for p in cluster.pods if not (p.is_daemon or p.finished or p.terminating)}
    kept = kept_nodes(cluster, NodeIndex(cluster.nodes), [])
    empty = {node.name for number, node in enumerate(cluster.nodes) if number not in kept} - in_use
    return [node for node in plan.emptied_nodes if node in empty]


def _result(outcomes: Outcomes, **more: Any) -> ApplyResult:
    steps = outcomes.in_plan_order()
    whole = all(step.outcome in ("done", "wouldRun") for step in steps)
    return ApplyResult(
        status="stopped" if outcomes.stop_reason else "complete" if whole else "partial",
        reason=outcomes.stop_reason,
        steps=steps,
        notices=list(outcomes.notices),
        **more,
    )
