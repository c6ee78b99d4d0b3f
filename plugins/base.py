"""The plugin protocol: one rule, stated once for CP-SAT and once without a solver."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from kubeplace.models.cluster import Cluster, Tally
from kubeplace.models.config import Settings
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.topology import Mask

if TYPE_CHECKING:
    from kubeplace.plugins.fragment import Fragment


class Violation(NamedTuple):
    key: Hashable  # the same for the same limit in every placement, and in `Fragment.limit`
    subject: str
    reason: str
    excess: int = 1
    groups: Collection[int] = ()  # whose moves could mend it
    nodes: Collection[int] = ()  # where they are; all of their nodes if empty
    leeway: int = 0  # how much worse than in the input evictions and drains may leave it


class Links(NamedTuple):
    """Steps may share a wave only if neither writes a key that the other reads."""

    reads: Collection[Any] = ()
    writes: Collection[Any] = ()


class Blockers(NamedTuple):
    """At least this many of the tally's pods must leave the node's domain."""

    tally: Tally
    must_go: int


class Share(NamedTuple):
    """Of this group, about this many replicas have to run on these nodes."""

    group: int
    nodes: Mask
    replicas: int


class Slots(NamedTuple):
    """No node takes more than this many pods of these groups together."""

    groups: Collection[int]
    per_node: int


class Plugin:
    """Override only the parts that your rule has. Groups and nodes are numbers in `cluster`.

    Each run works on its own shallow copy of the object, so `prepare` may store what it likes.
    """

    name: ClassVar[str]  # by default the class's
    enabled_by_default: ClassVar[bool] = True
    Args: ClassVar[type[Settings]] = Settings  # what `args` in a configuration may hold
    advisory: ClassVar[bool] = False  # kube-scheduler would not refuse what this refuses
    breaks_ties: ClassVar[bool] = False  # its cost counts only between otherwise equal plans

    cluster: Cluster
    args: Any = None

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    # Before pods are grouped.

    def signature(self, pod: Pod) -> Hashable:
        """Return what the rule tells pods apart by, beyond their namespace, owner and spec."""
        return frozenset(pod.labels.items()), frozenset(pod.annotations.items())

    def holds(self, snapshot: Snapshot) -> Mapping[str, Hold]:
        """Name the pods, as `namespace/name`, that the rule cannot judge on another node."""
        return {}

    # Once `cluster` and `args` are set.

    def prepare(self) -> None:
        """Compute what the other methods share."""

    def concerns(self, group: int) -> bool:
        """Return False to be spared all questions about a group."""
        return True

    # The twin.

    def mask(self, group: int) -> Mask | None:
        """Return the nodes that the group may enter whatever else runs there; None for all."""
        return None

    def reason(self, group: int, node: int) -> str:
        """Say why `mask` leaves this node out."""
        return "the node is not allowed for this pod"

    def refusal(self, placement: Placement, group: int, node: int) -> str | None:
        """Say why one more replica may not enter the node now. By default: it adds a violation."""
        scope = Scope((group,), (node,))
        before = {found.key: found.excess for found in self.violations(placement, scope)}
        placement.add(group, node)
        after = list(self.violations(placement, scope))
        placement.add(group, node, -1)
        return next((v.reason for v in after if v.excess > before.get(v.key, 0)), None)

    def violations(self, placement: Placement, scope: Scope) -> Iterable[Violation]:
        """Yield, once each, at least all that a change within the scope could affect."""
        return ()

    def cost(self, placement: Placement, scope: Scope) -> int:
        """Sum at least all costs that a change within the scope could affect, in MICRO units."""
        return 0

    # The fragment.

    def encode(self, fragment: "Fragment") -> None:
        """Add constraints and costs. Masks need none: they decide which variables exist."""

    # What the sequencer and the heuristics cannot find out for themselves.

    def links(self, group: int) -> Links:
        """Needed only if another pod's departure can turn an admission into a refusal."""
        return Links()

    def watched(self, group: int) -> Sequence[Tally] | None:
        """Name what `refusal` counts, to spare the verifier trying every order of linked steps.

        For each tally, the worst order has to be one that fills the node's domain and empties
        another, or one that empties the node's domain and fills the rest.
        """
        return None

    def entangles(self, group: int) -> bool:
        """Whether a move that passes `refusal` could still add a violation."""
        return True

    def blockers(self, placement: Placement, group: int, node: int) -> list[Blockers] | None:
        """Name all pods whose eviction could matter, so that preemption need not try the rest.

        Asked if the plugin refuses the pod or links it. None means that any pod might matter.
        """
        return None

    def shares(self, placement: Placement) -> Iterable[Share]:
        return ()

    def slots(self) -> Iterable[Slots]:
        return ()


class BuiltIn(Plugin):
    """A plugin that reads only what groups are made by, and whose refusals keep its rule."""

    def signature(self, pod: Pod) -> Hashable:
        return None

    def entangles(self, group: int) -> bool:
        return False

    def overlooks_nominees(self, placement: Placement, group: int) -> bool:
        """Whether kube-scheduler skips the filter before it has added the nominated pods."""
        return False


def overrides(plugin: Plugin, method: str) -> bool:
    return getattr(type(plugin), method) is not getattr(Plugin, method)
