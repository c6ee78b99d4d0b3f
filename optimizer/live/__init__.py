"""Reading a live cluster, and carrying plans out on it."""

from kubeplace.optimizer.live.listing import live_snapshot
from kubeplace.optimizer.live.steering import live_hold

__all__ = ["live_hold", "live_snapshot"]
