"""The best end states of a tiny cluster, by trying them all. It never builds a model."""

from collections import Counter, deque
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from kubeplace.models.step import CompiledStep
from tests.core.replaying import left_out, levels, tiers, victims


class End(NamedTuple):
    cells: frozenset
    tiers: tuple
    victims: Counter  # by priority
    unassigned: dict
    moves: int
    price: int


def _choices(rules, number):
    """Yield each way to spread a group over the nodes, with some of its pods left out or none."""
    group, mask = rules.cluster.groups[number], rules.mask(number)
    nodes = [n for n in rules.whole.nodes if n in group.origin or (group.movable and mask[n])]
    strongest = [g for level in levels(rules).values() for g in level]
    optional = group.pending or any(rules.may_evict(number, pod) for pod in strongest)
    for places in combinations_with_replacement(nodes + [None] * optional, len(group.pods)):
        counts = Counter(node for node in places if node is not None)
        if group.movable or all(count <= group.origin[node] for node, count in counts.items()):
            yield counts


def _cells(state):
    return frozenset((g, n, c) for g, nodes in enumerate(state.nodes_of) for n, c in nodes.items())


def _is_valid(rules, state):
    limit = rules.options.max_moves
    return (
        (limit is None or state.moves <= limit)
        and all(
            rules.admits_last(state, g, n) for g, n, _ in _cells(state) if state.newcomers(g, n)
        )
        and not any(rules.is_worse(*found) for found in rules.violations(state, rules.whole))
    )


def end_states(rules):
    """Return all in which no rule is worse, and each pod that arrives could have come last."""
    state, ends = rules.origin.copy(), []
    for choice in product(*(list(_choices(rules, group)) for group in rules.whole.groups)):
        for group, counts in enumerate(choice):
            for node in (
                {*counts, *state.nodes_of[group]} if counts != state.nodes_of[group] else ()
            ):
                state.add(group, node, counts[node] - state.count(group, node))
        if _is_valid(rules, state):
            prices = (int(p) for node, p in enumerate(rules.cluster.prices) if state.in_use(node))
            evicted = Counter(victims(rules, state))
            ends.append(
                End(
                    _cells(state),
                    tiers(rules, state),
                    evicted,
                    dict(state.unassigned),
                    state.moves,
                    sum(prices),
                )
            )
    return ends


def _least(ends, value, among=lambda end: True):
    return min(value(end) for end in ends if among(end))


def _keep_least(ends, value, among=lambda end: True):
    least = _least(ends, value, among)
    return [end for end in ends if value(end) <= least]


def best(rules, ends):
    """Return the best of the end states. A victim is taken only for a pod with a right to it."""
    needed, provisos, free_below = Counter(), [], -float("inf")

    def rightful(end):
        earned = all(p < free_below or count <= needed[p] for p, count in end.victims.items())
        return earned and all(
            left_out(rules, end, non_preempting) >= least for non_preempting, least in provisos
        )

    ends = _keep_least(ends, lambda end: end.tiers[0], rightful)
    for turn, (priority, groups) in enumerate(levels(rules).items()):
        if free_below > -float("inf"):
            victims = min(filter(rightful, ends), key=lambda end: end.tiers[2]).victims
            needed, free_below = needed | victims, -float("inf")
        if non_preempting := [
            group for group in groups if not rules.cluster.groups[group].preempts
        ]:
            least = _least(
                ends,
                lambda end, non_preempting=non_preempting: left_out(rules, end, non_preempting),
                rightful,
            )
            provisos.append((non_preempting, least))
        if non_preempting != groups:
            free_below = priority
        ends = _keep_least(ends, lambda end, turn=turn: end.tiers[1][turn], rightful)
    first = min(filter(rightful, ends), key=lambda end: end.tiers[2])
    # Once the victims are settled, any room that they leave over is for everyone.
    while provisos:
        non_preempting, least = provisos.pop()
        groups = levels(rules)[rules.cluster.groups[non_preempting[0]].priority]
        strong, most = set(groups) - set(non_preempting), left_out(rules, first, groups) - least
        ends = [end for end in ends if left_out(rules, end, strong) <= most]
    ends = [end for end in ends if rightful(end) and end.tiers[2] <= first.tiers[2]]
    return _keep_least(ends, lambda end: end.tiers)


def fewest_moves(rules, goals, most_states=20_000):
    """Return how few moves lead to one of these end states, or None if no steps do."""
    cluster, wanted = rules.cluster, {goal.cells for goal in goals}
    evictable = {g for goal in goals for g in goal.unassigned if not cluster.groups[g].pending}
    queue, seen = deque([(rules.origin, 0)]), set()
    while queue and len(seen) < most_states:
        state, moves = queue.popleft()
        if (cells := _cells(state)) in wanted:
            return moves
        if cells not in seen:
            seen.add(cells)
            for following, is_move in _after_one_step(rules, state, evictable):
                (queue.append if is_move else queue.appendleft)((following, moves + is_move))
    return None


def _keeps_serving(rules, state, group, source, target):
    """The last of some serving pods moves only by surge, unless it may be interrupted."""
    running = sum(sum(state.nodes_of[g].values()) for g in rules.serving.get(group, ()))
    needs_surge = rules.cluster.groups[group].needs_surge
    step = CompiledStep.between(group, source, target, surge=True)
    if not needs_surge and (running != 1 or rules.may_interrupt(step)):
        return True
    return rules.surges(group) and rules.admits_step(state, step)


def _after_one_step(rules, state, evictable):
    cluster = rules.cluster
    for number, group in enumerate(cluster.groups):
        spent = sum(
            n for g, n in state.victims().items() if cluster.groups[g].budget == group.budget
        )
        if group.pending:
            sources = [None] if number in state.unassigned else []
        elif group.budget and spent >= cluster.allowances[group.budget] + group.needs_surge:
            continue
        else:
            sources = list(state.nodes_of[number])
        for source in sources:
            lifted = state.copy()
            if source is not None:
                lifted.add(number, source, -1)
                if number in evictable:
                    yield lifted, False
            for node in rules.whole.nodes if group.movable else ():
                back = node == source or (group.resident and node in group.origin)
                if (
                    not back
                    and rules.admits(lifted, number, node)
                    and _keeps_serving(rules, state, number, source, node)
                ):
                    following = lifted.copy()
                    following.add(number, node)
                    yield following, source is not None
