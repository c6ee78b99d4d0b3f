"""TrafficAffinity: traffic between workloads has a price where it leaves its node or its zone."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import Field

from kubeplace.models.cluster import MICRO, Tally
from kubeplace.models.config import Settings
from kubeplace.models.node import ZONE
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.wording import suggestion
from kubeplace.plugins.base import IndexedPlugin
from kubeplace.plugins.fragment import Fragment
from kubeplace.plugins.hints import Hints
from kubeplace.plugins.shared.preferences import outside


class Flow(Settings):
    client: str = Field(description="A workload, as namespace/name.")
    server: str = Field(description="The workload that it calls.")
    gb_per_hour: float = Field(ge=0, le=1e6, description="Both directions together.")


class TrafficArgs(Settings):
    flows: tuple[Flow, ...] = ()
    node_price: float = Field(default=0, ge=0, le=100, description="Of a GB that leaves its node.")
    zone_price: float = Field(default=0.02, ge=0, le=100, description="More, if also its zone.")


class _Rule(NamedTuple):
    """A domain pays for what its clients send beyond what its servers take."""

    clients: Tally
    sent: int  # by each client, as a price
    servers: Tally
    taken: int  # by each server


class TrafficAffinity(IndexedPlugin[_Rule]):
    """The replicas of a workload share its flows evenly, and near servers are called first."""

    enabled_by_default = False
    uses_metadata = False
    Args = TrafficArgs

    def prepare(self) -> None:
        self.index((rule, rule.clients.groups | rule.servers.groups) for rule in self._rules())

    def _rules(self) -> Iterator[_Rule]:
        cluster, args = self.cluster, self.args
        named: dict[str, list[int]] = {}
        for workload, groups in cluster.workloads.items():
            named.setdefault(str(workload), []).extend(groups)
        ends = {name for flow in args.flows for name in (flow.client, flow.server)}
        if unknown := sorted(ends - named.keys()):
            cluster.notices.append(
                f"TrafficAffinity leaves out the flows of workloads that have no pods here: "
                f"{len(unknown)}, such as {unknown[0]}. {suggestion(unknown[0], sorted(named))}"
            )
        prices = (
            (cluster.index.by_name, args.node_price),
            (cluster.index.topology(ZONE), args.zone_price),
        )
        totals: dict[tuple[str, str], float] = {}
        for flow in args.flows:
            if flow.client in named and flow.server in named and flow.client != flow.server:
                pair = flow.client, flow.server
                totals[pair] = totals.get(pair, 0) + flow.gb_per_hour
        for (client, server), gb_per_hour in totals.items():
            clients, servers = named[client], named[server]
            for topology, price in prices:
                sent = round(MICRO * price * gb_per_hour / cluster.size(clients))
                taken = -(-sent * cluster.size(clients) // cluster.size(servers))
                if sent and topology.members:
                    serving = cluster.tally(servers, topology)
                    yield _Rule(cluster.tally(clients, topology), sent, serving, taken)
                    if strays := outside(cluster, clients, topology):  # no server is near them
                        yield _Rule(strays, sent, cluster.tally((), strays.topology), 0)

    def cost(self, placement: Placement, scope: Scope) -> int:
        total = 0
        for rule in self.touched(scope.groups):
            servers = placement.counts(rule.servers)
            for domain, clients in placement.occupied(rule.clients, scope):
                total += max(0, rule.sent * clients - rule.taken * servers.get(domain, 0))
        return total

    def hints(self) -> Hints:
        return Hints(exact=True)

    def encode(self, fragment: Fragment) -> None:
        for rule in self.touched(fragment.groups):
            clients, servers = fragment.tally(rule.clients), fragment.tally(rule.servers)
            for domain in sorted({*fragment.cells(rule.clients), *fragment.cells(rule.servers)}):
                away = rule.sent * clients.get(domain, 0) - rule.taken * servers.get(domain, 0)
                fragment.charge(fragment.above_zero(away))
