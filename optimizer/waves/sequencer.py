"""Takes each step as soon as the twins admit it, and parks a pod to break a cycle."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from random import Random
from typing import NamedTuple

from kubeplace.models.placement import Placement
from kubeplace.models.pod import Owner
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.problem.rules import Rules
from kubeplace.optimizer.waves.parking import rings, roomiest
from kubeplace.optimizer.waves.steps import NOWHERE, Task, list_tasks
from kubeplace.optimizer.waves.wave import Wave

_SHARE_AT_ONCE = 0.25  # of a workload, budget or none: what a rolling update takes down
_RETRY_TASKS = 400  # a short plan is tried in other orders, until this many tasks are spent
_PARKING_TRIES, _GUESSED_PARKINGS = 200, 8
_SPARE_NODES = 6
_LATE_STALLS = 20  # untangling more than this is given up when time is out


class Schedule(NamedTuple):
    waves: list[list[Task]]
    reached: Placement
    stuck: list[Task]
    moves: int  # parking included

    def is_whole(self) -> bool:
        """Whether every pod for which a victim is taken also gets bound."""
        tasks = [task for wave in self.waves for task in wave]
        bound = {task.group for task in tasks if task.source == NOWHERE}
        return all(task.beneficiary in bound for task in tasks if task.target == NOWHERE)


def sequence(rules: Rules, end: Placement, clock: Clock) -> Schedule | None:
    """Go as far towards `end` as steps can. Returns None if one of its victims has no reason."""
    tasks = list_tasks(rules, end)
    if tasks is None:
        return None
    best = _Attempt(rules, tasks, clock).run()
    if best.stuck:
        blocked = {id(rules.mask(task.group)): task.group for task in best.stuck}
        spare = [
            node for group in blocked.values() for node in roomiest(rules, group, _SPARE_NODES)
        ]
        best = min(
            best, _Attempt(rules, list_tasks(rules, end) or [], clock, spare).run(), key=_rank
        )
    for seed in range(min(60, _RETRY_TASKS // max(1, len(tasks)))):
        if (not best.stuck and best.moves == end.moves) or not clock.left:
            break
        rng = Random(seed)
        spare = [node for node in rules.whole.nodes if seed % 2 and rng.random() < 0.3]
        other = _Attempt(rules, list_tasks(rules, end, rng) or [], clock, spare, rng).run()
        best = min(best, other, key=_rank)
    return best


def _rank(schedule: Schedule) -> tuple[int, int]:
    return len(schedule.stuck), schedule.moves


class _Attempt:
    """With `rng`, it takes tasks in a random order and parks pods on a guess too.

    With `spare` nodes, their room and that of pending pods stays free for parking until the last.
    """

    def __init__(
        self,
        rules: Rules,
        tasks: list[Task],
        clock: Clock,
        spare: Collection[int] = (),
        rng: Random | None = None,
    ) -> None:
        self.clock, self.spare = clock, dict.fromkeys(spare)
        self.rules, self.rng, self.groups = rules, rng, rules.cluster.groups
        self.state = rules.origin.copy()
        self.todo, self.stalls = list(tasks), 0
        self.allowances = dict(rules.cluster.allowances)
        sizes: Counter[Owner | None] = Counter()
        for group in self.groups:
            sizes[group.workload] += len(group.pods)
        self.at_once = {owner: max(1, int(size * _SHARE_AT_ONCE)) for owner, size in sizes.items()}
        self.evict_early = rng is None or rng.random() < 0.5
        moves = sum(NOWHERE not in (task.source, task.target) for task in tasks)
        limit = rules.options.max_moves
        most = min(len(tasks), _GUESSED_PARKINGS) if rng else len(tasks)
        self.parkings_left = most if limit is None else min(most, limit - moves)

    def run(self) -> Schedule:
        waves = []
        if self.rng:
            self.rng.shuffle(self.todo)
        while self.todo:
            wave = Wave(self.rules, self.state, self.allowances, self.at_once)
            self.parked: dict[Task, Task] = {}  # each parking step, and the move that it delays
            self._survey()
            self.clock.spend(1e-4 + 5e-6 * len(self.todo))
            self._fill(wave, patient=True, sparing=True)
            if not wave.tasks:
                self._fill(wave, patient=False, sparing=True)
            if not wave.tasks:
                self._park(wave)
            if not wave.tasks and self.spare:
                self._fill(wave, patient=False, sparing=False)
            if not wave.tasks:
                self._evict_anyway(wave)
            if not (done := wave.close()):
                break
            waves.append(done)
            finished = set(done)
            self.todo = [task for task in self.todo if task not in finished]
            for task in done:
                if task in self.parked:
                    self.parked[task].source = task.target
                elif task.target == NOWHERE and (budget := self.groups[task.group].budget):
                    self.allowances[budget] -= 1
        moves = sum(NOWHERE not in (task.source, task.target) for wave in waves for task in wave)
        return Schedule(waves, self.state, self.todo, moves)

    def _survey(self) -> None:
        self.receiving = {task.target for task in self.todo} - {NOWHERE}
        self.awaiting = {task.beneficiary for task in self.todo}
        self.siblings: dict[int, list[Task]] = defaultdict(list)
        self.moving_budgets = set()
        # Room for pods that leave a node which others wait for, lest the two block each other.
        self.reserved: dict[int, dict[int, int]] = defaultdict(dict)
        for task in self.todo:
            if NOWHERE not in (task.source, task.target):
                self.siblings[task.group].append(task)
                self.moving_budgets.add(self.groups[task.group].budget)
                if task.source in self.receiving:
                    self._reserve(task, 1)
        if not self.rng:
            self.todo.sort(key=lambda t: (t.target != NOWHERE, t.source not in self.receiving))

    def _reserve(self, task: Task, sign: int) -> None:
        reserved = self.reserved[task.target]
        for resource, amount in self.groups[task.group].request:
            reserved[resource] = reserved.get(resource, 0) + sign * amount

    def _fill(self, wave: Wave, patient: bool, sparing: bool) -> None:
        for task in self.todo:
            if not wave.has_place_for(task):
                continue
            if task.target == NOWHERE:
                if (self.evict_early or not patient) and not self._takes_last_unit(task, wave):
                    wave.take(task)
            elif self._has_to_wait(task, patient, sparing):
                continue
            elif wave.admits(task) or (not patient and self._repair(task, wave)):
                wave.take(task)
                if task.source in self.receiving:
                    self._reserve(task, -1)

    def _has_to_wait(self, task: Task, patient: bool, sparing: bool) -> bool:
        if task.source == NOWHERE and task.group in self.awaiting:
            return True  # its victims go first, so that each eviction precedes its bind
        if sparing and self.spare and (task.source == NOWHERE or task.target in self.spare):
            return True
        return patient and task.source not in self.receiving and self._crowds_out(task)

    def _takes_last_unit(self, task: Task, wave: Wave) -> bool:
        """An eviction never gives its budget back, so the budget's moves have to go first."""
        budget = self.groups[task.group].budget
        if budget is None or budget not in self.moving_budgets:
            return False
        evictions = (t for t in wave.tasks if t.target == NOWHERE)
        return (
            self.allowances[budget] - sum(self.groups[t.group].budget == budget for t in evictions)
            <= 1
        )

    def _crowds_out(self, task: Task) -> bool:
        reserved, fit = self.reserved.get(task.target), self.rules.fit
        if not reserved or not fit:
            return False
        used, room = self.state.used[task.target], fit.room[task.target]
        request = self.groups[task.group].request
        return any(used[r] + reserved.get(r, 0) + amount > room[r] for r, amount in request)

    def _repair(self, task: Task, wave: Wave) -> bool:
        """Trade targets with another replica, if that lets this one go now."""
        for sibling in self.siblings.get(task.group, ()):
            if sibling.target != task.target and sibling not in wave.tasks:
                traded = replace(task, target=sibling.target)
                if (
                    traded.source != traded.target
                    and sibling.source != task.target
                    and wave.admits(traded)
                ):
                    task.target, sibling.target = sibling.target, task.target
                    return True
        return False

    def _evict_anyway(self, wave: Wave) -> None:
        for task in self.todo:
            if task.target == NOWHERE and wave.has_place_for(task):
                wave.take(task)
                return

    def _park(self, wave: Wave) -> None:
        moves = [task for task in self.todo if NOWHERE not in (task.source, task.target)]
        nodes = [n for n in range(len(self.state.used)) if n not in self.receiving]
        nodes.sort(key=lambda node: self.state.holders[node])
        nodes = [*self.spare, *nodes, *sorted(self.receiving)]
        if self.rng:
            self.rng.shuffle(nodes)
        if not self.clock.left and self.stalls > _LATE_STALLS:
            return
        self.stalls += 1
        guess = [self.rng.sample(moves, len(moves))] if self.rng else []
        for candidates in guess or rings(self.rules, moves):
            for task in candidates:
                if (
                    self.parkings_left > 0
                    and wave.has_place_for(task)
                    and self._stop(task, nodes, wave)
                ):
                    self.parkings_left -= 1
                    break

    def _stop(self, task: Task, nodes: list[int], wave: Wave) -> bool:
        """Send the task's pod to a node on the way, from which it goes on later."""
        mask, home = self.rules.mask(task.group), self.groups[task.group].origin
        resized = self.groups[task.group].resident
        allowed = (n for n in nodes if mask[n] and not (resized and n in home))
        for node in islice(allowed, _PARKING_TRIES):
            parking = Task(task.group, task.source, node, bound_for=task.target)
            if node not in (task.source, task.target) and wave.admits(parking):
                wave.take(parking)
                self.parked[parking] = task
                return True
        return False
