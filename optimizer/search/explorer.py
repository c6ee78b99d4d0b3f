"""Improves one placement for a while, giving most time to the methods that have been paying."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from kubeplace.models.placement import Cell, Change, Placement
from kubeplace.optimizer.clock import Clock
from kubeplace.optimizer.preemption.cpsat import best_victims
from kubeplace.optimizer.rules import UNIT
from kubeplace.optimizer.score import Judge, Score
from kubeplace.optimizer.search import greedy, neighbourhoods
from kubeplace.optimizer.search.board import Board
from kubeplace.optimizer.search.combiner import Combiner
from kubeplace.optimizer.search.guard import Guard
from kubeplace.optimizer.search.neighbourhoods import Neighbourhood, Surroundings
from kubeplace.optimizer.search.repacking import Lessons, Repacker
from kubeplace.optimizer.search.subproblem import Subproblem, open_cells

_TURN_SECONDS = 0.25
_MODEL_SECONDS = 0.15
_PREEMPTION_NODES = 24
_HIGHER_TIER_GAIN = 1e3  # what a gain in tiers 1 to 4 is worth, in money, when time is shared out


@dataclass
class Record:
    """How a method has been doing lately."""

    seconds: float = 0
    gain: float = 0
    due: float = 0  # the method with the earliest goes next


@dataclass
class Memory:
    """What a worker hands on to the next round."""

    lessons: Lessons = field(default_factory=Lessons)
    records: dict[str, Record] = field(default_factory=dict)
    size: float = 1  # of neighbourhoods; it shrinks while their models go unproven


class Explorer:
    def __init__(
        self, judge: Judge, guard: Guard, placement: Placement, memory: Memory, rng: Generator
    ) -> None:
        self.judge, self.guard, self.rules = judge, guard, judge.rules
        self.placement, self.memory, self.rng = placement, memory, rng
        self.changes: list[Change] = []
        self._board: Board | None = None

    @property
    def board(self) -> Board:
        if self._board is None:
            self._board = Board(self.judge, self.guard, self.placement)
            self._board.accepted = self.changes
        return self._board

    @property
    def repacker(self) -> Repacker:
        return Repacker(self.board, self.memory.lessons, self.rng)

    def score(self) -> Score:
        score = self.judge.score(self.placement)
        assert score is not None, "every change was judged"
        return score

    def _attempt(self, change: Change | None) -> bool:
        if not change or not self.judge.attempt(self.placement, change):
            return False
        self.changes.append(change)
        self._board = None
        return True

    def open(self, padding: float | None, clock: Clock) -> None:
        """Get a first good placement: by fleet, or with no `padding` node by node."""
        if self.board.items:
            greedy.mend(self.board, clock.part(0.2))
            if padding is not None:
                self.repacker.rebuild(padding, clock.part(0.85))
            greedy.fill(self.board, clock.part(0.7))
            if padding is None or not self.changes:
                greedy.vacate(self.board, clock.part(0.8))

    def improve(self, clock: Clock) -> None:
        records, score = self.memory.records, self.score()
        while clock.left:
            methods = self._methods(score)
            now = min((records[name].due for name in methods if name in records), default=0)
            name = min(methods, key=lambda name: records.setdefault(name, Record(due=now)).due)
            share, method = methods[name]
            turn, known = clock.part(), len(self.changes)
            method(turn)
            turn.spend(0.002 + 2e-6 * len(self.rules.cluster.groups))
            before, score = score, self.score() if len(self.changes) > known else score
            gain = (
                (before.cost - score.cost) / UNIT if before[:4] == score[:4] else _HIGHER_TIER_GAIN
            )
            record = records[name]
            record.gain = 0.6 * record.gain + gain
            record.seconds = 0.6 * record.seconds + turn.elapsed
            rates = [records[other].gain / max(1e-3, records[other].seconds) for other in methods]
            merit = record.gain / max(1e-3, record.seconds) / max(*rates, 1e-9)
            record.due = max(record.due, now) + max(turn.elapsed, 0.02) / (share * (0.15 + merit))

    def _methods(self, score: Score) -> dict[str, tuple[float, Callable[[Clock], object]]]:
        """Name each method that could help now, with its share of time. Ties go to the first."""
        rules, methods = self.rules, {}
        loose = any(group.loose and group.holds_node for group in rules.cluster.groups)
        troubled = score.draining or score.excess
        if any(score.unplaced) or score.victims[1]:
            if loose:
                methods["place"] = (4, self._place_more)
            if rules.preemption and any(score.unplaced) and self._preemptors():
                methods["preempt"] = (2, self._preempt)
            methods["absent"] = (1, self._models(neighbourhoods.around_absent))
        if troubled:
            if loose:
                methods["mend"] = (0.5, self._mend)
            methods["violation"] = (2, self._models(neighbourhoods.around_violation))
        if loose and rules.price_weight:
            limited = rules.options.max_moves is not None
            methods["tighten"] = (0.5 if limited else 8, lambda clock: self.repacker.tighten(clock))
            methods["rebuild"] = (4 if limited else 0.1, self._rebuild)
            methods["vacate"] = (0.2, lambda clock: greedy.vacate(self.board, self._short(clock)))
            methods["price"] = (0.5, self._models(neighbourhoods.around_price))
        if loose:
            methods["polish"] = (1.5, lambda c: greedy.polish(self.board, self.rng, self._short(c)))
        methods["moves"] = (
            0.5 if score.moves or self.guard.soft else 0.05,
            self._models(neighbourhoods.around_moves),
        )
        return methods

    def _short(self, clock: Clock) -> Clock:
        return clock.part(1, _TURN_SECONDS + 3e-5 * len(self.rules.cluster.groups))

    def _rebuild(self, clock: Clock) -> None:
        self.repacker.rebuild(
            float(self.rng.choice([0.005, 0.01, 0.02, 0.05, 0.1])), clock.part(0.5)
        )

    def _place_more(self, clock: Clock) -> None:
        greedy.fill(self.board, self._short(clock))
        self.repacker.place_more(clock)

    def _mend(self, clock: Clock) -> None:
        greedy.fill(self.board, self._short(clock))
        greedy.mend(self.board, self._short(clock))

    def _preemptors(self) -> list[int]:
        groups = self.rules.cluster.groups
        weakest = min(
            (g for g in range(len(groups)) if groups[g].evictable),
            key=lambda g: groups[g].priority,
            default=None,
        )
        return [
            group
            for group in self.placement.unplaced()
            if weakest is not None and groups[group].loose and self.rules.may_evict(weakest, group)
        ]

    def _preempt(self, clock: Clock) -> None:
        clock, groups = clock.part(1, 4 * _TURN_SECONDS), self.rules.cluster.groups
        view = Surroundings(self.rules, self.placement, self.rng)
        waiting = self._preemptors()
        for group in sorted(view.pick(waiting, len(waiting)), key=lambda g: -groups[g].priority):
            while clock.left and group in self.placement.absent:
                nodes = view.nearly_fitting(group, _PREEMPTION_NODES)
                part = clock.part(1, _MODEL_SECONDS)
                found = best_victims(self.judge, self.placement, group, part, self._seed(), nodes)
                clock.spend(0.002)
                if not self._attempt(found.change):
                    break

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _models(self, neighbourhood: Neighbourhood) -> Callable[[Clock], None]:
        def solve_some(clock: Clock) -> None:
            clock, memory = self._short(clock), self.memory
            view = Surroundings(self.rules, self.placement, self.rng)
            while clock.left and (focus := neighbourhood(view)):
                size = round(2 + 3 * memory.size), round(24 * memory.size)
                groups, nodes = view.widen(focus, *size)
                cells: list[Cell] = list(open_cells(self.rules, self.placement, groups, nodes))
                problem = Subproblem(self.rules, self.placement, cells, self.guard.banned)
                clock.spend(0.002 + 5e-5 * len(cells))
                change, proven = Combiner(problem, self._seed()).solve(
                    clock.part(1, _MODEL_SECONDS)
                )
                memory.size = float(np.clip(memory.size * (1.05 if proven else 0.93), 0.4, 3))
                self._attempt(change)

        return solve_some
