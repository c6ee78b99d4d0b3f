"""The public API. Everything that is not named here is private.

Names load on first use, so that `kubeplace --help` does not wait for the solver.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kubeplace.models.errors import InputError
    from kubeplace.optimizer.api import capacity, find_candidates, plan, preempt, verify
    from kubeplace.optimizer.executor.apply import apply
    from kubeplace.optimizer.executor.manifests import manifests
    from kubeplace.optimizer.executor.rebalance import rebalance
    from kubeplace.optimizer.explainer.api import explain
    from kubeplace.optimizer.inputs import load
    from kubeplace.optimizer.kube.snapshot import snapshot
    from kubeplace.optimizer.problem.replacement import live_hold
    from kubeplace.optimizer.scenarios.api import sweep

_HOMES = {
    "InputError": "kubeplace.models.errors",
    "apply": "kubeplace.optimizer.executor.apply",
    "capacity": "kubeplace.optimizer.api",
    "explain": "kubeplace.optimizer.explainer.api",
    "find_candidates": "kubeplace.optimizer.api",
    "live_hold": "kubeplace.optimizer.problem.replacement",
    "load": "kubeplace.optimizer.inputs",
    "manifests": "kubeplace.optimizer.executor.manifests",
    "plan": "kubeplace.optimizer.api",
    "preempt": "kubeplace.optimizer.api",
    "rebalance": "kubeplace.optimizer.executor.rebalance",
    "snapshot": "kubeplace.optimizer.kube.snapshot",
    "sweep": "kubeplace.optimizer.scenarios.api",
    "verify": "kubeplace.optimizer.api",
}

__all__ = [
    "InputError",
    "apply",
    "capacity",
    "explain",
    "find_candidates",
    "live_hold",
    "load",
    "manifests",
    "plan",
    "preempt",
    "rebalance",
    "snapshot",
    "sweep",
    "verify",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
