"""`explain`."""

from typing import Any, overload

from kubeplace.models.errors import InputError
from kubeplace.models.results import Explanation, NodeExplanation
from kubeplace.optimizer.explainer.node import explain_node
from kubeplace.optimizer.explainer.pod import explain_pod
from kubeplace.optimizer.inputs.options import takes_options
from kubeplace.optimizer.problem.call import Call


@overload
def explain(cluster: object, *, pod: str, node: None = None, **keywords: Any) -> Explanation: ...
@overload
def explain(
    cluster: object, *, pod: None = None, node: str, **keywords: Any
) -> NodeExplanation: ...
@overload
def explain(
    cluster: object, *, pod: str | None, node: str | None, **keywords: Any
) -> Explanation | NodeExplanation: ...
@takes_options
def explain(
    cluster: object, *, pod: str | None = None, node: str | None = None, **keywords: Any
) -> Explanation | NodeExplanation:
    """Say where a pod may run and why not elsewhere, or what keeps a node in use."""
    if (pod is None) == (node is None):
        raise InputError("explain needs either --pod NS/NAME or --node NAME.")
    call = Call.start("explain", keywords)
    snapshot = call.snapshot(cluster)
    if not snapshot.nodes:
        raise InputError("The input has no nodes. Add `kubectl get nodes -o yaml`.")
    if pod is not None:
        return explain_pod(call, snapshot, pod)
    return explain_node(call, snapshot, node or "")
