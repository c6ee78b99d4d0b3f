"""Finds a node for one item at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats, Ints
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.search.pod_arrays import PodArrays

_BARRED, _DEMOTED = -1e15, -1e9  # scores below all others, and below all but those
_OVERFLOW = 1e4  # any node where the item fits ranks above every node where it does not
_MOST_TRIES = 256  # bounds the time spent on a pod that nearly all nodes refuse
_MISSES_A_KIND = 3  # refusals in one kind of node, after which the others get a turn
_COSTED_CHOICES = 5  # nodes whose soft costs are compared; later ones fit worse
_BATCH, _WINDOW = 64, 384  # pods and nodes that are compared at once when time is short
_QUICK_TRIES = 6  # each in another kind of node, so that a spread finds its zone
_BATCH_POD_SECONDS = 3e-5  # for a counted clock
_NO_ROOM = 1e-9  # stands for 0 in a divisor
_NOISE = 0.85, 1.15  # on a pod's size, so that another try packs in another order
_CROWDED = 0.25  # replicas for each open node, from which a group with rules runs out of nodes
_RULED_WEIGHT = 3  # a pod with rules is as hard to place as one so many times its size


def overflow(arrays: PodArrays, item: int) -> Floats:
    """By node, how far the item would overfill it, in typical nodes."""
    lack = arrays.size[:, item, None] - np.maximum(arrays.free, 0)
    np.maximum(lack, 0, out=lack)
    result: Floats = np.einsum("r,rn->n", 1 / arrays.typical, lack)
    return result


def alignment(arrays: PodArrays, item: int) -> Floats:
    """By node, how nearly the free room has the shape of the item. It keeps room usable."""
    scale = arrays.scarcity / arrays.typical
    free = arrays.free * scale[:, None]
    along = np.einsum("r,rn->n", arrays.size[:, item] * scale, free)
    result: Floats = along / np.sqrt(np.einsum("rn,rn->n", free, free) + 1e-18)
    return result


def snugness(arrays: PodArrays, item: int) -> Floats:
    """By node, how little room is left. It keeps large gaps for large pods."""
    result: Floats = -np.einsum("r,rn->n", arrays.scarcity / arrays.typical, arrays.free)
    return result


def ranked(arrays: PodArrays, scores: Floats, allowed: Mask) -> Iterator[int]:
    """Yield the allowed nodes, best first, until the caller takes one."""
    scores = np.where(allowed, scores, _BARRED)
    scores[NOWHERE] = _BARRED
    misses: dict[int, int] = {}
    for _ in range(_MOST_TRIES):
        node = int(scores.argmax())
        if scores[node] <= _BARRED:
            return
        yield node
        scores[node] = _BARRED
        # Rules that count by domain refuse all the nodes of a kind.
        kind = arrays.move_check.kind.item(node)
        misses[kind] = misses.get(kind, 0) + 1
        if misses[kind] % _MISSES_A_KIND == 0:
            scores[arrays.move_check.kind == kind] += _DEMOTED


def insert(
    arrays: PodArrays,
    item: int,
    among: Mask,
    prefer: Callable[[PodArrays, int], Floats] = alignment,
    overfill: bool = False,
) -> bool:
    """Move the item to the best node that the twins admit. With `overfill` it need not fit."""
    lack = overflow(arrays, item)
    allowed = among & arrays.allowed[arrays.mask[item]]
    allowed[arrays.node[item]] = False
    if overfill:
        nodes = ranked(arrays, prefer(arrays, item) - _OVERFLOW * lack, allowed)
    else:
        nodes = ranked(arrays, prefer(arrays, item), allowed & (lack == 0))
    if not arrays.move_check.concerned(arrays.group.item(item)).costers:
        return any(arrays.move([(item, node)]) for node in nodes)
    choices: list[tuple[float, float, int, int]] = []
    for node in nodes:
        if (cost := arrays.soft_cost(item, node)) is not None:
            choices.append((lack[node], cost, len(choices), node))
            if len(choices) == _COSTED_CHOICES or cost <= 0:
                break
    return bool(choices) and arrays.move([(item, min(choices)[-1])])


def insert_quickly(
    arrays: PodArrays, items: list[int], among: Mask, rng: Generator, clock: Clock
) -> None:
    """Like `insert` for each item, in a time that does not grow with the number of nodes.

    Each gets a few tries among a sample of the nodes, and soft costs are not compared. An item that
    fits on none of them, or is refused, stays where it is.
    """
    scale, candidates = arrays.scarcity / arrays.typical, np.flatnonzero(among[:-1])
    size = min(_BATCH, 1 + len(candidates) // 8)
    for start in range(0, len(items) if len(candidates) else 0, size):
        if not clock.left:
            return
        batch = np.array(items[start : start + size])
        least = arrays.size[:, batch].min(1, keepdims=True)
        roomy = candidates[(least <= arrays.free[:, candidates]).all(0)]
        nodes = rng.permutation(roomy)[:_WINDOW]
        sizes, free = arrays.size[:, batch], arrays.free[:, nodes]
        fits = (sizes[:, :, None] <= free[:, None, :]).all(0)
        fits &= arrays.allowed[arrays.mask[batch][:, None], nodes]
        free *= scale[:, None]
        kinds = arrays.move_check.kind[nodes]
        along = np.einsum("ri,rn->in", sizes * scale[:, None], free)
        scores = np.where(fits, along / np.sqrt((free**2).sum(0) + 1e-18), _BARRED)
        for item, row in zip(batch.tolist(), scores if len(nodes) else (), strict=False):
            for _ in range(_QUICK_TRIES):
                if row[column := row.argmax()] <= _BARRED:
                    break
                if arrays.move([(item, nodes.item(column))]):
                    scores[:, column] = _BARRED  # its room is no longer what was compared
                    break
                row[kinds == kinds[column]] += _DEMOTED
                row[column] = _BARRED
        clock.spend(_BATCH_POD_SECONDS * len(batch))


def cheapest_room(arrays: PodArrays, items: list[int], among: Mask) -> Ints:
    """Return the nodes that hold about so many pods of the items' mean size for the least."""
    nodes = np.flatnonzero((among & arrays.allowed[np.unique(arrays.mask[items])].any(0))[:-1])
    mean = arrays.size[:, items].mean(1, keepdims=True) + _NO_ROOM
    holds = ((arrays.free[:, nodes] + 1) / mean).min(0, initial=len(items))
    order = np.argsort(arrays.prices[nodes] / np.maximum(_NO_ROOM, holds), kind="stable")
    return nodes[order[: np.searchsorted(holds[order].cumsum(), len(items)) + 1]]


