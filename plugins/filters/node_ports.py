"""NodePorts: a host port serves one pod for each protocol and address."""

from collections import defaultdict

from kubeplace.plugins.shared.exclusion import Exclusion

_ANY_ADDRESS = "0.0.0.0"  # `::` is an ordinary address to the scheduler


class NodePorts(Exclusion):
    def prepare(self) -> None:
        super().prepare()
        cluster = self.cluster
        listeners: dict[tuple[int, str], dict[str, list[int]]] = defaultdict(dict)
        for group in range(len(cluster.groups)):
            for port, protocol, address in cluster.pod(group).spec.host_ports:
                listeners[port, protocol].setdefault(address, []).append(group)
        for (port, protocol), by_address in listeners.items():
            for address, owners in by_address.items():
                thing = f"host port {port}/{protocol}"
                if address == _ANY_ADDRESS:
                    users = {group for groups in by_address.values() for group in groups}
                    self.reserve(thing, owners, users, cluster.index.by_name)
                else:
                    self.reserve(f"{thing} on {address}", owners, owners, cluster.index.by_name)
