"""The public API. Everything that is not named here is private.

Functions load on first use, so that `kubeplace --help` does not wait for the solver.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kubeplace.models.catalog import InstanceType
from kubeplace.models.config import Config
from kubeplace.models.errors import InputError
from kubeplace.models.fleet import CapacityPlan, FleetNode, Loss
from kubeplace.models.node import Node
from kubeplace.models.outcomes import ApplyResult, RebalanceResult, StepOutcome, UncordonResult
from kubeplace.models.pod import Pod
from kubeplace.models.progress import Objective, Progress
from kubeplace.models.results import (
    BrokenRule,
    Explanation,
    Fault,
    NodeExplanation,
    Opportunity,
    Plan,
    Risk,
    Step,
    Unplaced,
    Verification,
)
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.sweep import Sweep, SweepRow

if TYPE_CHECKING:
    from kubeplace.optimizer.api import capacity, find_candidates, plan, preempt, simulate, verify
    from kubeplace.optimizer.executor.apply import apply
    from kubeplace.optimizer.executor.cordons import uncordon
    from kubeplace.optimizer.executor.manifests import manifests
    from kubeplace.optimizer.executor.rebalance import rebalance
    from kubeplace.optimizer.explainer.api import explain
    from kubeplace.optimizer.inputs import load
    from kubeplace.optimizer.kube.snapshot import snapshot
    from kubeplace.optimizer.preemption.dfs import Candidate
    from kubeplace.optimizer.problem.replacement import live_hold
    from kubeplace.optimizer.scenarios.api import sweep

_LAZY = {
    "api": "capacity find_candidates plan preempt simulate verify",
    "executor.apply": "apply",
    "executor.cordons": "uncordon",
    "executor.manifests": "manifests",
    "executor.rebalance": "rebalance",
    "explainer.api": "explain",
    "inputs": "load",
    "kube.snapshot": "snapshot",
    "preemption.dfs": "Candidate",
    "problem.replacement": "live_hold",
    "scenarios.api": "sweep",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}

__all__ = [
    "ApplyResult",
    "BrokenRule",
    "Candidate",
    "CapacityPlan",
    "Config",
    "Explanation",
    "Fault",
    "FleetNode",
    "InputError",
    "InstanceType",
    "Loss",
    "Node",
    "NodeExplanation",
    "Objective",
    "Opportunity",
    "Plan",
    "Pod",
    "Progress",
    "RebalanceResult",
    "Risk",
    "Snapshot",
    "Step",
    "StepOutcome",
    "Sweep",
    "SweepRow",
    "UncordonResult",
    "Unplaced",
    "Verification",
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
    "simulate",
    "snapshot",
    "sweep",
    "uncordon",
    "verify",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
