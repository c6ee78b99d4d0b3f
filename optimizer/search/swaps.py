"""Which items may trade places, and what that costs in moves."""

import numpy as np

from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats, Ints
from kubeplace.optimizer.search.pod_arrays import Board
from kubeplace.optimizer.waves.steps import NOWHERE


def swap_costs(board: Board, movers: Ints, node: int, partners: Ints, fleet: Mask) -> Floats:
    """[mover, partner], for movers on `node`: infinite where the twins need not be asked."""
    hosts, blank = board.node[partners], partners >= board.items
    homes, their_homes = board.home[movers][:, None], board.home[partners]
    their_moves = ((their_homes != node).astype(np.int8) - (their_homes != hosts)) * ~blank
    moves = (hosts != homes).astype(np.int8) - (homes != node) + their_moves
    guard, groups, their_groups = board.guard, board.group[movers], board.group[partners]
    here, there = guard.kind[node], guard.kind[hosts]
    willing = (
        board.allowed[board.mask[partners], node] & ~guard.discouraged[their_groups, there, here]
    )
    willing = (willing | blank) & fleet[hosts] & (hosts != node)
    allowed = board.allowed[board.mask[movers][:, None], hosts] & willing
    allowed &= ~guard.discouraged[groups, here][:, there]
    if guard.unwieldy.any():
        settled = guard.unwieldy[groups][:, None] & (homes == node)
        theirs = guard.unwieldy[their_groups] & (their_homes == hosts) & ~blank
        # Such a pod goes only where there is room for it before anything leaves.
        fits = (board.size[:, movers, None] <= board.free[:, None, hosts]).all(0)
        allowed &= (fits | ~settled) & ~theirs
    if (limit := board.rules.options.max_moves) is not None:
        allowed &= moves <= limit - board.placement.moves
    if board.on[NOWHERE]:  # a pod may give its place only to a waiting one of its own priority
        peers = board.priority[movers][:, None] == board.priority[partners]
        allowed &= (hosts != NOWHERE) | (peers & board.pending[partners])
    return np.where(allowed, moves * board.move_cost, np.inf)
