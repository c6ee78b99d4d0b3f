"""Finds a node for one item at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats
from kubeplace.optimizer.search.pod_arrays import PodArrays

_BARRED = -1e15
_DEMOTED = -1e9
_OVERFLOW = 1e4  # any node where the item fits ranks above every node where it does not
_MOST_TRIES = 256
_COSTED_CHOICES = 5


def overflow(arrays: PodArrays, item: int) -> Floats:
    """By node, how far the item would overfill it, in typical nodes."""
    lack = arrays.size[:, item, None] - np.maximum(arrays.free, 0)
    np.maximum(lack, 0, out=lack)
    result: Floats = np.einsum("r,rn->n", 1 / arrays.typical, lack)
    return result


def alignment(arrays: PodArrays, item: int) -> Floats:
    """By node, how nearly the free room points the way of the item. It keeps room usable."""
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
    """Yield the allowed nodes, best first, for as long as the caller has no luck with them."""
    scores = np.where(allowed, scores, _BARRED)
    scores[NOWHERE] = _BARRED
    misses: dict[int, int] = {}
    for _ in range(_MOST_TRIES):
        node = int(scores.argmax())
        if scores[node] <= _BARRED:
            return
        yield node
        scores[node] = _BARRED
        # Spread and spot rules refuse whole zones and capacity types, so the others get a turn.
        kind = arrays.move_check.kind.item(node)
        misses[kind] = misses.get(kind, 0) + 1
        if misses[kind] % 3 == 0:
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
    if not arrays.move_check.watch(arrays.group.item(item)).costers:
        return any(arrays.shift([(item, node)]) for node in nodes)
    choices: list[tuple[float, float, int, int]] = []
    for node in nodes:
        if (cost := arrays.soft_cost(item, node)) is not None:
            choices.append((lack[node], cost, len(choices), node))
            if len(choices) == _COSTED_CHOICES or cost <= 0:
                break
    return bool(choices) and arrays.shift([(item, min(choices)[-1])])


def insert_or_open(arrays: PodArrays, item: int, fleet: Mask) -> bool:
    """Fit the item into the fleet, or else add the cheapest node that takes it to the fleet."""
    if insert(arrays, item, fleet, snugness):
        return True
    home = arrays.home.item(item)
    # Its own node needs no move, even if the item could not enter it afresh.
    if (
        home != NOWHERE
        and not fleet[home]
        and arrays.fits(item, home)
        and arrays.shift([(item, home)])
    ):
        reopen(arrays, home, fleet)
        return True
    if insert(arrays, item, ~fleet, lambda arrays, _: -np.append(arrays.prices, 0)):
        reopen(arrays, arrays.node.item(item), fleet)
        return True
    return False


def reopen(arrays: PodArrays, node: int, fleet: Mask) -> None:
    """Add a node to the fleet, and bring back the pods that it had."""
    fleet[node] = True
    if node not in arrays.cluster.drain:
        for item in np.flatnonzero((arrays.home == node) & (arrays.node != node)).tolist():
            if arrays.node[item] != NOWHERE and arrays.fits(item, node):
                arrays.shift([(item, node)])
