"""Placement rules, one a file. These names are what a plugin of your own may rely on."""

from kubeplace.models.cluster import MICRO, Cluster
from kubeplace.models.config import Settings
from kubeplace.models.errors import InputError
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Pod
from kubeplace.models.topology import Mask
from kubeplace.plugins.base import Links, Plugin, Violation
from kubeplace.plugins.costs.socket_quad import SocketQuadPlugin
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.shared.interference import InterferenceModel

__all__ = [
    "MICRO",
    "Cluster",
    "Fragment",
    "InputError",
    "InterferenceModel",
    "Links",
    "Mask",
    "Placement",
    "Plugin",
    "Pod",
    "Scope",
    "Settings",
    "SocketQuadPlugin",
    "Violation",
]
