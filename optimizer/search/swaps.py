"""Which items may trade places, and what that costs in moves."""

import numpy as np

from kubeplace.models.step import NOWHERE
from kubeplace.models.topology import Mask
from kubeplace.optimizer.node_selection.covering import Floats, Ints
from kubeplace.optimizer.search.pod_arrays import PodArrays


def swap_costs(arrays: PodArrays, movers: Ints, node: int, partners: Ints, chosen: Mask) -> Floats:
    """[mover, partner], for movers on `node`: infinite where the twins need not be asked."""
    hosts, blank = arrays.node[partners], partners >= arrays.items
    homes, their_homes = arrays.home[movers][:, None], arrays.home[partners]
    their_moves = ((their_homes != node).astype(np.int8) - (their_homes != hosts)) * ~blank
    moves = (hosts != homes).astype(np.int8) - (homes != node) + their_moves
    groups, their_groups = arrays.group[movers], arrays.group[partners]
    move_check = arrays.move_check
    here, there = move_check.kind[node], move_check.kind[hosts]
    willing = arrays.allowed[arrays.mask[partners], node]
    willing &= ~move_check.discouraged[their_groups, there, here]
    willing = (willing | blank) & chosen[hosts] & (hosts != node)
    allowed = arrays.allowed[arrays.mask[movers][:, None], hosts] & willing
    allowed &= ~move_check.discouraged[groups, here][:, there]
    if move_check.has_no_spare_node.any():
        settled = move_check.has_no_spare_node[groups][:, None] & (homes == node)
        theirs = move_check.has_no_spare_node[their_groups] & (their_homes == hosts) & ~blank
        # Such a pod goes only where there is room for it before anything leaves.
        fits = (arrays.size[:, movers, None] <= arrays.free[:, None, hosts]).all(0)
        allowed &= (fits | ~settled) & ~theirs
    if (limit := arrays.rules.options.max_moves) is not None:
        allowed &= moves <= limit - arrays.placement.moves
    if arrays.on[NOWHERE]:  # a pod may give its place only to a waiting one of its own priority
        peers = arrays.priority[movers][:, None] == arrays.priority[partners]
        allowed &= (hosts != NOWHERE) | (peers & arrays.pending[partners])
    return np.where(allowed, moves * arrays.move_cost, np.inf)