def hardest_first(arrays: PodArrays, rng: Generator) -> list[list[int]]:
    """Return the items that have no node, group by group, in the order to place them in."""
    rules, cluster = arrays.rules, arrays.cluster
    waiting: dict[int, list[int]] = defaultdict(list)
    for item in arrays.on[NOWHERE]:
        waiting[arrays.group.item(item)].append(item)
    terms = {term for group in waiting for term in cluster.pod(group).spec.affinity}
    partners = {group for term in terms for group in cluster.matching_term(term)}
    room = -snugness(arrays, 0)[:-1] + _NO_ROOM
    hardness = {}
    for group, items in waiting.items():
        nodes = (arrays.allowed[arrays.mask[items[0]]] & (overflow(arrays, items[0]) == 0))[:-1]
        ruled = rules.refusers(group) != [rules.fit]
        size = arrays.volume[items[0]] / (room[nodes].sum() + _NO_ROOM) * rng.uniform(*_NOISE)
        together = group in partners or bool(cluster.pod(group).spec.affinity)
        crowded = ruled and len(items) > _CROWDED * nodes.sum()
        hardness[group] = together, crowded, size * (_RULED_WEIGHT if ruled else 1)
    return [waiting[group] for group in sorted(waiting, key=hardness.__getitem__, reverse=True)]


def insert_replicas(
    arrays: PodArrays, items: list[int], among: Mask, quota: Ints | None = None
) -> bool:
    """Place items of one group while they go in, and take them off the list and off `quota`.

    Returns whether any went in. Nodes on which the group has a limit, as on spot, come first, since
    few other pods can fill them.
    """
    count, among = len(items), among.copy()
    first = arrays.limited_on.get(arrays.group.item(items[0]), 0) if items else 0

    def prefer(arrays: PodArrays, item: int) -> Floats:
        # An alignment is at most the item's volume.
        bonus = first if quota is None else first + quota
        scores: Floats = alignment(arrays, item) + arrays.volume[item] * bonus
        return scores

    while items and insert(arrays, items[-1], among, prefer):
        node = arrays.node[items.pop()]
        if quota is not None:
            quota[node] -= 1
            among[node] = quota[node] > 0
    return len(items) < count


def insert_or_open(arrays: PodArrays, item: int, chosen: Mask) -> bool:
    """Fit the item on a chosen node, or else also choose the cheapest node that takes it."""
    if insert(arrays, item, chosen, snugness):
        return True
    home = arrays.home.item(item)
    # Its own node needs no move, even if the item could not enter it afresh.
    if (
        home != NOWHERE
        and not chosen[home]
        and arrays.fits(item, home)
        and arrays.move([(item, home)])
    ):
        reopen(arrays, home, chosen)
        return True
    if insert(arrays, item, ~chosen, lambda arrays, _: -np.append(arrays.prices, 0)):
        reopen(arrays, arrays.node.item(item), chosen)
        return True
    return False


def reopen(arrays: PodArrays, node: int, chosen: Mask) -> None:
    """Choose a node again, and bring back the pods that it had."""
    chosen[node] = True
    if node not in arrays.cluster.drain:
        for item in np.flatnonzero((arrays.home == node) & (arrays.node != node)).tolist():
            if arrays.node[item] != NOWHERE and arrays.fits(item, node):
                arrays.move([(item, node)])
