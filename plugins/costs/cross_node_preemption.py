"""CrossNodePreemption: pods on any nodes may be evicted for a pending pod, within budgets."""

from collections import defaultdict
from collections.abc import Iterator

from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import Plugin, Violation
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints


class CrossNodePreemption(Plugin):
    """The other plugins' fragments decide whom it takes: a victim is a replica left unassigned."""

    uses_metadata = False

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
            and groups[pod].preempts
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

    def hints(self) -> Hints:
        return Hints(may_evict=self.may_evict, refuses_nothing=True, exact=True)

    def encode(self, fragment: Fragment) -> None:
        for budget in sorted({self.cluster.groups[g].budget or "" for g in fragment.groups}):
            if budget in self.covered:
                evicted = fragment.removed(self.covered[budget])
                fragment.limit(budget, evicted, self.cluster.allowances[budget])
