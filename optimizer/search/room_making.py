"""Finds one pod a node: in free room, by moving others aside, or by taking victims."""

from collections import Counter

import numpy as np
from numpy.random import Generator

from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.search.overflow_repair import OverflowRepair
from kubeplace.optimizer.search.packing import insert, ranked
from kubeplace.optimizer.search.pod_arrays import PodArrays

_COMPARED_NODES = 6  # whose victims are worked out; the estimate ranks them well enough
_CLEARED_NODES = 8  # on which pods are moved aside, before that is given up
_PATIENCE = 40  # steps of a repair without progress; one pod's overflow goes soon or never
_UNBINDING = 0.25  # of a victim: a pod that this plan binds loses only its place in the queue
_TRY_SECONDS = 1.5e-4  # for a counted clock


class RoomMaker:
    """Proposes only: the caller commits the arrays, which have to list the pinned pods too."""

    def __init__(self, arrays: PodArrays, rng: Generator, clock: Clock) -> None:
        self.arrays, self.clock, self.rules = arrays, clock, arrays.rules
        self.rng = rng
        self.groups = groups = arrays.cluster.groups
        self.group = arrays.group[: arrays.items]
        self.pending = arrays.pending[: arrays.items]
        self.priority = arrays.priority[: arrays.items]
        numbers = range(len(groups))
        self.movable = np.array([not self.rules.hold(g) for g in numbers], dtype=bool)[self.group]
        linked = [bool(self.rules.links(g).reads) and not groups[g].pending for g in numbers]
        self._linked = np.array(linked, dtype=bool)[self.group]
        # How many victims each item counts as, and the highest priority among those.
        weights, ranks = np.ones(len(groups)), np.array([group.priority for group in groups])
        for gang in dict.fromkeys(self.rules.gangs.values()):
            running = [group for group in gang.groups if not groups[group].pending]
            if arrays.cluster.size(running) == gang.minimum:
                weights[running], ranks[running] = gang.minimum, ranks[running].max()
        self._weight = np.where(self.pending, _UNBINDING, weights[self.group])
        self.rank = ranks[self.group]
        self._capacity = self.rules.dimensions[1][:, arrays.resources]
        self.open_nodes = np.append(arrays.cluster.index.all, False)
        self.open_nodes[list(arrays.cluster.drain)] = False
        self.journal: list[tuple[int, int]] = []  # each item that was moved, and from where
        self._spent: Counter[str | None] = Counter()  # evictions, by budget
        for item in arrays.on[NOWHERE]:
            self._count_eviction(item, 1)
        # The repair moves whatever a mask lets it, so those that have to stay get an empty one.
        self._masks = arrays.mask[: arrays.items].copy()
        arrays.allowed = np.vstack([arrays.allowed, np.zeros_like(arrays.allowed[0])])
        self.allow(np.zeros(arrays.items, dtype=bool), 0)

    def allow(self, takeable: Mask, level: int) -> None:
        """Name the items that may lose their place, for pods of this priority."""
        arrays, self._takeable = self.arrays, takeable
        # Once a pod has lost siblings, its spread or affinity may refuse a move that it admits now.
        intact = ~np.isin(self.group, self.group[list(arrays.on[NOWHERE])])
        self._shiftable = self.movable & (~self._linked | (intact & (self.priority >= level)))
        arrays.mask[: arrays.items] = np.where(
            self._shiftable, self._masks, len(arrays.allowed) - 1
        )
        items = np.flatnonzero(takeable & (arrays.node[: arrays.items] != NOWHERE))
        hosts, length = arrays.node[items], arrays.nodes + 1
        self._spare = np.array([np.bincount(hosts, s[items], length) for s in arrays.size], float)
        self._spare = self._spare.reshape(arrays.free.shape)
        self._largest = np.zeros(length)
        np.maximum.at(self._largest, hosts, arrays.volume[items] / self._weight[items])
        self.clock.spend(_TRY_SECONDS + 5e-8 * arrays.items)

    def fit(self, item: int, among: Mask) -> bool:
        """Put the item into free room. A victim goes home if it can, since that needs no move."""
        arrays, source, home = self.arrays, self.arrays.node.item(item), self.arrays.home.item(item)
        self.clock.spend(_TRY_SECONDS)
        if home != NOWHERE and arrays.fits(item, home) and self._move(item, home):
            return True
        if not self._shiftable[item]:
            return False
        in_use = arrays.in_use()
        if insert(arrays, item, among & in_use) or (
            (among & ~in_use).any() and insert(arrays, item, among & ~in_use, self._cheapness)
        ):
            self._note(item, source)
            return True
        return False

    def evict_for(self, item: int, among: Mask) -> bool:
        """Put the item where that takes the fewest victims."""
        arrays = self.arrays
        enough = (arrays.size[:, item, None] <= arrays.free + self._spare).all(0)
        allowed = among & arrays.allowed[arrays.mask[item]] & enough & (self._largest > 0)
        if not allowed.any() or not self._shiftable[item]:
            return False
        lack = self._lack(item)
        estimate = np.ceil(lack / np.maximum(self._largest, 1e-12)) + lack / (1 + lack.max())
        choices: list[tuple[float, float, int, list[int]]] = []
        for node in ranked(arrays, -estimate, allowed):
            self.clock.spend(_TRY_SECONDS)
            takeable = [other for other in arrays.on[node] if self._takeable[other]]
            if self._is_admitted(item, node) and (
                victims := self._fewest(item, node, self._within_budgets(takeable))
            ):
                choices.append(
                    (self._weight[victims].sum(), arrays.volume[victims].sum(), node, victims)
                )
                if len(choices) == _COMPARED_NODES:
                    break
        return any(self._replace(victims, item, node) for *_, node, victims in sorted(choices))

    def shift_for(self, item: int, among: Mask) -> bool:
        """Move smaller pods off a node, to free room or to that of victims, until the item fits."""
        arrays = self.arrays
        room = np.maximum(0, arrays.free + self._spare)[:, :-1]
        if (room.sum(1) < arrays.size[:, item]).any() or not self._shiftable[item]:
            return False
        allowed = among & arrays.allowed[arrays.mask[item]]
        allowed[:-1] &= (arrays.size[:, item] <= self._capacity).all(1)
        lack = np.maximum(0, arrays.size[:, item, None] - arrays.free - self._spare)
        tries = 0
        for node in ranked(arrays, -(lack / arrays.typical[:, None]).sum(0), allowed):
            takeable = [other for other in arrays.on[node] if self._takeable[other]]
            if not self._is_admitted(item, node):
                continue
            if self._clear(item, node, takeable, room):
                return True
            tries += 1
            if tries == _CLEARED_NODES or not self.clock.left:
                break
        return False

    def _clear(self, item: int, node: int, takeable: list[int], room: Floats) -> bool:
        arrays, mark = self.arrays, len(self.journal)
        self.clock.spend(2 * _TRY_SECONDS)
        others = np.array(list(arrays.on[node]), dtype=np.int64)
        others = others[self._shiftable[others] & ~self._takeable[others]]
        elsewhere = (arrays.size[:, others, None] <= room[:, None, :]).all(0)
        elsewhere &= arrays.allowed[arrays.mask[others], :-1]
        elsewhere[:, node] = False
        leaving = self._fewest(
            item, node, self._within_budgets(takeable) + others[elsewhere.any(1)].tolist()
        )
        if leaving and self._replace(leaving, item, node):
            shifted = arrays.largest_first([one for one in leaving if not self._takeable[one]])
            if all(
                self.fit(one, self.open_nodes) or self.evict_for(one, self.open_nodes)
                for one in shifted
            ):
                return True
        self.roll_back(mark)
        return False

    def repack_for(self, item: int, among: Mask) -> bool:
        """Overfill a node with the item, and swap pods until all fit. That frees stranded room."""
        arrays, mark, before = self.arrays, len(self.journal), self.arrays.node.copy()
        if (np.maximum(0, arrays.free[:, self.open_nodes]).sum(1) < arrays.size[:, item]).any():
            return False
        large_enough = np.append((arrays.size[:, item] <= self._capacity).all(1), False)
        if not insert(arrays, item, among & large_enough, overfill=True):
            return False
        repair = OverflowRepair(arrays, self.open_nodes, self.rng)
        repair.chosen[NOWHERE] = False
        check = arrays.move_check
        unparkable = check.has_no_spare_node
        if any(self._spent.values()) and not check.deadlocked:
            check.has_no_spare_node = np.zeros_like(unparkable)  # victims leave room to wait in
        repaired = repair.run(self.clock, _PATIENCE)
        check.has_no_spare_node = unparkable
        for moved in np.flatnonzero(arrays.node != before).tolist():
            self._note(moved, before.item(moved))
        if not repaired:
            self.roll_back(mark)
        return repaired

    def _cheapness(self, arrays: PodArrays, item: int) -> Floats:
        return -np.append(arrays.prices, 0)

    def _lack(self, item: int) -> Floats:
        """By node, the volume that has to go."""
        arrays = self.arrays
        lack = np.maximum(0, arrays.size[:, item, None] - arrays.free)
        volume: Floats = (arrays.scarcity / arrays.typical) @ lack
        return volume

    def _is_admitted(self, item: int, node: int) -> bool:
        """Whether the rules other than the capacities admit the item beside the node's pods."""
        group, placement = self.group.item(item), self.arrays.placement
        refusers = self.arrays.move_check.concerned(group).refusers
        return not any(plugin.refusal(placement, group, node) for plugin in refusers)

    def _within_budgets(self, items: list[int]) -> list[int]:
        allowances, kept = self.arrays.cluster.allowances, []
        taken: Counter[str] = Counter()
        for item in items:
            if budget := self.groups[self.group.item(item)].budget:
                taken[budget] += 1
                if self._spent[budget] + taken[budget] > allowances[budget]:
                    continue
            kept.append(item)
        return kept

    def _fewest(self, item: int, node: int, others: list[int]) -> list[int]:
        """Choose few of the others whose room is enough for the item; none if there are none."""
        arrays = self.arrays
        sizes = arrays.size[:, others] / arrays.typical[:, None]
        lack = (arrays.size[:, item] - arrays.free[:, node]) / arrays.typical
        weights, chosen = self._weight[others], list[int]()
        # Among equals the smallest goes, and then the one of the lowest priority.
        order = np.lexsort((self.priority[others], arrays.volume[others]))
        sizes, weights = sizes[:, order], weights[order]
        while lack.max() > 1e-12:
            gains = np.minimum(sizes, np.maximum(0, lack)[:, None]).sum(0) / weights
            gains[chosen] = 0
            if not gains.any():
                return []
            chosen.append(int(gains.argmax()))
            lack -= sizes[:, chosen[-1]]
        for index in chosen[-2::-1]:  # later ones may have made it needless
            if (lack + sizes[:, index]).max() <= 1e-12:
                lack += sizes[:, index]
                chosen.remove(index)
        return [others[index] for index in order[chosen].tolist()]

    def _replace(self, leaving: list[int], item: int, node: int) -> bool:
        """Put the item in the place of the others, who are then on no node."""
        mark, check = len(self.journal), self.arrays.move_check
        for other in leaving:
            self.lift(other)
        yielding, check.yielding = check.yielding, bool(self.pending[item])
        done = self.arrays.fits(item, node) and self._move(item, node)
        check.yielding = yielding
        if not done:
            self.roll_back(mark)
        return done

    def lift(self, item: int) -> None:
        source = self.arrays.node.item(item)
        self.arrays.put(item, NOWHERE)
        self._note(item, source)

    def _move(self, item: int, node: int) -> bool:
        source = self.arrays.node.item(item)
        if done := self.arrays.move([(item, node)]):
            self._note(item, source)
        return done

    def roll_back(self, mark: int = 0) -> None:
        """Undo all but the first `mark` entries of the journal."""
        while len(self.journal) > mark:
            item, source = self.journal.pop()
            node = self.arrays.node.item(item)
            self.arrays.put(item, source)
            self._update(item, node, source)

    def commit(self) -> bool:
        journal, self.journal = self.journal, []
        ends = {item: self.arrays.node.item(item) for item, _ in journal}
        if kept := self.arrays.commit():
            return kept
        for item, node in ends.items():
            self._update(item, node, self.arrays.node.item(item))
        return False

    def _note(self, item: int, source: int) -> None:
        self.journal.append((item, source))
        self._update(item, source, self.arrays.node.item(item))

    def _update(self, item: int, source: int, target: int) -> None:
        arrays = self.arrays
        self._count_eviction(item, (target == NOWHERE) - (source == NOWHERE))
        for node in {source, target} - {NOWHERE} if self._takeable[item] else ():
            items = [other for other in arrays.on[node] if self._takeable[other]]
            self._spare[:, node] = arrays.size[:, items].sum(1)
            self._largest[node] = (arrays.volume[items] / self._weight[items]).max(initial=0)

    def _count_eviction(self, item: int, count: int) -> None:
        if not self.pending[item]:
            self._spent[self.groups[self.group.item(item)].budget] += count
