"""Removes the overflow from a board by moves and swaps, and settles what is left of it."""

import numpy as np
from numpy.random import Generator

from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Ints
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.search.packing import insert_or_open
from kubeplace.optimizer.search.pod_arrays import PodArrays
from kubeplace.optimizer.search.swaps import swap_costs

_MOST_MOVERS = 12
_PARTNERS = 320
_BLANKS = 48
_MOST_TRIES = 10
_PRICE = 0.1
_GROWTH = 2
_DECAY = 0.98
_STEP_SECONDS = 3e-4


class OverflowRepair:
    """A breakout search: where no swap helps, overflow gets dearer until one does."""

    def __init__(self, arrays: PodArrays, fleet: Mask, rng: Generator) -> None:
        self.arrays, self.rng = arrays, rng
        self.fleet = fleet.copy()
        self.fleet[NOWHERE] = True
        self.targets = np.flatnonzero(fleet & ~arrays.closed)
        price = arrays.prices[fleet[:-1]].mean() if arrays.prices[fleet[:-1]].any() else 1
        self.unit = _PRICE * price / arrays.typical
        self.weights = np.ones(arrays.free.shape)
        arrays.move_check.discouraged[:] = False
        self.everyone = np.concatenate([np.arange(arrays.items), arrays.items + self.targets])

    def run(self, clock: Clock, patience: int) -> bool:
        """Stop when nothing overflows, or after `patience` steps without a new low."""
        arrays, least, idle, steps = self.arrays, np.inf, 0, 0
        while arrays.overfull and idle < patience and clock.left:
            nodes = list(arrays.overfull)
            for index in self.rng.permutation(len(nodes))[:256].tolist():
                if nodes[index] in arrays.overfull:
                    self._step(nodes[index])
                    steps, idle = steps + 1, idle + 1
                    clock.spend(_STEP_SECONDS)
                    if steps % max(50, len(self.targets) // 4) == 0:
                        self.weights **= _DECAY
                    if steps % (500 + 2 * len(self.targets)) == 0:
                        arrays.move_check.discouraged[:] = False
            total = -(np.minimum(0, arrays.free[:, list(arrays.overfull)]).sum(1) * self.unit).sum()
            if total < least * 0.995:
                least, idle = total, 0
        return not arrays.overfull

    def _partners(self, resource: int) -> Ints:
        """Draw items, mostly from nodes that have some of the resource to spare."""
        arrays = self.arrays
        if len(self.everyone) <= 2 * _PARTNERS:
            return self.everyone
        free = arrays.free[resource]
        drawn = self.rng.integers(arrays.items, size=4 * _PARTNERS)
        hosts = arrays.node[drawn]
        spare = np.where(hosts == NOWHERE, 0, free[hosts])
        roomy = drawn[np.argpartition(-spare, _PARTNERS * 2 // 3)[: _PARTNERS * 2 // 3]]
        nodes = self.targets
        if len(nodes) > _BLANKS:
            nodes = nodes[self.rng.integers(len(nodes), size=8 * _BLANKS)]
            nodes = nodes[np.argpartition(-free[nodes], _BLANKS)[:_BLANKS]]
        return np.concatenate([roomy, drawn[: _PARTNERS // 3], arrays.items + nodes])

    def _step(self, node: int) -> None:
        arrays = self.arrays
        free, weights = arrays.free[:, node], self.weights[:, node] * self.unit
        by_group = {arrays.group.item(item): item for item in arrays.on[node]}
        movers = np.array(list(by_group.values()), dtype=np.int64)
        if len(movers) > _MOST_MOVERS:
            movers = self.rng.permutation(movers)[:_MOST_MOVERS]
        partners = self._partners(int((free * weights).argmin()))
        hosts = arrays.node[partners]
        their_free = arrays.free[:, hosts]
        their_weights = self.weights[:, hosts] * self.unit[:, None]
        # [resource, mover, partner]: what the swap takes off this node and puts on the other.
        flow = arrays.size[:, movers, None] - arrays.size[:, None, partners]
        here = np.minimum(flow + free[:, None, None], 0)
        flow -= their_free[:, None, :]
        there = np.maximum(flow, 0, out=flow)
        delta = np.einsum("rj,rij->ij", their_weights, there) - np.einsum(
            "r,rij->ij", weights, here
        )
        delta += np.einsum("rj,rj->j", their_weights, np.minimum(their_free, 0))
        delta += (weights * np.minimum(free, 0)).sum()
        delta += swap_costs(arrays, movers, node, partners, self.fleet)
        for _ in range(_MOST_TRIES if len(movers) else 0):
            row, column = divmod(int(delta.argmin()), len(partners))
            gain = -delta.item(row, column)
            if gain <= 1e-12:
                break
            mover, partner, host = movers.item(row), partners.item(column), hosts.item(column)
            moves = [(mover, host)] if partner >= arrays.items else [(mover, host), (partner, node)]
            if arrays.shift(moves, gain):
                return
            delta[row, hosts == host] = np.inf
            delta[:, column] += gain / 2
        self.weights[:, node] = np.minimum(
            1e9, self.weights[:, node] * np.where(free < 0, _GROWTH, 1)
        )


def settle(arrays: PodArrays, fleet: Mask) -> bool:
    """Take items off the overfull nodes: to free room, to further nodes, or out of the plan."""
    for node in list(arrays.overfull):
        while node in arrays.overfull:
            items = np.array(list(arrays.on[node]), dtype=np.int64)
            lack = np.maximum(0, -arrays.free[:, node, None])
            left = (np.maximum(0, lack - arrays.size[:, items]) / arrays.typical[:, None]).sum(0)
            useful = left < (lack[:, 0] / arrays.typical).sum()
            items, left = items[useful], left[useful]
            stayed = arrays.home[items] == node
            order = items[np.lexsort((arrays.volume[items], left, stayed))].tolist()
            if any(insert_or_open(arrays, item, fleet) for item in order[:6]):
                continue
            order = items[np.lexsort((arrays.volume[items], left, arrays.priority[items]))].tolist()
            droppable = (
                item for item in order if arrays.pending[item] or arrays.was_unassigned(item)
            )
            if not any(arrays.shift([(item, NOWHERE)]) for item in droppable):
                return False
    return True
