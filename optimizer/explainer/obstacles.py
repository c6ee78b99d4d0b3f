"""Says in a line why a pod has no place, or what keeps a node in use."""

from collections.abc import Iterator

import numpy as np

from kubeplace.models.amounts import format_amount
from kubeplace.models.cluster import PODS
from kubeplace.models.placement import Placement
from kubeplace.models.results import HeldNode
from kubeplace.models.topology import Mask
from kubeplace.optimizer.problem.rules import Rules

# Nodes that the twins are asked about, one at a time: so many in all, then a few for each pod.
_QUESTIONS, _SAMPLE = 2000, 8
_EXPLAIN_ALL_UP_TO = 50  # nodes; in a larger cluster only the pinned ones get a reason


class Obstacles:
    def __init__(
        self, rules: Rules, placement: Placement, moves: int = 0, of_offers: bool = False
    ) -> None:
        """`moves` is how many the plan has that leads to this placement.

        With `of_offers` each node stands for a type on offer, so counting them means nothing.
        """
        self.moves, self.of_offers = moves, of_offers
        self.rules, self.placement, self.cluster = rules, placement, rules.cluster
        used = np.array(placement.used, dtype=np.int64).reshape(self.cluster.room.shape)
        self.free = self.cluster.room - used
        self.questions = _QUESTIONS

    def why_not(self, group: int, nodes: Mask | None = None) -> str | None:
        """Count the nodes by the first thing that keeps the pod out; None if one would take it."""
        cluster, facts = self.cluster, self.cluster.groups[group]
        if hold := self.rules.hold(group):
            return hold.reason
        nodes = cluster.index.all if nodes is None else nodes
        if not nodes.any():
            return "there is no node for it"
        for resource, amount in facts.request if self.rules.fit else ():
            name, most = cluster.resources[resource], cluster.allocatable[:, resource].max()
            if amount > most:
                nothing = "none" if self.of_offers else "no node"
                return f"{nothing} has {f'{format_amount(name, amount)} ' if most else ''}{name}"
        causes = []
        for plugin, mask in self.rules.masks(group):
            if (barred := np.flatnonzero(nodes & ~mask)).size:
                causes.append((barred.size, f"{plugin.name}: {plugin.reason(group, barred[0])}"))
                nodes = nodes & mask
        if self.rules.has_to_surge(group):
            for plugin, closed in self.rules.barred_by_old_pod(group).items():
                if count := int((nodes & closed).sum()):
                    causes.append((count, f"{plugin.name}: cannot start beside the old pod"))
                    nodes = nodes & ~closed
        fit = self.rules.fit
        for resource, amount in facts.request:
            name, fits = cluster.resources[resource], self.free[:, resource] >= amount
            if fit and (short := int((nodes & ~fits).sum())):
                lack = "a pod slot" if resource == PODS else f"{format_amount(name, amount)} {name}"
                causes.append((short, f"{fit.name}: needs {lack}"))
                nodes = nodes & fits
        rest = np.flatnonzero(nodes).tolist()
        refused: dict[str, list[str]] = {}
        asked = rest[: max(_SAMPLE, self.questions)]
        for node in asked:
            self.questions -= 1
            if not (found := self.rules.refusals(self.placement, group, node)):
                return None
            refused.setdefault(found[0].plugin.name, []).append(found[0].reason)
        causes += [(len(reasons), f"{name}: {reasons[0]}") for name, reasons in refused.items()]
        if len(asked) < len(rest):
            causes.append((len(rest) - len(asked), "not examined"))
        if self.of_offers:
            return "; ".join(cause for _, cause in causes)
        return "; ".join(f"{cause} ({count} node{'s' * (count > 1)})" for count, cause in causes)

    def why_left(self, group: int, otherwise: str) -> str:
        """Say why a pod that has been taken off its node got no move."""
        limit, why = self.rules.options.max_moves, self.why_not(group)
        if limit is None or self.moves < limit or self.rules.hold(group):
            return why or (
                otherwise if limit is None else f"{otherwise} within --max-moves {limit}"
            )
        spent = f"--max-moves {limit} allows no further move"
        return f"{spent}, and as things are it fits nowhere: {why}" if why else spent

    def held_nodes(self) -> Iterator[HeldNode]:
        cluster, placement = self.cluster, self.placement
        in_use = np.array(
            [placement.in_use(node) for node in range(len(cluster.nodes))], dtype=bool
        )
        for node in placement.retained(self.rules.whole.nodes):
            (pool,) = cluster.pools_with_minimum((node,))
            yield HeldNode(node=cluster.nodes[node].name, reason=pool.hold.reason)
        for node in np.flatnonzero(in_use).tolist():
            holders = [
                g for g in sorted(placement.groups_on[node]) if cluster.groups[g].blocks_scale_down
            ]
            pinned = [group for group in holders if self.rules.hold(group)]
            if node in cluster.kept:
                reason = cluster.kept[node].reason
            elif pinned:
                others = sum(placement.count(group, node) for group in pinned) - 1
                reason = f"{self._name(pinned[0], node)} {self.why_not(pinned[0])}"
                reason += f" ({others} more pinned)" if others else ""
            elif len(cluster.nodes) <= _EXPLAIN_ALL_UP_TO:
                reason = self._stranded(node, holders, in_use)
            else:
                continue
            yield HeldNode(node=cluster.nodes[node].name, reason=reason)

    def _stranded(self, node: int, holders: list[int], in_use: Mask) -> str:
        others = in_use.copy()
        others[node] = False
        for group in holders if others.any() else ():
            self.placement.add(group, node, -1)
            reason = self.why_not(group, others)
            self.placement.add(group, node)
            if reason:
                return f"{self._name(group, node)} fits on no other node in use: {reason}"
        if not others.any():
            return "it is the only node in use"
        limit = self.rules.options.max_moves
        # A pod that the plan has moved here could have gone elsewhere by the same move.
        arrived = sum(self.placement.newcomers(group, node) for group in holders)
        if limit is not None and self.moves + self.placement.holders[node] - arrived > limit:
            return f"emptying it would take more moves than --max-moves {limit} leaves"
        for pool in self.cluster.pools_with_minimum((node,)):
            if sum(map(self.placement.in_use, pool.nodes)) <= pool.minimum:
                return pool.hold.reason
        return "no allowed moves were found that empty it at a saving"

    def _name(self, group: int, node: int) -> str:
        facts, name = self.cluster.groups[group], self.cluster.nodes[node].name
        if self.placement.count(group, node) != facts.origin.get(node):
            return f"a pod of {facts.subject}"
        return next(pod.key for pod in facts.pods if pod.node == name)
