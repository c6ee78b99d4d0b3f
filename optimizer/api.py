"""The offline entry points. A cluster is what `load` returns, or anything that it takes."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack

from kubeplace.models.errors import InputError
from kubeplace.models.fleet import CapacityPlan
from kubeplace.models.results import Plan, Verification
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.capacity_planning.cluster_file import write_cluster_file
from kubeplace.optimizer.capacity_planning.size import CapacityOptions, Names, size
from kubeplace.optimizer.combiner.combiner import Outcome
from kubeplace.optimizer.explainer.plan import describe_plan
from kubeplace.optimizer.inputs import load, read_plan
from kubeplace.optimizer.inputs.files.documents import FilePath
from kubeplace.optimizer.inputs.files.writing import check_writable
from kubeplace.optimizer.preemption.cpsat import best_victims
from kubeplace.optimizer.preemption.dfs import Candidate, DepthFirstSearch
from kubeplace.optimizer.problem.compiler import find_pod
from kubeplace.optimizer.problem.request import Keywords, Run
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.report.page import write_report
from kubeplace.optimizer.search.driver import search
from kubeplace.optimizer.verifier.verifier import verify_plan
from kubeplace.optimizer.waves.incumbent import Incumbent


def plan(cluster: object, **options: Unpack[Keywords]) -> Plan:
    """Find the moves, binds and evictions that make the cluster cheapest and rule-abiding."""
    run = Run.start(options)
    rules = run.rules(_with_nodes(run.snapshot(cluster)))
    best = search(rules, run.clock, options.get("progress"))
    return _reported(describe_plan(rules, best.schedule, best.optimal), rules, options)


def preempt(
    cluster: object,
    pod: str,
    *,
    solver: Literal["cpsat", "dfs"] = "cpsat",
    **options: Unpack[Keywords],
) -> Plan:
    """Find the pods, on any nodes, to evict for one pending pod. `optimal`: none are better."""
    if solver not in ("cpsat", "dfs"):
        raise InputError(f'--solver: "{solver}" is neither cpsat nor dfs.')
    run = Run.start(options | {"max_moves": 0})
    rules, group = _preemptor(run, cluster, pod)
    best, end = Incumbent(rules), rules.origin.copy()
    if not rules.cluster.groups[group].movable:
        found = Outcome(None, True)
    elif solver == "dfs":
        found = Outcome(DepthFirstSearch(rules, group, run.clock).best(best.evaluator), True)
    else:
        found = best_victims(best.evaluator, end, group, run.clock.part(0.95), run.options.seed)
    if found.change:
        end.apply(found.change)
        best.offer(end, run.clock)
    proven = found.proven and bool(found.change) == bool(best.schedule.waves)
    return _reported(
        describe_plan(rules, best.schedule, proven, only=group), rules, options, "Preemption"
    )


def find_candidates(cluster: object, pod: str, **options: Unpack[Keywords]) -> list[Candidate]:
    """List every minimal choice of a node and victims for a pending pod, by exhaustive search."""
    run = Run.start(options)
    rules, group = _preemptor(run, cluster, pod)
    if not rules.cluster.groups[group].movable:
        return []
    return list(DepthFirstSearch(rules, group, run.clock).candidates())


def verify(
    cluster: object, plan: Plan | FilePath | Mapping[str, Any], **options: Unpack[Keywords]
) -> Verification:
    """Replay a plan on a cluster, without a solver. The plan's own drain and headroom apply."""
    plan = read_plan(plan)
    asked = Run.start(options)
    snapshot = asked.snapshot(cluster)
    # A drained node may be gone by now, which is no fault in what remains of the plan.
    drain = [*asked.options.drain, *{node.name for node in snapshot.nodes}.intersection(plan.drain)]
    headroom = max(plan.headroom, asked.options.headroom_percent)
    settings: Keywords = {"config": asked.options.config, "catalog": asked.options.catalog}
    run = Run.start(asked.keywords | settings | {"drain": drain, "headroom": headroom})
    return verify_plan(run.rules(snapshot), plan)


def capacity(
    cluster: object,
    *,
    zones: Names = None,
    types: Names = None,
    arch: Names = None,
    survive: Literal["node", "zone"] | None = None,
    keep_nodes: bool = False,
    scale: float = 1,
    node_fee: float = 0,
    max_types: int | None = None,
    write_cluster: FilePath | None = None,
    **options: Unpack[Keywords],
) -> CapacityPlan:
    """Find the cheapest nodes from `catalog` that hold the input's pods and workloads."""
    for path in filter(None, (write_cluster, options.get("report"))):
        check_writable(path)
    wishes = CapacityOptions(zones, types, arch, survive, keep_nodes, scale, node_fee, max_types)
    result, fleet = size(load(cluster), wishes, options)
    if write_cluster:
        write_cluster_file(write_cluster, result, fleet)
    if report := options.get("report"):
        write_report(report, result, fleet)
    return result


def _with_nodes(snapshot: Snapshot) -> Snapshot:
    if not snapshot.nodes:
        raise InputError(
            "The input has no nodes. Add `kubectl get nodes -o yaml`, or use `kubeplace capacity` "
            "to size a fleet for manifests."
        )
    return snapshot


def _preemptor(run: Run, cluster: object, name: str) -> tuple[Rules, int]:
    snapshot = _with_nodes(run.snapshot(cluster))
    pod = find_pod(snapshot, name)
    if pod.node or pod.finished or pod.terminating:
        state = f"is on {pod.node}" if pod.node and not pod.finished else "is ending or has ended"
        raise InputError(f"--pod: {pod.key} {state}. Name a pending pod.")
    rules = run.rules(snapshot, alone={pod.key})
    return rules, rules.cluster.group_number[pod.key]


def _reported(result: Plan, rules: Rules, options: Keywords, kind: str | None = None) -> Plan:
    if path := options.get("report"):
        write_report(path, result, rules.cluster.snapshot, kind=kind)
    return result
