"""What a plan may do with each pod."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubeplace.models.node import Node
from kubeplace.models.options import Options
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.problem.budgets import read_budgets
from kubeplace.optimizer.problem.local_data import local_data
from kubeplace.optimizer.problem.marks import PINNED, controller_hold, hold, may_move, protections
from kubeplace.optimizer.problem.replacement import LiveReason, ReplacementRules
from kubeplace.optimizer.problem.scope import RunScope
from kubeplace.optimizer.problem.surge import SurgeRules
from kubeplace.plugins.base import Plugin

GATED = hold("Gate", "has a scheduling gate", "remove spec.schedulingGates")
_NOT_RUNNING = hold("Surge", "is not running")
_ON_VIRTUAL = hold("Virtual", "is on a virtual node, which no move empties")


class Mobility(NamedTuple):
    hold: Hold | None  # why it is neither moved nor bound
    surge_hold: Hold | None
    evictable: bool = False
    budget: str | None = None
    needs_surge: bool = False


class MobilityRules:
    def __init__(self, snapshot: Snapshot, plugins: Sequence[Plugin], options: Options) -> None:
        self._snapshot, self._options = snapshot, options
        self._may_surge = any(plugin.allows_surge for plugin in plugins)
        self.scope = RunScope(options, snapshot)
        self.budgets, self._replacement = read_budgets(snapshot), ReplacementRules(snapshot)
        self._surge = SurgeRules(snapshot, self.budgets, self._replacement)
        self._plugin_holds = {k: found for p in plugins for k, found in p.holds(snapshot).items()}
        self._unmodelled: dict[str, list[str]] = defaultdict(list)
        self._virtual = {node.name for node in snapshot.nodes if node.is_virtual}
        self._last: Pod | None = None  # the last pod that was found movable
        self._last_surge_hold: Hold | None = None

    def of(self, pod: Pod, node: Node | None) -> Mobility:
        if node is None:
            found = GATED if pod.spec.gated else self._out_of_reach(pod)
            return Mobility(found or self._foreign(pod), _NOT_RUNNING)
        if found := next(protections(pod, node), None):
            return Mobility(found, found)
        refusal = self.budgets.refused.get(pod)
        if refusal and pod not in self.budgets.met_by_surge:
            return Mobility(refusal, refusal)
        if found := self._out_of_reach(pod) or self._stuck(pod, node):
            return Mobility(found, found)
        found, surge_hold = self._holds_on_moving(pod, node)
        if refusal is None:
            # A node is drained by moves alone.
            evictable = node.name not in self._options.drain
            return Mobility(found, surge_hold, evictable, self.budgets.spends.get(pod))
        if surge_hold or not self._may_surge:
            return Mobility(refusal, surge_hold, needs_surge=surge_hold is None)
        return Mobility(None, None, budget=self.budgets.met_by_surge[pod], needs_surge=True)

    def every_hold(self, pod: Pod, node: Node) -> tuple[list[Hold], Hold | None]:
        """Return all that holds a running pod, and why it could not surge if that were lifted."""
        surge_hold, refusal = self._surge.hold(pod), self.budgets.refused.get(pod)
        if self._may_surge and not surge_hold and pod in self.budgets.met_by_surge:
            refusal = None
        found = [*protections(pod, node), refusal, self.scope.hold(pod), self._unjudged(pod)]
        found += [self._stuck(pod, node), *self._immobilities(pod)]
        found += [_ON_VIRTUAL] if node.name in self._virtual else []
        return [*filter(None, found)], None if surge_hold is refusal else surge_hold

    def notices(self) -> list[str]:
        notices = []
        for reason, pods in list(self._unmodelled.items())[:20]:
            others = f" (and {len(pods) - 1} more)" if len(pods) > 1 else ""
            notices.append(f"Pinned, as it {reason}: {pods[0]}{others}.")
        if rest := sum(map(len, list(self._unmodelled.values())[20:])):
            notices.append(f"{rest} more pods are pinned for such reasons; `explain` gives each.")
        return notices

    def _noted(self, pod: Pod, found: Hold) -> Hold:
        self._unmodelled[found.reason].append(pod.key)
        return found

    def _out_of_reach(self, pod: Pod) -> Hold | None:
        return self.scope.hold(pod) or self._unjudged(pod)

    def _unjudged(self, pod: Pod) -> Hold | None:
        """Say why we, a plugin or the caller cannot answer for the pod on another node."""
        if pod.spec.uses_devices:
            reason = "has DRA resource claims, which are not modelled"
            return self._noted(pod, hold("Unmodelled", reason))
        if pod.spec.unknown_volumes:
            reason = f"has the volume {', '.join(pod.spec.unknown_volumes)}, which is not modelled"
            return self._noted(pod, hold("Unmodelled", reason))
        if self._plugin_holds and (found := self._plugin_holds.get(pod.key)):
            return self._noted(pod, hold(found.kind or "Unmodelled", found.reason, found.release))
        asked = self._options.hold(pod) if self._options.hold else None
        if isinstance(asked, LiveReason):
            return asked.hold
        return hold("Scope", asked) if asked else None

    def _stuck(self, pod: Pod, node: Node) -> Hold | None:
        """Say why the pod's replacement would wait for an eviction that cannot finish."""
        if not node.unreachable:
            return None
        claims = (self._snapshot.storage.claims.get((pod.namespace, n)) for n in pod.spec.claims)
        exclusive = any(c and "ReadWriteMany" not in c.spec.access_modes for c in claims)
        if not exclusive and not (pod.owner and pod.owner.kind.startswith("StatefulSet")):
            return None
        return hold(
            "Unreachable",
            "is on an unreachable node, so its eviction cannot finish",
            "if the machine is off, taint the node with node.kubernetes.io/out-of-service",
        )

    def _holds_on_moving(self, pod: Pod, node: Node) -> tuple[Hold | None, Hold | None]:
        """Return why the pod is not moved at all, and why not by surge."""
        if node.name in self._virtual:
            return _ON_VIRTUAL, _ON_VIRTUAL
        # Pods come in order of name, so most follow a sibling that nothing tells apart from them.
        if self._last and _are_alike(pod, self._last):
            return None, self._last_surge_hold
        if found := next(filter(None, self._immobilities(pod)), None):
            return found, found
        self._last, self._last_surge_hold = pod, self._surge.hold(pod)
        return None, self._last_surge_hold

    def _immobilities(self, pod: Pod) -> Iterator[Hold | None]:
        """Say why a running pod is not moved, though it may be a victim."""
        movable = self._options.config.movable
        if pod.owner is None or not may_move(pod):
            yield controller_hold(pod, movable)
            yield local_data(pod, self._snapshot, movable)
            yield self._in_gang(pod)
        yield self._foreign(pod)
        if obstacle := self._replacement.obstacle(pod):
            yield obstacle.hold
        yield self._replacement.refusal(pod)

    def _in_gang(self, pod: Pod) -> Hold | None:
        """A gang is one short during a move, which restarts most such jobs from the beginning."""
        group = self._snapshot.pod_groups.get(pod.pod_group)
        if not pod.pod_group or (group and group.minimum <= 1 and not group.unmodelled):
            return None
        return hold("Gang", f"runs in the gang {pod.pod_group}", f'annotate it {PINNED}: "false"')

    def _foreign(self, pod: Pod) -> Hold | None:
        name = pod.spec.scheduler_name
        if name in self._options.config.scheduler_names:
            return None
        reason = f"belongs to the scheduler {name}, whose rules are unknown"
        return self._noted(pod, hold("Scheduler", reason, f"list {name} under schedulerNames"))


def _are_alike(pod: Pod, other: Pod) -> bool:
    """Only a ReplicaSet's pods can be, since ordinals and retries set the others apart."""
    return (
        pod.spec is other.spec
        and pod.owner is not None
        and pod.owner.kind == "ReplicaSet"
        and (pod.owner, pod.ready, pod.phase) == (other.owner, other.ready, other.phase)
        and (pod.labels, pod.annotations) == (other.labels, other.annotations)
    )
