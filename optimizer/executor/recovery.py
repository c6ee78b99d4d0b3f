"""Finds and mends what earlier runs have left: released pods, and cordons that do only harm."""

from collections.abc import Iterator
from dataclasses import dataclass

from kubeplace.models.snapshot import Json, Snapshot
from kubeplace.models.wording import counted
from kubeplace.optimizer.executor import pods, surge
from kubeplace.optimizer.executor.controller import Controller
from kubeplace.optimizer.executor.cordons import LIFETIME, Cordons, is_marked, is_overdue
from kubeplace.optimizer.executor.live_cluster import is_released, key_of
from kubeplace.optimizer.kube.cancellation import Cancellation
from kubeplace.optimizer.kube.client import Api, ClusterError

_SETTLING_SECONDS = 15  # a ReplicaSet deletes its surplus pod at once, unless it is far behind


@dataclass
class Leftovers:
    released: list[Json]
    overdue: list[str]  # cordoned nodes that nothing has removed
    unfinished: list[str]  # cordoned nodes that are in use, and marks without their cordon

    def __bool__(self) -> bool:
        return bool(self.released or self.overdue or self.unfinished)

    def __str__(self) -> str:
        cordons = counted(len(self.overdue) + len(self.unfinished), "cordon")
        return f"{counted(len(self.released), 'released pod')} and {cordons}"


def find(cluster: Snapshot, cordons: Cordons) -> Leftovers:
    released = [obj for obj in cluster.objects if obj["kind"] == "Pod" and is_released(obj)]
    leftovers = Leftovers(released, [], [])
    in_use = {pod.node for pod in cluster.pods if pod.blocks_scale_down}
    for node in cluster.objects:
        name = node["metadata"]["name"]
        if node["kind"] == "Node" and is_marked(node) and name not in cordons.closed:
            if name in in_use or not node["spec"].get("unschedulable"):
                leftovers.unfinished.append(name)
            elif is_overdue(node):
                leftovers.overdue.append(name)
    return leftovers


def mend(
    api: Api, leftovers: Leftovers, cordons: Cordons, cancellation: Cancellation
) -> Iterator[str]:
    """Yield a notice for each repair. Only the holder of the Lease knows that their run is over."""
    controllers = []
    for pod in leftovers.released:
        try:
            if surge.put_back(api, pod):
                yield f"Put {key_of(pod)} back, which an earlier run had released for a surge."
                controllers.append(Controller(api, pods.read_again(api, pod) or pod))
        except (ClusterError, surge.StillNeeded) as error:
            yield surge.not_put_back(pod, error)
    minutes = LIFETIME.total_seconds() / 60
    for name in (*leftovers.overdue, *leftovers.unfinished):
        overdue = name in leftovers.overdue
        why = f"nothing removed it within {minutes:g} minutes" if overdue else "it is in use"
        try:
            if cordons.lift(name, f"Lifted, since {why}", for_good=overdue):
                yield f"Uncordoned {name}, since {why}."
        except ClusterError as error:
            yield f"The cordon of {name} was not lifted, though {why}: {error}"
    for _ in cancellation.ticks(_SETTLING_SECONDS):
        if not (controllers := [one for one in controllers if one.has_surplus()]):
            break
