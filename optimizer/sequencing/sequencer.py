"""Takes each step as soon as the twins admit it, and parks a pod to break a cycle."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from random import Random
from typing import NamedTuple

from kubeplace.models.placement import Placement
from kubeplace.models.pod import Owner
from kubeplace.optimizer.clock import Clock
from kubeplace.optimizer.rules import Rules
from kubeplace.optimizer.sequencing.tasks import NOWHERE, Task, list_tasks
from kubeplace.optimizer.sequencing.wave import Wave

_SHARE_AT_ONCE = 0.25  # of a workload, budget or none: what a rolling update takes down
_RETRY_TASKS = 400  # a short plan is tried in other orders, until this many tasks are spent
_PARKING_TRIES = 200


class Route(NamedTuple):
    waves: list[list[Task]]
    reached: Placement
    stuck: list[Task]
    moves: int  # parking included

    def is_whole(self) -> bool:
        """Whether every pod for which a victim is taken also gets bound."""
        tasks = [task for wave in self.waves for task in wave]
        bound = {task.group for task in tasks if task.source == NOWHERE}
        return all(task.beneficiary in bound for task in tasks if task.target == NOWHERE)


def sequence(rules: Rules, end: Placement, clock: Clock) -> Route | None:
    """Go as far towards `end` as steps can. Returns None if one of its victims has no reason."""
    tasks = list_tasks(rules, end)
    if tasks is None:
        return None
    best = _Attempt(rules, tasks, None).run()
    clock.spend(3e-5 * len(tasks))
    for seed in range(min(60, _RETRY_TASKS // max(1, len(tasks)))):
        if (not best.stuck and best.moves == end.moves) or clock.stopped():
            break
        other = _Attempt(rules, tasks, Random(seed)).run()
        best = min(best, other, key=lambda route: (len(route.stuck), route.moves))
        clock.spend(1e-4 * len(tasks))
    return best


class _Attempt:
    """With `rng`, it takes tasks in a random order and parks pods on a guess too."""

    def __init__(self, rules: Rules, tasks: list[Task], rng: Random | None) -> None:
        self.rules, self.rng, self.groups = rules, rng, rules.cluster.groups
        self.state = rules.origin.copy()
        self.todo = [Task(t.group, t.source, t.target, t.beneficiary) for t in tasks]
        self.allowances = dict(rules.cluster.allowances)
        sizes: Counter[Owner | None] = Counter()
        for group in self.groups:
            sizes[group.workload] += len(group.pods)
        self.at_once = {owner: max(1, int(size * _SHARE_AT_ONCE)) for owner, size in sizes.items()}
        self.evict_early = rng is None or rng.random() < 0.5
        moves = sum(NOWHERE not in (task.source, task.target) for task in tasks)
        limit = rules.options.max_moves
        self.parkings_left = len(tasks) if limit is None else min(len(tasks), limit - moves)

    def run(self) -> Route:
        waves = []
        if self.rng:
            self.rng.shuffle(self.todo)
        while self.todo:
            wave = Wave(self.rules, self.state, self.allowances, self.at_once)
            self.parked: dict[Task, Task] = {}  # each parking step, and the move that it delays
            self._survey()
            self._fill(wave, patient=True)
            if not wave.tasks:
                self._fill(wave, patient=False)
            if not wave.tasks:
                self._park(wave)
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
        return Route(waves, self.state, self.todo, moves)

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

    def _fill(self, wave: Wave, patient: bool) -> None:
        for task in self.todo:
            if not wave.has_place_for(task):
                continue
            if task.target == NOWHERE:
                if (self.evict_early or not patient) and not self._takes_last_unit(task, wave):
                    wave.take(task)
            elif task.source == NOWHERE and task.group in self.awaiting:
                continue  # its victims go first, so that each eviction precedes its bind
            elif patient and task.source not in self.receiving and self._crowds_out(task):
                continue
            elif wave.admits(task) or (not patient and self._repair(task, wave)):
                wave.take(task)
                if task.source in self.receiving:
                    self._reserve(task, -1)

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
        nodes += sorted(self.receiving)
        if self.rng:
            self.rng.shuffle(nodes)
        guess = [self.rng.sample(moves, len(moves))] if self.rng else []
        for candidates in guess or self._cycles(moves):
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

    def _cycles(self, moves: list[Task]) -> Iterator[list[Task]]:
        """Yield rings of moves, each of which waits for the next to leave its target."""
        leaving: dict[int, Task] = {}
        for task in moves:  # the largest pod frees the most
            other = leaving.setdefault(task.source, task)
            if self.groups[task.group].request > self.groups[other.group].request:
                leaving[task.source] = task
        seen: set[int] = set()
        for node in leaving:
            path = []
            while node in leaving and node not in seen:
                seen.add(node)
                path.append(node)
                node = leaving[node].target
            if node in path:
                yield [leaving[member] for member in path[path.index(node) :]]
