"""Placement rules, one a file. These names are what a plugin of your own may rely on."""

from pkgutil import resolve_name
from typing import Any

from kubeplace.models.amounts import format_amount
from kubeplace.models.cluster import CPU, MEMORY, MICRO, PODS, Cluster, Tally
from kubeplace.models.config import Settings
from kubeplace.models.errors import InputError
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Owner, Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import Snapshot, Workload
from kubeplace.models.topology import Mask, Topology
from kubeplace.plugins.base import IndexedPlugin, Links, Plugin, Violation
from kubeplace.plugins.costs.socket_quad import SocketQuadPlugin
from kubeplace.plugins.domain_limits import DomainLimit, DomainLimitPlugin
from kubeplace.plugins.fragment import Expr, Fragment
from kubeplace.plugins.hints import Blockers, Capacity, CountLimit, Gang, Hints, Share, Slots
from kubeplace.plugins.shared.interference import InterferenceModel

__all__ = [
    "CPU",
    "MEMORY",
    "MICRO",
    "PODS",
    "Blockers",
    "Capacity",
    "Cluster",
    "CountLimit",
    "DomainLimit",
    "DomainLimitPlugin",
    "Expr",
    "Fragment",
    "Gang",
    "Hints",
    "Hold",
    "IndexedPlugin",
    "InputError",
    "InterferenceModel",
    "Links",
    "Mask",
    "Owner",
    "Placement",
    "Plugin",
    "Pod",
    "Scope",
    "Settings",
    "Share",
    "Slots",
    "Snapshot",
    "SocketQuadPlugin",
    "Tally",
    "Topology",
    "Violation",
    "Workload",
    "check_plugin",
    "format_amount",
]


def __getattr__(name: str) -> Any:
    # Plugin authors look for it here, but it runs the engine, which is loaded only when they do.
    if name == "check_plugin":
        return resolve_name("kubeplace.optimizer.combiner.plugin_check:check_plugin")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
