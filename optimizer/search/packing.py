"""Finds a node for one item at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats
from kubeplace.optimizer.search.pod_arrays import Board
from kubeplace.optimizer.waves.steps import NOWHERE

_BARRED = -1e15
_DEMOTED = -1e9
_OVERFLOW = 1e4  # any node where the item fits ranks above every node where it does not
_MOST_TRIES = 256
_COSTED_CHOICES = 5


def overflow(board: Board, item: int) -> Floats:
    """By node, how far the item would overfill it, in typical nodes."""
    lack = board.size[:, item, None] - np.maximum(board.free, 0)
    np.maximum(lack, 0, out=lack)
    result: Floats = np.einsum("r,rn->n", 1 / board.typical, lack)
    return result


def alignment(board: Board, item: int) -> Floats:
    """By node, how nearly the free room points the way of the item. It keeps room usable."""
    scale = board.scarcity / board.typical
    free = board.free * scale[:, None]
    along = np.einsum("r,rn->n", board.size[:, item] * scale, free)
    result: Floats = along / np.sqrt(np.einsum("rn,rn->n", free, free) + 1e-18)
    return result


def snugness(board: Board, item: int) -> Floats:
    """By node, how little room is left. It keeps large gaps for large pods."""
    result: Floats = -np.einsum("r,rn->n", board.scarcity / board.typical, board.free)
    return result


def ranked(board: Board, scores: Floats, allowed: Mask) -> Iterator[int]:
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
        kind = board.guard.kind.item(node)
        misses[kind] = misses.get(kind, 0) + 1
        if misses[kind] % 3 == 0:
            scores[board.guard.kind == kind] += _DEMOTED


def insert(
    board: Board,
    item: int,
    among: Mask,
    prefer: Callable[[Board, int], Floats] = alignment,
    overfill: bool = False,
) -> bool:
    """Move the item to the best node that the twins admit. With `overfill` it need not fit."""
    lack = overflow(board, item)
    allowed = among & board.allowed[board.mask[item]]
    allowed[board.node[item]] = False
    if overfill:
        nodes = ranked(board, prefer(board, item) - _OVERFLOW * lack, allowed)
    else:
        nodes = ranked(board, prefer(board, item), allowed & (lack == 0))
    if not board.guard.watch(board.group.item(item)).costers:
        return any(board.shift([(item, node)]) for node in nodes)
    choices: list[tuple[float, float, int, int]] = []
    for node in nodes:
        if (cost := board.soft_cost(item, node)) is not None:
            choices.append((lack[node], cost, len(choices), node))
            if len(choices) == _COSTED_CHOICES or cost <= 0:
                break
    return bool(choices) and board.shift([(item, min(choices)[-1])])


def insert_or_open(board: Board, item: int, fleet: Mask) -> bool:
    """Fit the item into the fleet, or else add the cheapest node that takes it to the fleet."""
    if insert(board, item, fleet, snugness):
        return True
    home = board.home.item(item)
    # Its own node needs no move, even if the item could not enter it afresh.
    if (
        home != NOWHERE
        and not fleet[home]
        and board.fits(item, home)
        and board.shift([(item, home)])
    ):
        reopen(board, home, fleet)
        return True
    if insert(board, item, ~fleet, lambda board, _: -np.append(board.prices, 0)):
        reopen(board, board.node.item(item), fleet)
        return True
    return False


def reopen(board: Board, node: int, fleet: Mask) -> None:
    """Add a node to the fleet, and bring back the pods that it had."""
    fleet[node] = True
    if node not in board.cluster.drain:
        for item in np.flatnonzero((board.home == node) & (board.node != node)).tolist():
            if board.node[item] != NOWHERE and board.fits(item, node):
                board.shift([(item, node)])
