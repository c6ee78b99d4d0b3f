"""SocketQuadPlugin: pairwise interference is a cost, and two limits on it are hard."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, lru_cache
from typing import Annotated

import numpy as np
from ortools.sat.python.cp_model import LinearExpr
from pydantic import Field

from kubeplace.models.config import Settings
from kubeplace.models.errors import InputError
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Pod
from kubeplace.plugins.base import Plugin, Violation
from kubeplace.plugins.fragment import Expr, Fragment
from kubeplace.plugins.hints import Blockers, Capacity, Hints, Slots
from kubeplace.plugins.shared.interference import DEFAULT_MATRIX, InterferenceModel, MatrixModel

_COST_PER_ATTACK = 10_000  # 0.01 an hour
_MOST_ATTACK = 10_000
_MOST_MIXES = 330  # on one node: seven kinds at the default limit
_REMEMBERED_MIXES = 2**16  # a search asks about the same few again and again

Mix = tuple[tuple[int, int], ...]  # (kind, replicas), in order; a kind may come more than once


class SocketQuadArgs(Settings):
    label: str = Field(default="category", description="Pods with this label are tracked.")
    matrix: dict[str, dict[str, Annotated[float, Field(ge=0, le=_MOST_ATTACK)]]] = Field(
        default=DEFAULT_MATRIX, description="The slowdown, by attacker and then by occupant."
    )
    max_pods: int = Field(default=4, ge=1, le=10_000, description="Tracked pods on a node.")
    max_attack: float = Field(default=30, ge=0, le=1e9, description="One pod's summed attack.")


class SocketQuadPlugin(Plugin):
    """Tracked pods that the model cannot tell apart are one kind, named by its first group."""

    enabled_by_default = False
    Args = SocketQuadArgs

    def __init__(self, model: InterferenceModel | None = None) -> None:
        self.own_model = model

    def signature(self, pod: Pod) -> Hashable:
        if self.args.label not in pod.labels:
            return None
        return super().signature(pod) if self.own_model else pod.labels[self.args.label]

    def prepare(self) -> None:
        cluster, label = self.cluster, self.args.label
        self.model = self.own_model or MatrixModel(self.args.matrix, label)
        self.most_attack = round(self.args.max_attack * self.model.multiplier)
        self.attack = cache(self._attack)
        self.mix_price = lru_cache(_REMEMBERED_MIXES)(self._mix_price)
        self.mix_refusal = lru_cache(_REMEMBERED_MIXES)(self._mix_refusal)
        self.kind: dict[int, int] = {}
        first: dict[Hashable, int] = {}
        for group in range(len(cluster.groups)):
            if label in (pod := cluster.pod(group)).labels:
                rest = (pod.namespace, pod.owner, pod.spec) if self.own_model else None
                key = (self.signature(pod), rest)
                self.kind[group] = first.setdefault(key, group)
        self.tracked = cluster.tally(self.kind, cluster.index.by_name)
        unknown = {cluster.pod(kind).labels[label] for kind in first.values()} - {*self.args.matrix}
        if unknown and not self.own_model:
            cluster.notices.append(
                f"The interference matrix has no row for {label} {', '.join(sorted(unknown))}: "
                "such pods count towards the limit of a node but attack nothing."
            )

    def _attack(self, attacker: int, occupant: int) -> int:
        pods = self.cluster.pod(attacker), self.cluster.pod(occupant)
        attack = self.model.attack(*pods)
        if not 0 <= attack <= _MOST_ATTACK:
            raise InputError(
                f"The interference model gives {attack} for {pods[0].key} beside {pods[1].key}. "
                f"Return a number from 0 to {_MOST_ATTACK}."
            )
        return round(attack * self.model.multiplier)

    def _price(self, attacker: int, occupant: int) -> int:
        return round(_COST_PER_ATTACK * self.attack(attacker, occupant) / self.model.multiplier)

    def concerns(self, group: int) -> bool:
        return group in self.kind

    def _mix_on(self, placement: Placement, node: int) -> Mix:
        kind = self.kind
        mix = [(kind[group], n) for group, n in placement.groups_on[node].items() if group in kind]
        mix.sort()
        return tuple(mix)

    def _broken(self, kinds: Counter[int]) -> Iterator[tuple[int | None, int, str]]:
        if (total := kinds.total()) > self.args.max_pods:
            reason = f"{total} pods with the label {self.args.label}"
            yield None, total - self.args.max_pods, f"{reason}, the limit is {self.args.max_pods}"
        for a in kinds:
            attack = sum(self.attack(a, b) * (count - (a == b)) for b, count in kinds.items())
            if attack > self.most_attack:
                reason = f"a summed attack of {attack / self.model.multiplier:g}"
                yield a, 1, f"{reason}, the limit is {self.args.max_attack:g}"

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        return self.mix_refusal(self._mix_on(placement, node), self.kind[group])

    def _mix_refusal(self, mix: Mix, arriving: int) -> str | None:
        kinds = _counted((*mix, (arriving, 1)))
        return next((f"would make {reason}" for *_, reason in self._broken(kinds)), None)

    def blockers(self, placement: Placement, group: int, node: int) -> list[Blockers]:
        over = placement.counts(self.tracked).get(node, 0) + 1 - self.args.max_pods
        return [Blockers(self.tracked, max(1, over))]

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        for node in scope.nodes:
            for kind, excess, reason in self._broken(_counted(self._mix_on(placement, node))):
                groups = self.kind.keys() & placement.groups_on[node].keys()
                name = self.cluster.nodes[node].name
                yield Violation((node, kind), name, reason, excess, groups, (node,))

    def cost(self, placement: Placement, scope: Scope) -> int:
        total = 0
        for node in scope.nodes:
            total += self.mix_price(self._mix_on(placement, node))
        return total

    def _mix_price(self, mix: Mix) -> int:
        pairs = sum(self._price(a, b) * m * n for a, m in mix for b, n in mix)
        return pairs - sum(self._price(a, a) * n for a, n in mix)  # no pod attacks itself

    def slots(self) -> Iterator[Slots]:
        yield Slots(self.tracked.groups, self.args.max_pods)

    def capacities(self) -> Iterator[Capacity]:
        demand = np.array([group in self.kind for group in range(len(self.cluster.groups))])
        room = np.full(len(self.cluster.nodes), self.args.max_pods, dtype=np.int64)
        yield Capacity(demand.astype(np.int64), room)

    def _only_count_binds(self) -> bool:
        """Whether no pod's attack can pass its limit on a node that is within `max_pods`."""
        if self.own_model:
            return False
        attacks = (attack for row in self.args.matrix.values() for attack in row.values())
        worst = round(max(attacks, default=0) * self.model.multiplier)
        return bool(worst * (self.args.max_pods - 1) <= self.most_attack)

    def hints(self) -> Hints:
        return Hints(
            capacities=self.capacities if self._only_count_binds() else None,
            slots=self.slots,
            blockers=self.blockers,
            refusal_suffices=True,
            ignores_node_labels=True,
            exact=True,
        )

    def encode(self, fragment: Fragment) -> None:
        for node, cells in fragment.cells(self.tracked).items():
            members: dict[int, list[int]] = defaultdict(list)
            for group in sorted({*fragment.nodes[node], *fragment.fixed.groups_on[node]}):
                if group in self.kind:
                    members[self.kind[group]].append(group)
            counts = {kind: fragment.total(groups, node) for kind, groups in members.items()}
            total = sum(counts.values())
            fragment.limit((node, None), total, self.args.max_pods)
            arrival = fragment.arrival(cells)
            fragment.model.add(total <= self.args.max_pods).only_enforce_if(arrival)
            most = self.args.max_pods + fragment.baseline.get((node, None), 0)
            for a in members:
                if max(self.attack(a, b) for b in counts) * (most - 1) > self.most_attack:
                    attack = sum(self.attack(a, b) * (n - (a == b)) for b, n in counts.items())
                    present = fragment.at_least(counts[a])
                    over = fragment.at_least(attack, self.most_attack + 1)
                    fragment.limit((node, a), over, 0, present)
                    fragment.model.add_bool_or([~over, ~present, ~arrival])
            sizes = {
                kind: sum(
                    fragment.ceilings.get((g, node), 0) + fragment.fixed.count(g, node)
                    for g in groups
                )
                for kind, groups in members.items()
            }
            if mixes := _mixes(sizes, most):
                holders = (
                    self.cluster.groups[g].blocks_scale_down for gs in members.values() for g in gs
                )
                in_use = fragment.in_use(node) if all(holders) else 1
                self._charge_mixes(fragment, counts, mixes, in_use)
            else:
                self._charge_pods(fragment, counts, sizes, most)

    def _charge_mixes(
        self, fragment: Fragment, counts: dict[int, Expr], mixes: list[Counter[int]], in_use: Expr
    ) -> None:
        """One literal for each mix that the node could run: no encoding bounds the cost better."""
        chosen = [fragment.model.new_bool_var("") for _ in mixes]
        fragment.model.add(LinearExpr.sum(chosen) <= in_use)
        for kind, count in counts.items():
            fragment.model.add(count == LinearExpr.weighted_sum(chosen, [m[kind] for m in mixes]))
        prices = [
            sum(self._price(a, b) * mix[a] * (mix[b] - (a == b)) for a in mix for b in mix)
            for mix in mixes
        ]
        fragment.charge(LinearExpr.weighted_sum(chosen, prices))

    def _charge_pods(
        self, fragment: Fragment, counts: dict[int, Expr], sizes: dict[int, int], most: int
    ) -> None:
        """Each pod of a kind, if it is there, pays for its attacks on all the others."""
        costs: list[Expr] = []
        for a in counts:
            price = sum(self._price(a, b) * (count - (a == b)) for b, count in counts.items())
            dearest = max(self._price(a, b) for b in counts) * most
            for nth in range(1, min(most, sizes[a]) + 1):
                there = fragment.at_least(counts[a], nth)
                costs.append(fragment.above_zero(price, there, most=dearest))
        fragment.charge(sum(costs))
        self._encode_crowding(fragment, list(counts), sum(counts.values()), sum(costs), most)

    def _encode_crowding(
        self, fragment: Fragment, kinds: list[int], total: Expr, cost: Expr, most: int
    ) -> None:
        """Redundant, but proofs need it: n pods make n(n-1) pairs, whose tangents are linear."""
        cheapest = min(self._price(a, b) for a in kinds for b in kinds)
        for n in range(1, min(most, 16)):
            fragment.model.add(cost >= cheapest * (2 * n * total - n * (n + 1)))


def _counted(mix: Mix) -> Counter[int]:
    kinds: Counter[int] = Counter()
    for kind, replicas in mix:
        kinds[kind] += replicas
    return kinds


def _mixes(sizes: dict[int, int], most: int) -> list[Counter[int]]:
    """List the ways to take from 1 to `most` pods of these kinds; none if there are too many."""
    mixes: list[Counter[int]] = [Counter()]
    for kind, size in sizes.items():
        mixes = [
            mix + Counter({kind: count})
            for mix in mixes
            for count in range(min(size, most - mix.total()) + 1)
        ]
        if len(mixes) > _MOST_MIXES:
            return []
    return mixes[1:]
