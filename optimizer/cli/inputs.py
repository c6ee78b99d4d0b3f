"""The cluster that a command works on: files, or the live one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kubeplace import optimizer
from kubeplace.models.errors import InputError
from kubeplace.models.pod import Pod
from kubeplace.models.snapshot import Snapshot


class Input(NamedTuple):
    cluster: Snapshot
    hold: Callable[[Pod], str | None] | None = None  # the pods that `apply` could not steer


def read_input(paths: Sequence[str] | None, kubeconfig: Path | None, context: str | None) -> Input:
    if not paths:
        from kubeplace.optimizer.live import live_hold, live_snapshot

        cluster = live_snapshot(kubeconfig, context)
        return Input(cluster, live_hold(cluster))
    if kubeconfig or context:
        raise InputError(
            f"{'--kubeconfig' if kubeconfig else '--context'} selects a live cluster, which is read"
            " only when no PATH is given. To add files to it, pipe `kubeplace snapshot` into this"
            " command and give - as one more PATH."
        )
    return Input(optimizer.load(*paths))
