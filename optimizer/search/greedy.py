"""Quick proposals that never overfill a node, and are small or are retried in small parts."""

import numpy as np
from numpy.random import Generator

from kubeplace.models.step import NOWHERE
from kubeplace.optimizer.problem.clock import Clock
from kubeplace.optimizer.search.packing import (
    alignment,
    insert,
    insert_or_open,
    overflow,
    ranked,
)
from kubeplace.optimizer.search.pod_arrays import PodArrays
from kubeplace.optimizer.search.swaps import swap_costs

_TRY_SECONDS = 2e-4
_MEND_TRIES = 10
_SWAP_PARTNERS, _SWAP_TRIES = 600, 6


def fill(arrays: PodArrays, clock: Clock) -> None:
    """Move pods off the nodes to drain, then place the waiting pods that fit as things are."""
    if not _fill(arrays, clock, at_once=True):
        _fill(arrays, clock, at_once=False)


def _fill(arrays: PodArrays, clock: Clock, at_once: bool) -> bool:
    """Returns False if the judge refused all the pods together."""
    leaving = arrays.largest_first(
        [i for node in sorted(arrays.cluster.drain) for i in arrays.on[node]]
    )
    waiting = sorted(arrays.on[NOWHERE], key=lambda i: (-arrays.priority[i], arrays.volume[i]))
    fleet, hopeless, placed = arrays.in_use(), set(), False
    for item in leaving + waiting:
        key = (arrays.group.item(item), arrays.node.item(item))
        if key not in hopeless and clock.left:
            clock.spend(_TRY_SECONDS)
            if insert_or_open(arrays, item, fleet) and (at_once or arrays.commit()):
                placed = True
            else:
                hopeless.add(key)
                fleet = arrays.in_use()
    return arrays.commit() or not placed


def mend(arrays: PodArrays, clock: Clock) -> None:
    """Try single moves against each violation."""
    rules, placement = arrays.rules, arrays.placement
    if not rules.broken and not placement.victims() and not rules.cluster.drain:
        return
    for _, violation in list(rules.violations(placement, rules.whole)):
        hosts = violation.nodes or {n for g in violation.groups for n in placement.nodes_of[g]}
        items = [
            i for n in sorted(hosts) for i in arrays.on[n] if arrays.group[i] in violation.groups
        ]
        # A pod that has moved already moves on for free, and the fullest nodes are the likeliest.
        items.sort(
            key=lambda i: (
                arrays.home[i] == arrays.node[i],
                -placement.count(arrays.group.item(i), arrays.node.item(i)),
            )
        )
        left, misses = violation.excess, 0
        for item in items:
            if not left or misses > _MEND_TRIES or not clock.left:
                break
            mended = _mend_by(arrays, item, clock)
            left, misses = left - mended, misses + (not mended)


def _mend_by(arrays: PodArrays, item: int, clock: Clock) -> bool:
    allowed = arrays.allowed[arrays.mask[item]] & (overflow(arrays, item) == 0)
    allowed[arrays.node[item]] = False
    scores = np.where(arrays.in_use(), alignment(arrays, item), -np.append(arrays.prices, 0) - 1e3)
    for tries, node in enumerate(ranked(arrays, scores, allowed)):
        clock.spend(_TRY_SECONDS)
        if arrays.shift([(item, node)]) and arrays.commit():
            return True
        if tries > 2 * _MEND_TRIES:
            break
    return False


def vacate(arrays: PodArrays, clock: Clock) -> None:
    """Empty one node at a time, those first that save most for their load, or for their moves."""
    placement, limit = arrays.placement, arrays.rules.options.max_moves
    hosts = arrays.node[: arrays.items]
    at_home = hosts[(hosts != NOWHERE) & (hosts == arrays.home[: arrays.items])]
    moves = np.bincount(at_home, minlength=arrays.nodes)
    fleet = arrays.in_use()
    load = np.bincount(
        hosts[hosts != NOWHERE], arrays.volume[: arrays.items][hosts != NOWHERE], arrays.nodes
    )
    effort = load + 1e-3 if limit is None else moves + 0.1
    order = [
        node
        for node in np.argsort(-arrays.prices / effort, kind="stable").tolist()
        if arrays.on[node] and not arrays.held[node]
    ]
    # Nodes whose turn may come take pods only if no other does.
    last_resort = np.zeros(arrays.nodes + 1, dtype=bool)
    within_reach = np.cumsum(moves[order]) <= (arrays.items // 2 if limit is None else 1.2 * limit)
    last_resort[np.array(order, dtype=np.int64)[within_reach]] = True
    for node in order:
        if not clock.left:
            return
        if limit is not None and placement.moves + moves[node] > limit:
            continue
        fleet[node] = False
        items = arrays.largest_first(list(arrays.on[node]))
        clock.spend(_TRY_SECONDS * len(items) / 2)
        if not all(
            insert(arrays, item, fleet & ~last_resort) or insert(arrays, item, fleet)
            for item in items
        ):
            arrays.undo()
        fleet[node] = not arrays.commit()


def polish(arrays: PodArrays, rng: Generator, clock: Clock) -> None:
    """Move or swap pods where they fit, to undo a move or to lower a soft cost."""
    fleet = arrays.in_use()
    hosts, homes = arrays.node[: arrays.items], arrays.home[: arrays.items]
    costly = np.zeros(len(arrays.cluster.groups), dtype=bool)
    if arrays.move_check.soft:
        groups = np.unique(arrays.group[: arrays.items]).tolist()
        costly[groups] = [bool(arrays.move_check.watch(group).costers) for group in groups]
    can_go_home = fleet[homes] & (homes != hosts)
    worth_trying = (hosts != NOWHERE) & (can_go_home | costly[arrays.group[: arrays.items]])
    for item in rng.permutation(np.flatnonzero(worth_trying)).tolist():
        if not clock.left:
            return
        clock.spend(_TRY_SECONDS)
        node, home = arrays.node.item(item), arrays.home.item(item)
        partners = np.array(
            [*arrays.on[home], arrays.items + home] if fleet[home] else [], np.int64
        )
        if costly[arrays.group[item]]:
            drawn = rng.integers(arrays.items + arrays.nodes, size=_SWAP_PARTNERS)
            partners = np.concatenate([partners, drawn])
        others = arrays.node[partners]
        flow = arrays.size[:, item, None] - arrays.size[:, partners]
        fit = ((flow <= arrays.free[:, others]) & (-flow <= arrays.free[:, node, None])).all(0)
        partners = partners[
            fit & ((arrays.group[partners] != arrays.group[item]) | (partners >= arrays.items))
        ]
        costs = swap_costs(arrays, np.array([item]), node, partners, fleet)[0]
        for column in np.argsort(costs, kind="stable")[:_SWAP_TRIES].tolist():
            partner = partners.item(column)
            moves = [(item, arrays.node.item(partner))] + [(partner, node)] * (
                partner < arrays.items
            )
            if np.isfinite(costs[column]) and arrays.shift(moves, -costs[column]):
                arrays.commit()
                break
