"""The plugin protocol: one rule, stated once for CP-SAT and once without a solver."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from kubeplace.models.cluster import Cluster
from kubeplace.models.config import Settings
from kubeplace.models.placement import Placement, Scope
from kubeplace.models.pod import Pod
from kubeplace.models.results import Hold
from kubeplace.models.snapshot import Snapshot
from kubeplace.models.topology import Mask
from kubeplace.plugins.hints import Hints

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
    """Without the hint `counted`, a step shares no wave with one that writes a key it reads."""

    reads: Collection[Any] = ()
    writes: Collection[Any] = ()


class Plugin:
    """Override only the parts that your rule has. Groups and nodes are numbers in `cluster`.

    Each run works on its own shallow copy of the object, so `prepare` may store what it likes.
    """

    name: ClassVar[str]  # by default the class's
    enabled_by_default: ClassVar[bool] = True
    guard: ClassVar[bool] = False  # its default holds only under the `safe` policy
    risk: ClassVar[str | None] = None  # the kind of risk that its violations are, even if it is off
    allows_surge: ClassVar[bool] = False  # a spent budget does not hold a pod that can surge
    Args: ClassVar[type[Settings]] = Settings  # what `args` in a configuration may hold
    advisory: ClassVar[bool] = False  # kube-scheduler would not refuse what this refuses
    breaks_ties: ClassVar[bool] = False  # its cost counts only between otherwise equal plans
    uses_metadata: ClassVar[bool] = True  # it reads the labels or annotations of pods

    cluster: Cluster
    args: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__

    # Before pods are grouped.

    def signature(self, pod: Pod) -> Hashable:
        """Return what the rule tells pods apart by, beyond their namespace, owner and spec."""
        if not self.uses_metadata:
            return None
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

    # For the sequencer and the search.

    def links(self, group: int) -> Links:
        """Needed only if another pod's departure can turn an admission into a refusal."""
        return Links()

    def hints(self) -> Hints:
        """Return what the search may assume of the rule. It is asked once, after `prepare`."""
        return Hints()


R = TypeVar("R", bound=Hashable)


class IndexedPlugin(Plugin, Generic[R]):
    """A plugin made of rules that each bear on a few groups, which `prepare` names to `index`."""

    rules_of: dict[int, list[R]]

    def index(self, rules: Iterable[tuple[R, Iterable[int]]]) -> None:
        self.rules_of = {}
        for rule, groups in rules:
            for group in groups:
                self.rules_of.setdefault(group, []).append(rule)

    def concerns(self, group: int) -> bool:
        return group in self.rules_of

    def touched(self, groups: Iterable[int]) -> Iterable[R]:
        """Return the rules that bear on any of these groups, once each."""
        return dict.fromkeys(rule for group in groups for rule in self.rules_of.get(group, ()))


def overrides(plugin: Plugin, method: str) -> bool:
    return getattr(type(plugin), method) is not getattr(Plugin, method)
