"""The public API. Everything that is not named here is private.

Names load on first use, so that `kubeplace --help` does not wait for the solver.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kubeplace.models.errors import InputError
    from kubeplace.optimizer.api import find_candidates, plan, preempt, verify
    from kubeplace.optimizer.explaining.api import explain
    from kubeplace.optimizer.live.applying import apply
    from kubeplace.optimizer.live.installing import manifests
    from kubeplace.optimizer.live.listing import snapshot
    from kubeplace.optimizer.live.rebalancing import rebalance
    from kubeplace.optimizer.live.steering import live_hold
    from kubeplace.optimizer.reading import load
    from kubeplace.optimizer.sizing.api import capacity
    from kubeplace.optimizer.sweeping.api import sweep

_HOMES = {
    "InputError": "kubeplace.models.errors",
    "apply": "kubeplace.optimizer.live.applying",
    "capacity": "kubeplace.optimizer.sizing.api",
    "explain": "kubeplace.optimizer.explaining.api",
    "find_candidates": "kubeplace.optimizer.api",
    "live_hold": "kubeplace.optimizer.live.steering",
    "load": "kubeplace.optimizer.reading",
    "manifests": "kubeplace.optimizer.live.installing",
    "plan": "kubeplace.optimizer.api",
    "preempt": "kubeplace.optimizer.api",
    "rebalance": "kubeplace.optimizer.live.rebalancing",
    "snapshot": "kubeplace.optimizer.live.listing",
    "sweep": "kubeplace.optimizer.sweeping.api",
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
