"""Chooses which nodes to keep, from what the pods need in total."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.random import Generator

from kubeplace.models.placement import Scope
from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats, choose, relax
from kubeplace.optimizer.node_selection.pools import Confined, Pools
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import UNIT
from kubeplace.optimizer.search.pod_arrays import PodArrays
from kubeplace.plugins.base import Plugin

_MOST_SLOT_ROWS = 16
# A pod that loses its node counts for more than its own move: it pushes others aside, and a fleet
# that is a few thousandths dearer can spare a seventh of the moves.
_MOVES_PER_DISPLACED = 2.6
_MARGINAL_NODES, _MARGINAL_ALIKE = 48, 3
_ROUNDING_SECONDS = 0.08


class NodeChoice:
    """A covering problem: rows of `supply[row, node]` and `need[row]`, for the wanted items."""

    def __init__(self, arrays: PodArrays, wanted: Mask) -> None:
        self.arrays, nodes = arrays, arrays.nodes
        placed = np.flatnonzero(arrays.node[: arrays.items] != NOWHERE)
        hosts = arrays.node[placed]
        self.held = np.array(arrays.held)
        # A pod that may enter no other node, as with a local volume, holds its own.
        others = (
            arrays.allowed[:, :nodes].sum(1)[arrays.mask[placed]]
            - arrays.allowed[arrays.mask[placed], hosts]
        )
        self.held[hosts[(others == 0) & wanted[placed]]] = True
        self.capacity = arrays.capacity()[:, :nodes]
        self.load = self.capacity - arrays.free[:, :nodes]
        self.replicas = np.bincount(
            arrays.group[: arrays.items][wanted], minlength=len(arrays.cluster.groups)
        )
        groups = np.flatnonzero(self.replicas).tolist()
        own = [Confined(g, arrays.rules.mask(g), self.replicas[g]) for g in groups]
        self.shares = [self._shares(plugin) for plugin in arrays.rules.plugins]
        self.pools = Pools(
            arrays.cluster,
            arrays.cluster.requests,
            own + [s for shares in self.shares for s in shares],
        )
        self.entry = np.zeros(len(self.replicas), dtype=np.int64)  # each group's own, in `pools`
        self.entry[groups] = np.arange(len(groups))
        need = self._need(len(own))[:, arrays.resources]
        self.pool, self.resource = np.nonzero(need)
        self.need: Floats = need[self.pool, self.resource]
        self.supply: Floats = self.pools.nodes[self.pool] * self.capacity[self.resource]
        self.supply[:, arrays.sealed[:nodes]] = 0
        # Pods that run where they could not enter need no other room while their node stays.
        for item in placed[~arrays.allowed[arrays.mask[placed], hosts] & wanted[placed]].tolist():
            self.supply[:, arrays.node[item]] += self.claim(item)

    def claim(self, item: int) -> Floats:
        """By row, what one wanted item adds to the need."""
        inside = self.pools.contains[self.pool, self.entry[self.arrays.group[item]]]
        claim: Floats = inside * self.arrays.size[self.resource, item]
        return claim

    def _shares(self, plugin: Plugin) -> list[Confined]:
        narrowed: dict[tuple[int, int], tuple[Mask, Mask]] = {}  # holds on to what its ids name
        shares = []
        for group, nodes, replicas in self.arrays.rules.hints[plugin].shares():
            if (
                replicas := replicas
                * self.replicas[group]
                // len(self.arrays.cluster.groups[group].pods)
            ):
                mask = self.arrays.rules.mask(group)
                if (key := (id(nodes), id(mask))) not in narrowed:
                    narrowed[key] = (nodes & mask, nodes)
                shares.append(Confined(group, narrowed[key][0], replicas))
        return shares

    def _need(self, start: int) -> Floats:
        """[pool, resource]. Two plugins' shares may be the same pods, so only the larger counts."""
        pools = self.pools
        volume = pools.requests * pools.replicas[:, None]
        beyond = pools.contains & ~pools.contains[:, self.entry[pools.groups]]
        need: Floats = np.einsum("pe,er->pr", pools.contains[:, :start], volume[:start])
        most = np.zeros_like(need)
        for shares in filter(None, self.shares):
            part = slice(start, start := start + len(shares))
            most = np.maximum(most, np.einsum("pe,er->pr", beyond[:, part], volume[part]))
        return need + most

    def _slot_rows(self) -> list[tuple[int, Mask]]:
        """Return how many nodes of which sets it takes to keep pods apart, the most first."""
        rules = self.arrays.rules
        shares = defaultdict(list)
        for share in chain.from_iterable(self.shares):
            shares[share.group].append(share)
        rows: dict[frozenset[int], tuple[int, Collection[Mask]]] = {}
        for groups, per_node in (
            slots for hints in rules.hints.values() for slots in hints.slots()
        ):
            wanted = [group for group in groups if self.replicas[group]]
            sets = [(list(map(rules.mask, wanted)), int(self.replicas[wanted].sum()))]
            sets += [([share.nodes], share.replicas) for group in wanted for share in shares[group]]
            for masks, replicas in sets:
                distinct, count = {id(mask): mask for mask in masks}, -(-replicas // per_node)
                if count > rows.get(frozenset(distinct), (1,))[0]:
                    rows[frozenset(distinct)] = (count, distinct.values())
        largest = sorted(rows.values(), key=lambda row: -row[0])[:_MOST_SLOT_ROWS]
        return [(count, np.logical_or.reduce(list(masks))) for count, masks in largest]

    @cached_property
    def _further_rows(self) -> tuple[list[Floats], list[float]]:
        """Enough nodes for pods that keep apart, and enough pods left at home for --max-moves."""
        arrays, rules, slots = self.arrays, self.arrays.rules, self._slot_rows()
        supply = [mask.astype(np.float64) for _, mask in slots]
        need = [float(count) for count, _ in slots]
        if (limit := rules.options.max_moves) is not None:
            supply.append(self._residents())
            need.append(float((~arrays.pending[: arrays.items]).sum() - limit))
        return supply, need

    def _residents(self) -> Floats:
        """By node, the pods that need no move if it stays; an emptied one gets its own back."""
        arrays = self.arrays
        homes, hosts = arrays.home[: arrays.items], arrays.node[: arrays.items]
        at_home = (homes != NOWHERE) & ((homes == hosts) | ~arrays.in_use()[homes])
        residents = np.bincount(homes[at_home], minlength=arrays.nodes).astype(np.float64)
        residents[list(arrays.cluster.drain)] = 0
        return residents

    def costs(self, rng: Generator) -> Floats:
        """By node, what keeping it costs an hour, less the moves that it saves."""
        arrays = self.arrays
        fullness = (self.load / np.maximum(1, self.capacity)).max(0)
        # Among equals keep the fuller node, which leaves less to repack; noise varies the tries.
        prices = arrays.prices * (1 - 0.004 * fullness - 0.001 * rng.random(arrays.nodes))
        homes = arrays.home[: arrays.items]
        moves = _MOVES_PER_DISPLACED * np.bincount(homes[homes != NOWHERE], minlength=arrays.nodes)
        costs: Floats = prices + self._per_pod_costs() - arrays.move_cost * moves
        return costs

    def _per_pod_costs(self) -> Floats:
        """Estimate the costs that every pod pays for being on a node, for a full node."""
        arrays, placement = self.arrays, self.arrays.placement
        groups = np.flatnonzero(self.replicas).tolist()
        per_pod_costs = np.zeros(arrays.nodes)
        for plugin in arrays.move_check.soft:
            if groups and all(map(plugin.concerns, groups)):
                for node in range(arrays.nodes):
                    group = groups[node % len(groups)]
                    scope = Scope((group,), (node,))
                    before = plugin.cost(placement, scope)
                    placement.add(group, node)
                    per_pod_costs[node] += arrays.rules.weights[plugin] * (
                        plugin.cost(placement, scope) - before
                    )
                    placement.add(group, node, -1)
        mean = arrays.size[:, : arrays.items].mean(1)
        pods = np.average(self.capacity / mean[:, None], axis=0, weights=arrays.scarcity**4)
        result: Floats = per_pod_costs / UNIT * pods
        return result

    def choose(self, need: Floats, costs: Floats, keep: Mask, among: Mask, clock: Clock) -> Mask:
        """Return `keep` and the cheapest nodes of `among` that cover `need`, one figure a row."""
        more_supply, more_need = self._further_rows
        supply, need = np.vstack([self.supply, *more_supply]), np.append(need, more_need)
        among = among.copy()
        among[list(self.arrays.cluster.drain)] = False
        fleet = keep | self.held | (among & (costs <= 0))
        open_ = np.flatnonzero(among & ~fleet)
        if len(open_):
            need = need - supply[:, fleet].sum(1)
            fleet[open_] = _rounded(supply[:, open_], need, costs[open_], clock)
        clock.spend(0.01 + 2e-5 * self.arrays.nodes)
        return np.append(fleet, False)


def _rounded(supply: Floats, need: Floats, costs: Floats, clock: Clock) -> Mask:
    """Follow the linear program, and decide in whole numbers the nodes it cares least about."""
    shares, reduced, _ = relax(supply, need, costs)
    chosen = shares > 1e-6
    undecided = chosen & (shares < 1 - 1e-6)
    seen: Counter[tuple[bytes, bool]] = Counter()
    for node in np.argsort(np.abs(reduced) / costs, kind="stable").tolist():
        if seen.total() >= _MARGINAL_NODES:
            break
        key = (supply[: len(supply) // 2 + 1, node].tobytes(), bool(chosen[node]))
        if seen[key] < _MARGINAL_ALIKE or len(costs) <= _MARGINAL_NODES:
            seen[key] += 1
            undecided[node] = True
    rest = need - supply[:, chosen & ~undecided].sum(1)
    whole = np.round(costs[undecided] / costs.max() * 1e5)
    picked, _ = choose(supply[:, undecided], rest, whole, clock.part(1, _ROUNDING_SECONDS))
    if picked is not None and whole[picked].sum() < whole[chosen[undecided]].sum():
        chosen[undecided] = picked
    return chosen
