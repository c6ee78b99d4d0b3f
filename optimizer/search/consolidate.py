"""Fleet first: choose the nodes, then make the pods fit on them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.search.node_choice import NodeChoice
from kubeplace.optimizer.search.overflow_repair import OverflowRepair, settle
from kubeplace.optimizer.search.packing import insert, insert_or_open, reopen
from kubeplace.optimizer.search.pod_arrays import PodArrays

_INSERT_SECONDS = 6e-5


@dataclass
class StepSizes:
    """What earlier rounds found out about how much to try at once."""

    bites: dict[int, float] = field(default_factory=dict)  # share of a pool's slack to remove
    intake: float = 0.5  # share of the waiting pods to add
    patience: int = 300
    stubborn: set[int] = field(default_factory=set)  # nodes that could not be emptied


class Consolidator:
    def __init__(self, arrays: PodArrays, step_sizes: StepSizes, rng: Generator) -> None:
        self.arrays, self.step_sizes, self.rng = arrays, step_sizes, rng
        self.nobody = np.zeros(arrays.nodes, dtype=bool)

    def _placed(self) -> Mask:
        placed: Mask = self.arrays.node[: self.arrays.items] != NOWHERE
        return placed

    def rebuild(self, padding: float, clock: Clock) -> bool:
        """Choose the whole fleet afresh, with this share of spare room, for all pods that fit."""
        arrays = self.arrays
        wanted = self._admitted(1, keep_placed=False)
        fleet = NodeChoice(arrays, wanted)
        need, costs = fleet.rows.need * (1 + padding), fleet.costs(self.rng)
        nodes = fleet.choose(need, costs, self._stubborn(), ~self.nobody, clock)
        return self._pack(nodes, wanted, clock)[1] and arrays.commit()

    def place_more(self, clock: Clock) -> bool:
        """Make room for some of the pods that wait, or were evicted."""
        arrays, step_sizes = self.arrays, self.step_sizes
        wanted = self._admitted(step_sizes.intake, keep_placed=self.rng.random() < 0.7)
        if not (wanted & ~self._placed()).any():
            return False
        fleet = NodeChoice(arrays, wanted)
        keep = arrays.in_use()[: arrays.nodes]
        nodes = fleet.choose(
            fleet.rows.need * 1.02, fleet.costs(self.rng), keep, ~self.nobody, clock
        )
        relieved, settled = self._pack(nodes, wanted, clock)
        step_sizes.intake = min(1, step_sizes.intake * 1.5) if relieved else step_sizes.intake / 2
        return settled and arrays.commit()

    def tighten(self, clock: Clock) -> bool:
        """Give up some of the spare room of one pool, for a cheaper choice of its nodes."""
        arrays, step_sizes = self.arrays, self.step_sizes
        wanted, in_use = self._placed(), arrays.in_use()[: arrays.nodes]
        if not wanted.any():
            return False
        fleet = NodeChoice(arrays, wanted)
        items = np.flatnonzero(wanted)
        volumes = np.bincount(arrays.mask[items], arrays.volume[items], len(arrays.allowed))
        odds = (volumes * np.maximum(1, arrays.allowed.sum(1))) ** 0.4
        focus = int(self.rng.choice(len(odds), p=odds / odds.sum()))
        among = arrays.allowed[focus, : arrays.nodes] | ~arrays.allowed[1:, : arrays.nodes].any(0)
        costs, keep = fleet.costs(self.rng), (in_use & ~among) | self._stubborn()
        bite = step_sizes.bites.get(focus, 0.4)
        while True:
            nodes = fleet.choose(
                self._tighter(fleet, in_use, among, bite), costs, keep, among, clock
            )
            saving = costs[in_use].sum() - costs[nodes[:-1]].sum()
            if saving > 0.01 * arrays.prices[in_use].mean():
                break
            if bite >= 1 or not clock.left:
                return False
            bite = min(1, bite * 2)
        relieved, settled = self._pack(nodes, wanted, clock)
        step_sizes.bites[focus] = min(0.5, bite * 1.3) if relieved else bite / 2.5
        better = settled and arrays.commit()
        if not relieved and not better:
            step_sizes.patience = min(50_000, int(step_sizes.patience * 1.4))
        return better

    def _tighter(self, fleet: NodeChoice, in_use: Mask, among: Mask, bite: float) -> Floats:
        spare = np.maximum(0, fleet.rows.supply[:, in_use].sum(1) / fleet.rows.need - 1)
        # The rows of the pool itself are those that span it; rows inside it follow their lead.
        overlap = (fleet.rows.pools & among).sum(1) / (fleet.rows.pools | among).sum(1)
        own = fleet.rows.pool == overlap.argmax()
        least = spare[own].min(initial=1)
        binding = own & (spare <= 2 * least + 0.03)
        typical = spare[binding].mean() if binding.any() else least
        padding = np.where(binding, spare * (1 - bite), np.minimum(spare, typical * (1 - bite)))
        tighter: Floats = fleet.rows.need * (1 + padding)
        return tighter

    def _stubborn(self) -> Mask:
        """Now and then give one another chance, since what stood in the way may have moved."""
        step_sizes, keep = self.step_sizes, self.nobody.copy()
        if step_sizes.stubborn and self.rng.random() < 0.3:
            step_sizes.stubborn.remove(int(self.rng.choice(sorted(step_sizes.stubborn))))
        keep[list(step_sizes.stubborn)] = True
        return keep & self.arrays.in_use()[:-1]

    def _admitted(self, share: float, keep_placed: bool) -> Mask:
        """Choose the pods to place: by priority, then the smallest, while all nodes hold them."""
        arrays, placed = self.arrays, self._placed()
        if placed.all():
            return placed
        fleet = NodeChoice(arrays, np.ones(arrays.items, dtype=bool))
        usable = np.ones(arrays.nodes, dtype=bool)
        usable[list(arrays.cluster.drain)] = False
        total = fleet.rows.supply[:, usable].sum(1)
        pressure = np.zeros(len(arrays.cluster.resources))
        np.maximum.at(
            pressure, fleet.rows.resource, np.minimum(2, fleet.rows.need / np.maximum(1, total))
        )
        weight = np.einsum(
            "r,ri->i",
            pressure[arrays.resources] ** 8 / arrays.typical,
            arrays.size[:, : arrays.items],
        )
        pending = arrays.pending[: arrays.items]
        wanted = placed & ~pending if not keep_placed else placed.copy()
        optional = np.flatnonzero(~wanted)
        order = np.lexsort(
            (~placed[optional], weight[optional], -arrays.priority[optional], ~pending[optional])
        )
        claims = {arrays.group.item(item): item for item in optional.tolist()}
        sizes = {g: fleet.rows.claim(g) for g, i in claims.items() if self._has_a_node(fleet, i)}
        left = (
            total
            - fleet.rows.need
            + sum(fleet.rows.claim(arrays.group.item(item)) for item in optional.tolist())
        )
        added = []
        for item in optional[order].tolist():
            claim = sizes.get(arrays.group.item(item))
            if claim is not None and ((claim <= left) | (claim == 0)).all():
                left -= claim
                wanted[item] = True
                if not placed[item]:
                    added.append(item)
        if share < 1:  # a random part, lest one hopeless pod be all that is ever tried
            wanted[self.rng.permutation(added)[max(1, int(share * len(added))) :].astype(int)] = (
                False
            )
        return wanted

    def _has_a_node(self, fleet: NodeChoice, item: int) -> bool:
        arrays = self.arrays
        fits = (arrays.size[:, item, None] <= fleet.capacity).all(0)
        return bool((fits & arrays.allowed[arrays.mask[item], : arrays.nodes]).any())

    def _pack(self, fleet: Mask, wanted: Mask, clock: Clock) -> tuple[bool, bool]:
        """Returns whether the chosen nodes were enough, and whether the board ends valid."""
        arrays = self.arrays
        hosts = arrays.node[: arrays.items]
        for item in np.flatnonzero(~wanted & (hosts != NOWHERE)).tolist():
            arrays.shift([(item, NOWHERE)])
        for node in np.flatnonzero(fleet & ~arrays.in_use()).tolist():
            reopen(arrays, node, fleet)
        capacity = arrays.capacity()
        large_enough: dict[bytes, Mask] = {}
        enough = True
        items, started = arrays.largest_first(np.flatnonzero(wanted & ~fleet[hosts])), clock.elapsed
        for done, item in enumerate(items):
            host, size = arrays.node.item(item), arrays.size[:, item]
            if fleet[host]:
                continue
            # Half of the pods moved would empty no node, so give up while there is time for more.
            needed = (clock.elapsed - started) * (len(items) - done) / max(done, len(items) / 8)
            if needed >= clock.left and host != NOWHERE:
                arrays.undo()
                return False, False
            if not clock.left:
                break
            clock.spend(_INSERT_SECONDS)
            if (key := size.tobytes()) not in large_enough:
                large_enough = {key: np.all(size[:, None] <= capacity, axis=0)}
            if not insert(arrays, item, fleet & large_enough[key], overfill=True):
                enough = False
                if host == NOWHERE:
                    insert_or_open(arrays, item, fleet)
                else:
                    self.step_sizes.stubborn.add(host)
                    reopen(arrays, host, fleet)
        fleet |= arrays.in_use()
        patience = self.step_sizes.patience + arrays.nodes // 2
        relieved = OverflowRepair(arrays, fleet, self.rng).run(clock.part(0.95), patience)
        if not (settled := relieved or settle(arrays, fleet) or self._shed(fleet, clock)):
            arrays.undo()
        return relieved and enough, settled

    def _shed(self, fleet: Mask, clock: Clock) -> bool:
        """Leave out more and more of the pods that just came in, until the rest fit."""
        arrays = self.arrays
        items = [
            i for i in range(arrays.items) if arrays.node[i] != NOWHERE and arrays.was_unassigned(i)
        ]
        items.sort(key=lambda item: (arrays.priority[item], -arrays.volume[item]))
        count = len(arrays.overfull)
        while items and clock.left:
            for item in items[:count]:
                arrays.shift([(item, NOWHERE)])
            items, count = items[count:], 2 * count
            if OverflowRepair(arrays, fleet, self.rng).run(clock.part(0.5), 200) or settle(
                arrays, fleet
            ):
                return True
        return False
