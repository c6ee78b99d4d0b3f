"""Quick proposals that never overfill a node, and are small or are retried in small parts."""

import numpy as np
from numpy.random import Generator

from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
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

_TRY_SECONDS = 2e-4  # for a counted clock
_MEND_TRIES = 10  # pods that fail to mend a violation, before it is left to CP-SAT
_UNUSED_NODE = -1e3  # a score below that of every node in use
_LEAST_LOAD, _LEAST_MOVES = 1e-3, 0.1  # stand for 0 in a divisor
_REACH = 1.2  # times --max-moves, since some of the nodes will not empty
_SWAP_TRIES = 6  # of the swaps that the arrays allow, which are put to the rules


def fill(arrays: PodArrays, clock: Clock) -> None:
    """Move pods off the nodes to drain, then place the waiting pods that fit as things are."""
    if not _fill(arrays, clock, at_once=True):
        _fill(arrays, clock, at_once=False)


def _fill(arrays: PodArrays, clock: Clock, at_once: bool) -> bool:
    """Returns False if all the pods together were refused."""
    leaving = arrays.largest_first(
        [i for node in sorted(arrays.cluster.drain) for i in arrays.on[node]]
    )
    waiting = sorted(arrays.on[NOWHERE], key=lambda i: (-arrays.priority[i], arrays.volume[i]))
    chosen, hopeless, placed = arrays.in_use(), set(), False
    for item in leaving + waiting:
        key = (arrays.group.item(item), arrays.node.item(item))
        if key not in hopeless and clock.left:
            clock.spend(_TRY_SECONDS)
            if _insert_anywhere(arrays, item, chosen) and (at_once or arrays.commit()):
                placed = True
            else:
                hopeless.add(key)
                chosen = arrays.in_use()
    return arrays.commit() or not placed


def _insert_anywhere(arrays: PodArrays, item: int, chosen: Mask) -> bool:
    """Use the leeway that rules give to a pending or drained pod only if it has no other place."""
    check = arrays.move_check
    inserted = insert_or_open(arrays, item, chosen)
    if not inserted and check.concerned(arrays.group.item(item)).checkers:
        check.yielding = True
        inserted = insert_or_open(arrays, item, chosen)
        check.yielding = False
    return inserted


def mend(arrays: PodArrays, clock: Clock) -> None:
    """Try single moves against each violation."""
    rules, placement = arrays.rules, arrays.placement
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
    unused = _UNUSED_NODE - np.append(arrays.prices, 0)
    scores = np.where(arrays.in_use(), alignment(arrays, item), unused)
    for tries, node in enumerate(ranked(arrays, scores, allowed)):
        clock.spend(_TRY_SECONDS)
        if arrays.move([(item, node)]) and arrays.commit():
            return True
        if tries > 2 * _MEND_TRIES:
            break
    return False


def vacate(arrays: PodArrays, clock: Clock) -> None:
    """Empty one node at a time, those first that save most for their load, or for their moves."""
    placement, limit = arrays.placement, arrays.rules.options.max_moves
    placed = np.flatnonzero(arrays.node[: arrays.items] != NOWHERE)
    hosts, chosen = arrays.node[placed], arrays.in_use()
    moves = np.bincount(hosts[hosts == arrays.home[placed]], minlength=arrays.nodes)
    load = np.bincount(hosts, arrays.volume[placed], arrays.nodes)
    effort = load + _LEAST_LOAD if limit is None else moves + _LEAST_MOVES
    order = [
        node
        for node in np.argsort(-arrays.prices / effort, kind="stable").tolist()
        if arrays.on[node] and not arrays.held[node]
    ]
    # Nodes whose turn may come take pods only if no other does.
    last_resort = np.zeros(arrays.nodes + 1, dtype=bool)
    reach = arrays.items // 2 if limit is None else _REACH * limit
    last_resort[order] = np.cumsum(moves[order]) <= reach
    for node in order:
        if not clock.left:
            return
        if limit is not None and placement.moves + moves[node] > limit:
            continue
        chosen[node] = False
        items = arrays.largest_first(list(arrays.on[node]))
        clock.spend(_TRY_SECONDS * len(items) / 2)
        if not all(
            insert(arrays, item, chosen & ~last_resort) or insert(arrays, item, chosen)
            for item in items
        ):
            arrays.undo()
        chosen[node] = not arrays.commit()


def refine(arrays: PodArrays, rng: Generator, clock: Clock) -> None:
    """Undo moves: bring pods home where they fit, or in exchange for another."""
    chosen = arrays.in_use()
    hosts, homes = arrays.node[: arrays.items], arrays.home[: arrays.items]
    can_go_home = chosen[homes] & (homes != hosts) & (hosts != NOWHERE)
    for item in rng.permutation(np.flatnonzero(can_go_home)).tolist():
        if not clock.left:
            return
        clock.spend(_TRY_SECONDS)
        node, home = arrays.node.item(item), arrays.home.item(item)
        partners = np.array([*arrays.on[home], arrays.items + home], np.int64)
        others = arrays.node[partners]
        flow = arrays.size[:, item, None] - arrays.size[:, partners]
        fit = ((flow <= arrays.free[:, others]) & (-flow <= arrays.free[:, node, None])).all(0)
        partners = partners[
            fit & ((arrays.group[partners] != arrays.group[item]) | (partners >= arrays.items))
        ]
        costs = swap_costs(arrays, np.array([item]), node, partners, chosen)[0]
        costly = bool(arrays.move_check.concerned(arrays.group.item(item)).costers)
        for column in np.argsort(costs, kind="stable")[:_SWAP_TRIES].tolist():
            if costs[column] >= 0:
                break
            clock.spend(_TRY_SECONDS * costly)
            if arrays.swap(item, partners.item(column), -costs[column]):
                arrays.commit()
                break
