"""Questions about all nodes at once: which match a selector, and which share a domain."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from kubeplace.models.node import Node, Taint
from kubeplace.models.pod import PodSpec, Toleration
from kubeplace.models.selectors import NodeTerm, Requirement, Selector

Mask = NDArray[np.bool_]  # one entry a node; shared, so never changed in place
NO_DOMAIN = -1
FEW_DOMAINS = 8  # up to here domains are like zones, and beyond like hosts


class Topology:
    """Nodes divided into numbered domains, such as zones."""

    def __init__(self, key: str, names: Sequence[str], array: NDArray[np.int64]) -> None:
        self.key = key
        self.names = names
        self.array = array
        self.domain: list[int] = array.tolist()  # by node; a list is quicker to index
        self._narrowed: dict[bytes, Topology] = {}

    @cached_property
    def labelled(self) -> Mask:
        return self.array > NO_DOMAIN

    @cached_property
    def members(self) -> dict[int, list[int]]:
        """The nodes of each domain that has any."""
        members: dict[int, list[int]] = {}
        for node, domain in enumerate(self.domain):
            if domain != NO_DOMAIN:
                members.setdefault(domain, []).append(node)
        return members

    def within(self, nodes: Mask) -> "Topology":
        """Return the same domains, with all other nodes left out."""
        key = np.packbits(nodes).tobytes()
        if key not in self._narrowed:
            array = np.where(nodes, self.array, NO_DOMAIN)
            same = np.array_equal(array, self.array)
            self._narrowed[key] = self if same else Topology(self.key, self.names, array)
        return self._narrowed[key]

    def verdicts(self, rule: Requirement) -> Mask:
        """Judge each domain's name, and last the absent label, which NO_DOMAIN indexes."""
        if rule.operator in ("Gt", "Lt"):
            return np.array([*map(rule.accepts, self.names), rule.accepts(None)])
        # All names that the rule does not list fare alike, and hosts have thousands.
        verdicts = np.full(len(self.names) + 1, rule.operator in ("NotIn", "Exists"))
        for value in self._numbers.keys() & rule.values:
            verdicts[self._numbers[value]] = rule.accepts(value)
        verdicts[NO_DOMAIN] = rule.accepts(None)
        return verdicts

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def describe(self, domain: int) -> str:
        return f"{self.key}={self.names[domain]}"


class NodeIndex:
    """Answers are cached, so that groups with the same node rules share one mask."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self.all: Mask = np.ones(len(nodes), dtype=bool)
        self.by_name = Topology("node", [node.name for node in nodes], np.arange(len(nodes)))
        self.whole = Topology("cluster", ["all"], np.zeros(len(nodes), dtype=np.int64))
        self.topology = cache(self._topology)
        self.matching = cache(self._matching)
        self.matching_any = cache(self._matching_any)
        self.tolerated_by = cache(self._tolerated_by)

    def selected_by(self, spec: PodSpec) -> Mask:
        """Return the nodes that pass the nodeSelector and the required node affinity."""
        selected = self.matching(spec.node_selector)
        if spec.node_affinity is None:
            return selected
        return selected & self.matching_any(spec.node_affinity)

    def _topology(self, key: str) -> Topology:
        numbers: dict[str, int] = {}
        domains = [
            numbers.setdefault(node.labels[key], len(numbers)) if key in node.labels else NO_DOMAIN
            for node in self._nodes
        ]
        return Topology(key, list(numbers), np.array(domains, dtype=np.int64))

    def _matching(self, selector: Selector, fields: bool = False) -> Mask:
        mask = self.all
        for rule in selector.requirements:
            topology = self.by_name if fields else self.topology(rule.key)
            mask = mask & topology.verdicts(rule)[topology.array]
        return mask

    def _matching_any(self, terms: tuple[NodeTerm, ...]) -> Mask:
        mask = ~self.all
        for term in terms:
            if term.labels.requirements or term.fields.requirements:
                mask |= self.matching(term.labels) & self.matching(term.fields, fields=True)
        return mask

    @cached_property
    def _tainted(self) -> dict[Taint, list[int]]:
        tainted: dict[Taint, list[int]] = {}
        for index, node in enumerate(self._nodes):
            for taint in node.taints:
                if taint.effect != "PreferNoSchedule":
                    tainted.setdefault(taint, []).append(index)
        return tainted

    def _tolerated_by(self, tolerations: tuple[Toleration, ...]) -> Mask:
        mask = self.all.copy()
        for taint, nodes in self._tainted.items():
            if not taint.tolerated_by(tolerations):
                mask[nodes] = False
        return mask
