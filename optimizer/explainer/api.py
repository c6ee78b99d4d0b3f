"""`explain`."""

from typing import Unpack, overload

from kubeplace.models.errors import InputError
from kubeplace.models.results import Explanation, NodeExplanation
from kubeplace.optimizer.explainer.node import explain_node
from kubeplace.optimizer.explainer.pod import explain_pod
from kubeplace.optimizer.problem.request import Keywords, Run


@overload
def explain(
    cluster: object, *, pod: str, node: None = None, **options: Unpack[Keywords]
) -> Explanation: ...
@overload
def explain(
    cluster: object, *, pod: None = None, node: str, **options: Unpack[Keywords]
) -> NodeExplanation: ...
@overload
def explain(
    cluster: object, *, pod: str | None, node: str | None, **options: Unpack[Keywords]
) -> Explanation | NodeExplanation: ...
def explain(
    cluster: object, *, pod: str | None = None, node: str | None = None, **options: Unpack[Keywords]
) -> Explanation | NodeExplanation:
    """Say where a pod may run and why not elsewhere, or what keeps a node in use."""
    if (pod is None) == (node is None):
        raise InputError("explain needs either --pod NS/NAME or --node NAME.")
    if options.get("report"):
        raise InputError("--report: explain writes no page. Use -o json or -o yaml.")
    run = Run.start(options)
    snapshot = run.snapshot(cluster)
    if not snapshot.nodes:
        raise InputError("The input has no nodes. Add `kubectl get nodes -o yaml`.")
    if pod is not None:
        return explain_pod(run, snapshot, pod)
    return explain_node(run, snapshot, node or "")
