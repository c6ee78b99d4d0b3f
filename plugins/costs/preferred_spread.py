"""PodTopologySpread, for `whenUnsatisfiable: ScheduleAnyway`."""

from collections import Counter

from kubeplace.models.cluster import Tally
from kubeplace.models.placement import Placement, Scope
from kubeplace.plugins.base import IndexedPlugin
from kubeplace.plugins.fragment import Expr, Fragment
from kubeplace.plugins.hints import Hints
from kubeplace.plugins.shared.preferences import UNWEIGHTED_COST, outside
from kubeplace.plugins.shared.spread_domains import SpreadRule, spread_rules


class PreferredSpread(IndexedPlugin[SpreadRule]):
    """Each pod too many or too few for a band as wide as maxSkew costs, where the band fits best.

    That is nothing exactly if the skew is within maxSkew. Measured from the emptiest domain
    instead, emptying one node would put a pod on each of the others at fault.
    """

    name = "PodTopologySpread"
    uses_metadata = False

    def prepare(self) -> None:
        cluster = self.cluster
        self.strays: dict[SpreadRule, Tally | None] = {}  # owners on nodes without the key
        for rule in spread_rules(cluster, hard=False):
            counted_owners = rule.owners.groups & rule.counted.groups
            owners = [group for group in counted_owners if cluster.groups[group].blocks_scale_down]
            crowded = cluster.size(rule.counted.groups) > rule.spread.max_skew
            if owners and crowded and len(rule.counted.topology.members) > 1:
                self.strays[rule] = outside(cluster, owners, rule.counted.topology)
        self.index((rule, rule.counted.groups) for rule in self.strays)

    def cost(self, placement: Placement, scope: Scope) -> int:
        pods = 0
        for rule in self.touched(scope.groups):
            counts, width = placement.counts(rule.counted), rule.spread.max_skew
            if max(counts.values(), default=0) > width:
                pods += _outside_band(counts, len(rule.counted.topology.members), width)
            if strays := self.strays[rule]:
                pods += sum(count for _, count in placement.occupied(strays, scope))
        return UNWEIGHTED_COST * pods

    def hints(self) -> Hints:
        return Hints(exact=True)

    def encode(self, fragment: Fragment) -> None:
        for rule in self.touched(fragment.groups):
            counts, domains = fragment.tally(rule.counted), len(rule.counted.topology.members)
            most = self.cluster.size(rule.counted.groups)
            # Domains with the same constant count share their variables.
            constant = Counter(count for count in counts.values() if isinstance(count, int))
            constant[0] += domains - len(counts)
            levels: list[tuple[Expr, int]] = [*constant.items()]
            levels += [(count, 1) for count in counts.values() if not isinstance(count, int)]
            low = fragment.model.new_int_var(0, most, "")
            for count, times in levels:
                off = fragment.above_zero(count - low - rule.spread.max_skew, most=most)
                fragment.model.add(off >= low - count)
                fragment.charge(UNWEIGHTED_COST * times * off)
            if strays := self.strays[rule]:
                fragment.charge(UNWEIGHTED_COST * sum(fragment.tally(strays).values()))


def _outside_band(counts: dict[int, int], domains: int, width: int) -> int:
    levels = Counter(counts.values())
    levels[0] = domains - len(counts)
    # The best lower edge is a median of the points at which a domain enters or leaves the band.
    edges = sorted((count - less, times) for count, times in levels.items() for less in (0, width))
    low = passed = 0
    for edge, times in edges:
        if (passed := passed + times) >= domains:
            low = max(0, edge)
            break
    return sum(times * max(0, count - low - width, low - count) for count, times in levels.items())
