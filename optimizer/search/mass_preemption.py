"""A fast first answer where many pods wait, or gangs do: all are served, the highest first."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from kubeplace.models.cluster import CPU, MEMORY
from kubeplace.models.placement import Placement
from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.search.pod_arrays import PodArrays
from kubeplace.optimizer.search.room_making import RoomMaker

MANY_PREEMPTORS = 20  # CP-SAT serves fewer one by one, within a turn or two
_NO_VICTIM = -math.inf  # the ceiling below every priority
_RETRIES = 3  # on other nodes, after the evaluator has refused a pod's place
_FAILURES = 3  # before a dear way is given up; a single one may be down to a pod's rules
_AMPLE = 0.7  # a priority that asks for less than this share of the room can be placed whole
_COMMIT_SECONDS = 4e-4  # for a counted clock


def is_overcommitted(rules: Rules, placement: Placement) -> bool:
    """Whether the pods that wait ask for more cpu or memory than is free in all."""
    cluster = rules.cluster
    asked = sum(
        cluster.requests[group] * count
        for group, count in placement.unplaced().items()
        if cluster.groups[group].movable and rules.mask(group).any()
    )
    return bool((asked > np.maximum(0, rules.free_room(placement)).sum(0))[[CPU, MEMORY]].any())


def gangs_wait(rules: Rules, placement: Placement) -> bool:
    groups = rules.cluster.groups
    return any(
        groups[g].pending and groups[g].movable for g in rules.gangs.keys() & placement.unassigned
    )


class MassPreemption:
    """No victim is above the ceiling, which rises only when moves and lower victims do not do.

    A priority is done before the next begins, so nothing is ever set aside for a lower one.
    """

    def __init__(self, arrays: PodArrays, rng: Generator, clock: Clock) -> None:
        """The arrays have to list the pinned pods too, since those may be victims."""
        self.arrays, self.clock, self.rules = arrays, clock, arrays.rules
        self.maker = maker = RoomMaker(arrays, rng, clock)
        self.groups = arrays.cluster.groups
        evicted = [item for item in arrays.on[NOWHERE] if not maker.pending[item]]
        self.ceiling = max(maker.priority[evicted].tolist(), default=_NO_VICTIM)
        self._evictable = np.array([g.evictable for g in self.groups], dtype=bool)[maker.group]
        self._ceilings: list[float] = np.unique(maker.rank[self._evictable]).tolist()
        self._allowed: tuple[float, int, bool] | None = None
        self._failed: set[tuple[int, float]] = set()  # (group, ceiling): its replicas would too
        self._too_large: dict[object, list[Floats]] = defaultdict(list)  # sizes that have failed
        self._misses: Counter[object] = Counter()  # repackings in a row that have failed
        self._members = defaultdict(list)
        self._in_gang = np.isin(maker.group, list(self.rules.gangs))
        for item in np.flatnonzero(self._in_gang).tolist():
            self._members[self.rules.gangs[maker.group.item(item)]].append(item)

    def run(self) -> None:
        maker = self.maker
        for level in np.unique(maker.priority[maker.pending])[::-1].tolist():
            self._give_back(level)
            self._serve(self._in_order(level))
        self._give_back(_NO_VICTIM)

    def _give_back(self, least: float) -> None:
        """Room that is left over goes to victims before it goes to pods that are no higher."""
        maker = self.maker
        victims = [
            item
            for item in (self.arrays.on[NOWHERE] if self.clock.left else ())
            if not maker.pending[item] and maker.priority[item] >= least
        ]
        self._serve(sorted(victims, key=lambda i: (-maker.priority[i], self.arrays.volume[i])))

    def _in_order(self, level: int) -> list[int]:
        """Large pods first pack best, but where not all will fit, small ones first are more."""
        arrays, maker = self.arrays, self.maker
        if not self.clock.left:
            return []
        placed = arrays.node[: arrays.items] != NOWHERE
        items = np.flatnonzero(maker.pending & ~placed & (maker.priority == level))
        lower = placed & (maker.priority < level) & (self._evictable | maker.pending)
        room = arrays.size[:, : arrays.items][:, lower].sum(1)
        ordered = arrays.largest_first(items)
        ample = (arrays.size[:, items].sum(1) <= _AMPLE * room).all()
        return ordered if ample else ordered[::-1]

    def _serve(self, items: list[int]) -> None:
        hopeless: set[int] = set()
        self._failed.clear()
        self._too_large.clear()
        nominees = {g for groups in self.arrays.cluster.nominated.values() for g in groups}
        for item in items:
            group = self.maker.group.item(item)
            if not self.clock.left:
                return
            if group in hopeless or self.arrays.node[item] != NOWHERE:
                continue
            # The arrays count a nominee's room as taken, so it would get victims for nothing.
            if group in nominees or not self._place(*self._unit(item)):
                gang = self.rules.gangs.get(group)
                hopeless.update(gang.groups if gang and self._unit(item)[1] > 1 else (group,))

    def _unit(self, item: int) -> tuple[list[int], int]:
        """Return the items that have to be placed together with this one, and how many of them."""
        arrays, group = self.arrays, self.maker.group.item(item)
        if (short := self.rules.gang_shortfall(arrays.placement, group)) > 1:
            members = self._members[self.rules.gangs[group]]
            ordered = arrays.largest_first([one for one in members if arrays.node[one] == NOWHERE])
            return ordered if short == len(ordered) else ordered[::-1], short
        return [item], 1

    def _place(self, items: list[int], needed: int) -> bool:
        maker = self.maker
        weakest = min(items, key=maker.priority.item)
        group = maker.group.item(weakest)
        preempts = all(self.groups[maker.group.item(item)].preempts for item in items)
        among = maker.open_nodes.copy()
        for ceiling in self._ceilings_for(weakest, preempts) if needed <= len(items) else ():
            for _ in range(0 if (group, ceiling) in self._failed else _RETRIES):
                if not self.clock.left or not self._seat(items, needed, weakest, ceiling, among):
                    maker.roll_back()
                    self._failed.add((group, ceiling))
                    break
                among[self.arrays.node[items]] = False
                self._evict_broken_gangs()
                gone = [item for item, _ in maker.journal if self.arrays.node[item] == NOWHERE]
                victims = [item for item in gone if not maker.pending[item]]
                self.clock.spend(_COMMIT_SECONDS)
                if not all(self.rules.may_evict(maker.group.item(v), group) for v in victims):
                    maker.roll_back()
                elif maker.commit():
                    self.ceiling = max([self.ceiling, *maker.priority[victims].tolist()])
                    return True
        return False

    def _ceilings_for(self, item: int, preempts: bool) -> Iterator[float]:
        """Yield the highest priority that a victim may have, for one try after another."""
        yield _NO_VICTIM
        if self.maker.pending[item] and preempts and self.rules.preemption:
            lower = [c for c in self._ceilings if c < self.maker.priority[item]]
            yield from [c for c in lower if c <= self.ceiling][-1:]
            yield from (c for c in lower if c > self.ceiling)

    def _seat(self, items: list[int], needed: int, pod: int, ceiling: float, among: Mask) -> bool:
        maker, failed, left = self.maker, set(), len(items)
        self._allow(pod, ceiling)
        for item in items:
            left -= 1
            if (group := maker.group.item(item)) not in failed and self._seat_one(
                item, ceiling, among
            ):
                needed -= 1
            else:
                failed.add(group)
            if not needed or needed > left or not self.clock.left:
                break
        return not needed

    def _seat_one(self, item: int, ceiling: float, among: Mask) -> bool:
        """Try the cheap ways first, and the dear ones only while they have been working."""
        arrays, maker = self.arrays, self.maker
        if maker.fit(item, among) or maker.evict_for(item, among):
            return True
        size, too_large = arrays.size[:, item], self._too_large[ceiling, arrays.mask.item(item)]
        if sum((size >= failed).all() for failed in too_large) < _FAILURES:
            if maker.shift_for(item, among):
                return True
            too_large.append(size)
        tries = (ceiling, arrays.mask.item(item), bool(maker.pending[item]))
        if self._misses[tries] >= _FAILURES or not self._is_worth_repacking(item, ceiling):
            return False
        done = maker.repack_for(item, among)
        self._misses[tries] = 0 if done else self._misses[tries] + 1
        return done

    def _is_worth_repacking(self, item: int, ceiling: float) -> bool:
        """Not if the next victims have to go in any case, since then their room serves."""
        arrays, maker = self.arrays, self.maker
        if maker.pending[item] and maker.priority[item] <= self.ceiling:
            return False  # the room that it frees is owed to the victims
        higher = next((c for c in self._ceilings if c > ceiling), math.inf)
        if not maker.pending[item] or higher >= maker.priority[item] or not self.rules.preemption:
            return True
        if higher <= self.ceiling:
            return False
        placed, sizes = arrays.node[: arrays.items] != NOWHERE, arrays.size[:, : arrays.items]
        asked = sizes @ (maker.pending & maker.movable & ~placed & (maker.priority > higher))
        lower = (self._evictable & (maker.rank <= ceiling)) | (
            maker.pending & (maker.rank <= higher)
        )
        return bool((asked <= arrays.free[:, :-1].sum(1) + sizes @ (placed & lower)).all())

    def _allow(self, pod: int, ceiling: float) -> None:
        """Besides the victims, pods that this plan binds give way to a higher one."""
        maker, level = self.maker, self.maker.priority.item(pod)
        if self._allowed != (allowed := (ceiling, level, bool(maker.pending[pod]))):
            self._allowed = allowed
            bound = maker.pending & ~self._in_gang & (maker.priority < level) & allowed[2]
            maker.allow(bound | (self._evictable & (maker.rank <= ceiling)), level)

    def _evict_broken_gangs(self) -> None:
        arrays, maker = self.arrays, self.maker
        gone = [item for item, _ in maker.journal if arrays.node[item] == NOWHERE]
        for gang in dict.fromkeys(self.rules.gangs.get(maker.group.item(item)) for item in gone):
            if gang:
                running = [item for item in self._members[gang] if arrays.node[item] != NOWHERE]
                began = arrays.cluster.size(g for g in gang.groups if not self.groups[g].pending)
                for item in running if len(running) < gang.minimum <= began else ():
                    maker.lift(item)
