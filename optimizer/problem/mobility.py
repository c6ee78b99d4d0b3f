"""What a plan may do with each pod."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kubeplace.models.node import Node
from kubeplace.models.options import Options
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.problem.budgets import read_budgets
from kubeplace.optimizer.problem.marks import immobility, protection
from kubeplace.optimizer.problem.replacement import ReplacementRules
from kubeplace.plugins.base import Plugin

GATED = Hold(reason="has a scheduling gate", release="remove spec.schedulingGates")


class Mobility(NamedTuple):
    hold: Hold | None  # why it is neither moved nor bound
    evictable: bool = False
    budget: str | None = None


class MobilityRules:
    def __init__(self, snapshot: Snapshot, plugins: Sequence[Plugin], options: Options) -> None:
        self._options, self._replacement = options, ReplacementRules(snapshot)
        self.budgets = read_budgets(snapshot)
        self._plugin_holds = {k: hold for p in plugins for k, hold in p.holds(snapshot).items()}
        self._unmodelled: dict[str, list[str]] = defaultdict(list)

    def of(self, pod: Pod, node: Node | None) -> Mobility:
        if node is None:
            hold = GATED if pod.spec.gated else self._out_of_reach(pod)
            return Mobility(hold or self._foreign(pod))
        hold = protection(pod, node) or self.budgets.refused.get(pod) or self._out_of_reach(pod)
        if hold:
            return Mobility(hold)
        hold = immobility(pod, self._options.config) or self._foreign(pod)
        if not hold and (obstacle := self._replacement.obstacle(pod)):
            hold = Hold(reason=obstacle.reason, release=obstacle.release)
        # A node is drained by moves alone.
        return Mobility(hold, node.name not in self._options.drain, self.budgets.spends.get(pod))

    def notices(self) -> list[str]:
        notices = []
        for reason, pods in list(self._unmodelled.items())[:20]:
            others = f" (and {len(pods) - 1} more)" if len(pods) > 1 else ""
            notices.append(f"Pinned, as it {reason}: {pods[0]}{others}.")
        if rest := sum(map(len, list(self._unmodelled.values())[20:])):
            notices.append(f"{rest} more pods are pinned for such reasons; `explain` gives each.")
        return notices

    def _noted(self, pod: Pod, hold: Hold) -> Hold:
        self._unmodelled[hold.reason].append(pod.key)
        return hold

    def _out_of_reach(self, pod: Pod) -> Hold | None:
        if pod.spec.uses_devices:
            return self._noted(pod, Hold(reason="has DRA resource claims, which are not modelled"))
        if pod.spec.unknown_volumes:
            volumes = ", ".join(pod.spec.unknown_volumes)
            return self._noted(pod, Hold(reason=f"has the volume {volumes}, which is not modelled"))
        if self._plugin_holds and pod.key in self._plugin_holds:
            return self._noted(pod, self._plugin_holds[pod.key])
        reason = self._options.hold(pod) if self._options.hold else None
        return Hold(reason=reason) if reason else None

    def _foreign(self, pod: Pod) -> Hold | None:
        name = pod.spec.scheduler_name
        if name in self._options.config.scheduler_names:
            return None
        reason = f"belongs to the scheduler {name}, whose rules are unknown"
        return self._noted(pod, Hold(reason=reason, release=f"list {name} under schedulerNames"))
