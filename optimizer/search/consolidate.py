"""Fleet first: choose the nodes, then make the pods fit on them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.search.node_choice import Fleet
from kubeplace.optimizer.search.overflow_repair import Relief, settle
from kubeplace.optimizer.search.packing import insert, insert_or_open, reopen
from kubeplace.optimizer.search.pod_arrays import Board
from kubeplace.optimizer.waves.steps import NOWHERE

_INSERT_SECONDS = 6e-5


@dataclass
class Lessons:
    """What earlier rounds found out about how much to try at once."""

    bites: dict[int, float] = field(default_factory=dict)  # share of a pool's slack to remove
    intake: float = 0.5  # share of the waiting pods to add
    patience: int = 300
    stubborn: set[int] = field(default_factory=set)  # nodes that could not be emptied


class Repacker:
    def __init__(self, board: Board, lessons: Lessons, rng: Generator) -> None:
        self.board, self.lessons, self.rng = board, lessons, rng
        self.nobody = np.zeros(board.nodes, dtype=bool)

    def _placed(self) -> Mask:
        placed: Mask = self.board.node[: self.board.items] != NOWHERE
        return placed

    def rebuild(self, padding: float, clock: Clock) -> bool:
        """Choose the whole fleet afresh, with this share of spare room, for all pods that fit."""
        board = self.board
        wanted = self._admitted(1, keep_placed=False)
        fleet = Fleet(board, wanted)
        need, costs = fleet.need * (1 + padding), fleet.costs(self.rng)
        nodes = fleet.choose(need, costs, self._stubborn(), ~self.nobody, clock)
        return self._pack(nodes, wanted, clock)[1] and board.commit()

    def place_more(self, clock: Clock) -> bool:
        """Make room for some of the pods that wait, or were evicted."""
        board, lessons = self.board, self.lessons
        wanted = self._admitted(lessons.intake, keep_placed=self.rng.random() < 0.7)
        if not (wanted & ~self._placed()).any():
            return False
        fleet = Fleet(board, wanted)
        keep = board.in_use()[: board.nodes]
        nodes = fleet.choose(fleet.need * 1.02, fleet.costs(self.rng), keep, ~self.nobody, clock)
        relieved, settled = self._pack(nodes, wanted, clock)
        lessons.intake = min(1, lessons.intake * 1.5) if relieved else lessons.intake / 2
        return settled and board.commit()

    def tighten(self, clock: Clock) -> bool:
        """Give up some of the spare room of one pool, for a cheaper choice of its nodes."""
        board, lessons = self.board, self.lessons
        wanted, in_use = self._placed(), board.in_use()[: board.nodes]
        if not wanted.any():
            return False
        fleet = Fleet(board, wanted)
        items = np.flatnonzero(wanted)
        volumes = np.bincount(board.mask[items], board.volume[items], len(board.allowed))
        odds = (volumes * np.maximum(1, board.allowed.sum(1))) ** 0.4
        focus = int(self.rng.choice(len(odds), p=odds / odds.sum()))
        among = board.allowed[focus, : board.nodes] | ~board.allowed[1:, : board.nodes].any(0)
        costs, keep = fleet.costs(self.rng), (in_use & ~among) | self._stubborn()
        bite = lessons.bites.get(focus, 0.4)
        while True:
            nodes = fleet.choose(
                self._tighter(fleet, in_use, among, bite), costs, keep, among, clock
            )
            saving = costs[in_use].sum() - costs[nodes[:-1]].sum()
            if saving > 0.01 * board.prices[in_use].mean():
                break
            if bite >= 1 or not clock.left:
                return False
            bite = min(1, bite * 2)
        relieved, settled = self._pack(nodes, wanted, clock)
        lessons.bites[focus] = min(0.5, bite * 1.3) if relieved else bite / 2.5
        better = settled and board.commit()
        if not relieved and not better:
            lessons.patience = min(50_000, int(lessons.patience * 1.4))
        return better

    def _tighter(self, fleet: Fleet, in_use: Mask, among: Mask, bite: float) -> Floats:
        spare = np.maximum(0, fleet.supply[:, in_use].sum(1) / fleet.need - 1)
        # The rows of the pool itself are those that span it; rows inside it follow their lead.
        overlap = (fleet.pools.nodes & among).sum(1) / (fleet.pools.nodes | among).sum(1)
        own = fleet.pool == overlap.argmax()
        least = spare[own].min(initial=1)
        binding = own & (spare <= 2 * least + 0.03)
        typical = spare[binding].mean() if binding.any() else least
        padding = np.where(binding, spare * (1 - bite), np.minimum(spare, typical * (1 - bite)))
        tighter: Floats = fleet.need * (1 + padding)
        return tighter

    def _stubborn(self) -> Mask:
        """Now and then give one another chance, since what stood in the way may have moved."""
        lessons, keep = self.lessons, self.nobody.copy()
        if lessons.stubborn and self.rng.random() < 0.3:
            lessons.stubborn.remove(int(self.rng.choice(sorted(lessons.stubborn))))
        keep[list(lessons.stubborn)] = True
        return keep & self.board.in_use()[:-1]

    def _admitted(self, share: float, keep_placed: bool) -> Mask:
        """Choose the pods to place: by priority, then the smallest, while all nodes hold them."""
        board, placed = self.board, self._placed()
        if placed.all():
            return placed
        fleet = Fleet(board, np.ones(board.items, dtype=bool))
        usable = np.ones(board.nodes, dtype=bool)
        usable[list(board.cluster.drain)] = False
        total = fleet.supply[:, usable].sum(1)
        pressure = np.zeros(len(board.resources))
        np.maximum.at(pressure, fleet.resource, np.minimum(2, fleet.need / np.maximum(1, total)))
        weight = np.einsum("r,ri->i", pressure**8 / board.typical, board.size[:, : board.items])
        pending = board.pending[: board.items]
        wanted = placed & ~pending if not keep_placed else placed.copy()
        optional = np.flatnonzero(~wanted)
        order = np.lexsort(
            (~placed[optional], weight[optional], -board.priority[optional], ~pending[optional])
        )
        claims = {board.group.item(item): item for item in optional.tolist()}
        sizes = {g: fleet.claim(i) for g, i in claims.items() if self._has_a_node(fleet, i)}
        left = total - fleet.need + sum(fleet.claim(item) for item in optional.tolist())
        added = []
        for item in optional[order].tolist():
            claim = sizes.get(board.group.item(item))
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

    def _has_a_node(self, fleet: Fleet, item: int) -> bool:
        board = self.board
        fits = (board.size[:, item, None] <= fleet.capacity).all(0)
        return bool((fits & board.allowed[board.mask[item], : board.nodes]).any())

    def _pack(self, fleet: Mask, wanted: Mask, clock: Clock) -> tuple[bool, bool]:
        """Returns whether the chosen nodes were enough, and whether the board ends valid."""
        board = self.board
        hosts = board.node[: board.items]
        for item in np.flatnonzero(~wanted & (hosts != NOWHERE)).tolist():
            board.shift([(item, NOWHERE)])
        for node in np.flatnonzero(fleet & ~board.in_use()).tolist():
            reopen(board, node, fleet)
        capacity = board.capacity()
        large_enough: dict[bytes, Mask] = {}
        enough = True
        items, started = board.largest_first(np.flatnonzero(wanted & ~fleet[hosts])), clock.elapsed
        for done, item in enumerate(items):
            host, size = board.node.item(item), board.size[:, item]
            if fleet[host]:
                continue
            # Half of the pods moved would empty no node, so give up while there is time for more.
            needed = (clock.elapsed - started) * (len(items) - done) / max(done, len(items) / 8)
            if needed >= clock.left and host != NOWHERE:
                board.undo()
                return False, False
            if not clock.left:
                break
            clock.spend(_INSERT_SECONDS)
            if (key := size.tobytes()) not in large_enough:
                large_enough = {key: (size[:, None] <= capacity).all(0)}
            if not insert(board, item, fleet & large_enough[key], overfill=True):
                enough = False
                if host == NOWHERE:
                    insert_or_open(board, item, fleet)
                else:
                    self.lessons.stubborn.add(host)
                    reopen(board, host, fleet)
        fleet |= board.in_use()
        patience = self.lessons.patience + board.nodes // 2
        relieved = Relief(board, fleet, self.rng).run(clock.part(0.95), patience)
        if not (settled := relieved or settle(board, fleet) or self._shed(fleet, clock)):
            board.undo()
        return relieved and enough, settled

    def _shed(self, fleet: Mask, clock: Clock) -> bool:
        """Leave out more and more of the pods that just came in, until the rest fit."""
        board = self.board
        items = [i for i in range(board.items) if board.node[i] != NOWHERE and board.was_absent(i)]
        items.sort(key=lambda item: (board.priority[item], -board.volume[item]))
        count = len(board.overfull)
        while items and clock.left:
            for item in items[:count]:
                board.shift([(item, NOWHERE)])
            items, count = items[count:], 2 * count
            if Relief(board, fleet, self.rng).run(clock.part(0.5), 200) or settle(board, fleet):
                return True
        return False
