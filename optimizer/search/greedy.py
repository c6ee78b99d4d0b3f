"""Quick proposals that never overfill a node, and are small or are retried in small parts."""

import numpy as np
from numpy.random import Generator

from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.search.packing import (
    alignment,
    insert,
    insert_or_open,
    overflow,
    ranked,
)
from kubeplace.optimizer.search.pod_arrays import Board
from kubeplace.optimizer.search.swaps import swap_costs
from kubeplace.optimizer.waves.steps import NOWHERE

_TRY_SECONDS = 2e-4
_MEND_TRIES = 10
_SWAP_PARTNERS, _SWAP_TRIES = 600, 6


def fill(board: Board, clock: Clock) -> None:
    """Move pods off the nodes to drain, then place the waiting pods that fit as things are."""
    if not _fill(board, clock, at_once=True):
        _fill(board, clock, at_once=False)


def _fill(board: Board, clock: Clock, at_once: bool) -> bool:
    """Returns False if the judge refused all the pods together."""
    leaving = board.largest_first(
        [i for node in sorted(board.cluster.drain) for i in board.on[node]]
    )
    waiting = sorted(board.on[NOWHERE], key=lambda i: (-board.priority[i], board.volume[i]))
    fleet, hopeless, placed = board.in_use(), set(), False
    for item in leaving + waiting:
        key = (board.group.item(item), board.node.item(item))
        if key not in hopeless and clock.left:
            clock.spend(_TRY_SECONDS)
            if insert_or_open(board, item, fleet) and (at_once or board.commit()):
                placed = True
            else:
                hopeless.add(key)
                fleet = board.in_use()
    return board.commit() or not placed


def mend(board: Board, clock: Clock) -> None:
    """Try single moves against each violation."""
    rules, placement = board.rules, board.placement
    if not rules.broken and not placement.victims() and not rules.cluster.drain:
        return
    for _, violation in list(rules.violations(placement, rules.whole)):
        hosts = violation.nodes or {n for g in violation.groups for n in placement.nodes_of[g]}
        items = [
            i for n in sorted(hosts) for i in board.on[n] if board.group[i] in violation.groups
        ]
        # A pod that has moved already moves on for free, and the fullest nodes are the likeliest.
        items.sort(
            key=lambda i: (
                board.home[i] == board.node[i],
                -placement.count(board.group[i], board.node[i]),
            )
        )
        left, misses = violation.excess, 0
        for item in items:
            if not left or misses > _MEND_TRIES or not clock.left:
                break
            mended = _mend_by(board, item, clock)
            left, misses = left - mended, misses + (not mended)


def _mend_by(board: Board, item: int, clock: Clock) -> bool:
    allowed = board.allowed[board.mask[item]] & (overflow(board, item) == 0)
    allowed[board.node[item]] = False
    scores = np.where(board.in_use(), alignment(board, item), -np.append(board.prices, 0) - 1e3)
    for tries, node in enumerate(ranked(board, scores, allowed)):
        clock.spend(_TRY_SECONDS)
        if board.shift([(item, node)]) and board.commit():
            return True
        if tries > 2 * _MEND_TRIES:
            break
    return False


def vacate(board: Board, clock: Clock) -> None:
    """Empty one node at a time, those first that save most for their load, or for their moves."""
    placement, limit = board.placement, board.rules.options.max_moves
    hosts = board.node[: board.items]
    at_home = hosts[(hosts != NOWHERE) & (hosts == board.home[: board.items])]
    moves = np.bincount(at_home, minlength=board.nodes)
    fleet = board.in_use()
    load = np.bincount(
        hosts[hosts != NOWHERE], board.volume[: board.items][hosts != NOWHERE], board.nodes
    )
    effort = load + 1e-3 if limit is None else moves + 0.1
    order = [
        node
        for node in np.argsort(-board.prices / effort, kind="stable").tolist()
        if board.on[node] and not board.held[node]
    ]
    # Nodes whose turn may come take pods only if no other does.
    last_resort = np.zeros(board.nodes + 1, dtype=bool)
    within_reach = np.cumsum(moves[order]) <= (board.items // 2 if limit is None else 1.2 * limit)
    last_resort[np.array(order, dtype=np.int64)[within_reach]] = True
    for node in order:
        if not clock.left:
            return
        if limit is not None and placement.moves + moves[node] > limit:
            continue
        fleet[node] = False
        items = board.largest_first(list(board.on[node]))
        clock.spend(_TRY_SECONDS * len(items) / 2)
        if not all(
            insert(board, item, fleet & ~last_resort) or insert(board, item, fleet)
            for item in items
        ):
            board.undo()
        fleet[node] = not board.commit()


def polish(board: Board, rng: Generator, clock: Clock) -> None:
    """Move or swap pods where they fit, to undo a move or to lower a soft cost."""
    fleet = board.in_use()
    hosts, homes = board.node[: board.items], board.home[: board.items]
    costly = np.zeros(len(board.cluster.groups), dtype=bool)
    if board.guard.soft:
        groups = np.unique(board.group[: board.items]).tolist()
        costly[groups] = [bool(board.guard.watch(group).costers) for group in groups]
    homesick = fleet[homes] & (homes != hosts)
    worth_trying = (hosts != NOWHERE) & (homesick | costly[board.group[: board.items]])
    for item in rng.permutation(np.flatnonzero(worth_trying)).tolist():
        if not clock.left:
            return
        clock.spend(_TRY_SECONDS)
        node, home = board.node.item(item), board.home.item(item)
        partners = np.array([*board.on[home], board.items + home] if fleet[home] else [], np.int64)
        if costly[board.group[item]]:
            drawn = rng.integers(board.items + board.nodes, size=_SWAP_PARTNERS)
            partners = np.concatenate([partners, drawn])
        others = board.node[partners]
        flow = board.size[:, item, None] - board.size[:, partners]
        fit = ((flow <= board.free[:, others]) & (-flow <= board.free[:, node, None])).all(0)
        partners = partners[
            fit & ((board.group[partners] != board.group[item]) | (partners >= board.items))
        ]
        costs = swap_costs(board, np.array([item]), node, partners, fleet)[0]
        for column in np.argsort(costs, kind="stable")[:_SWAP_TRIES].tolist():
            partner = partners.item(column)
            moves = [(item, board.node.item(partner))] + [(partner, node)] * (partner < board.items)
            if np.isfinite(costs[column]) and board.shift(moves, -costs[column]):
                board.commit()
                break
