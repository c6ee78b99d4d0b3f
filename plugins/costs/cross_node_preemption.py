"""CrossNodePreemption: pods on any nodes may be evicted for a pending pod, within budgets."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ortools.sat.python.cp_model import LinearExpr

from kubeplace.models.cluster import Cluster
from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import BuiltIn, Violation
from kubeplace.plugins.fragment import Expr, Fragment

VictimScore = tuple[float, int, int]  # highest priority, count, sum of priorities


def victim_score(cluster: Cluster, victims: Mapping[int, int]) -> VictimScore:
    """Rank a set of victims, given as replicas by group. Lower is better."""
    priorities = [(cluster.groups[group].priority, count) for group, count in victims.items()]
    return (
        max((priority for priority, _ in priorities), default=-float("inf")),
        sum(victims.values()),
        sum(priority * count for priority, count in priorities),
    )


class CrossNodePreemption(BuiltIn):
    """The other plugins' fragments decide whom it takes: a victim is a replica left absent."""

    def prepare(self) -> None:
        self.covered: dict[str, list[int]] = defaultdict(list)
        for number, group in enumerate(self.cluster.groups):
            if group.budget and group.evictable:
                self.covered[group.budget].append(number)

    def may_evict(self, victim: int, pod: int) -> bool:
        groups = self.cluster.groups
        return (
            groups[victim].evictable
            and groups[victim].priority < groups[pod].priority
            and self.cluster.pod(pod).spec.preempts
        )

    def refusal(self, placement: Placement, group: int, node: int) -> None:
        """Arrivals spend no budget."""

    def violations(self, placement: Placement, scope: Scope) -> Iterator[Violation]:
        groups = self.cluster.groups
        for budget in {groups[g].budget or "" for g in scope.groups if g in placement.unassigned}:
            evicted = sum(
                placement.unassigned.get(group, 0) for group in self.covered.get(budget, ())
            )
            if evicted and evicted > (allowed := self.cluster.allowances[budget]):
                reason = f"{evicted} evictions, the budget allows {allowed}"
                yield Violation(budget, budget, reason, evicted - allowed, self.covered[budget])

    def encode(self, fragment: Fragment) -> None:
        for budget in sorted({self.cluster.groups[g].budget or "" for g in fragment.groups}):
            if budget in self.covered:
                evicted = fragment.removed(self.covered[budget])
                fragment.limit(budget, evicted, self.cluster.allowances[budget])

    def encode_score(self, fragment: Fragment) -> tuple[Expr, Expr]:
        """Return two values to minimize in turn, which rank victims as `victim_score` does."""
        groups, model = self.cluster.groups, fragment.model
        victims = self.victims(fragment)
        elsewhere = [
            groups[g].priority for g in fragment.fixed.victims() if g not in fragment.groups
        ]
        weight = 1 + sum(len(groups[group].pods) for group in victims)
        highest: list[Expr] = []  # one literal a priority: some victim has this one, or a higher
        for priority in sorted({groups[group].priority for group in victims}, reverse=True):
            if elsewhere and priority <= max(elsewhere):
                break
            reached = model.new_bool_var("")
            for group, count in victims.items():
                if groups[group].priority == priority:
                    model.add(count <= len(groups[group].pods) * reached)
            if highest:
                model.add(reached >= highest[-1])
            highest.append(reached)
        counts = list(victims.values())
        priorities = LinearExpr.weighted_sum(counts, [groups[g].priority for g in victims])
        return weight * LinearExpr.sum(highest) + LinearExpr.sum(counts), priorities

    def victims(self, fragment: Fragment) -> dict[int, Expr]:
        """Return how many are evicted of each open group that may lose any."""
        return {
            group: unassigned
            for group, unassigned in fragment.unassigned.items()
            if not self.cluster.groups[group].pending
            and (not isinstance(unassigned, int) or unassigned)
        }
