"""The rules that `random_cluster` gives a workload. Each adds to the keywords of `builders.pod`."""

import random
from dataclasses import dataclass, field

from tests import builders as b
from tests.builders import HOSTNAME, ZONE

RACK = "example.com/rack"
ZONES = ("a", "b", "c")
_KEYS = (HOSTNAME, HOSTNAME, ZONE, ZONE, RACK)


@dataclass
class Draft:
    rng: random.Random
    features: frozenset
    density: float
    nodes: list = field(default_factory=list)  # names
    apps: list = field(default_factory=list)
    objects: list = field(default_factory=list)

    def has(self, feature, chance=None):
        return feature in self.features and self.rng.random() < (chance or self.density)

    def some(self, items, most=2):
        """Draw one item, or now and then a few."""
        return self.rng.sample(items, self.rng.choice([1, 1, self.rng.randint(1, most)]))


def _resources(draft, app, options):
    init = b.container("init", {"cpu": draft.rng.choice([1, 2, 3])})
    sidecar = b.container("sidecar", {"cpu": "500m"}, restartPolicy="Always")
    only_limits = {"name": "main", "image": "app", "resources": {"limits": {"cpu": "2"}}}
    corners = [
        {"cpu": None},
        {"cpu": None, "memory": None},
        {"cpu": "0.9995"},
        {"requests": {"example.com/gpu": 1}},
        {"requests": {"ephemeral-storage": "6Gi"}},
        {"initContainers": [init]},
        {"initContainers": [init, sidecar]},
        {"initContainers": [sidecar, init]},
        {"overhead": {"cpu": "500m"}},
        {"containers": [only_limits]},
        {"resources": {"requests": {"cpu": "4"}}},
    ]
    for corner in draft.some(corners):
        options.update(corner)


def _tolerations(draft, app, options):
    options["tolerations"] = draft.some(
        [
            {"operator": "Exists"},
            {"operator": "Exists", "effect": "NoSchedule"},
            {"key": "team", "operator": "Exists"},
            {"key": "team"},
            {"key": "team", "value": "a"},
            {"key": "team", "value": "b", "effect": "NoSchedule"},
            {"key": "team", "value": "b", "effect": "NoExecute", "tolerationSeconds": 5},
            {"key": "gpu"},
            {"key": "slow"},
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
        ],
        3,
    )


def _add_affinity(options, addition):
    for kind, rules in addition.items():
        options.setdefault("affinity", {}).setdefault(kind, {}).update(rules)


def node_term(draft):
    rng = draft.rng
    expressions = [
        b.expression(ZONE, "In", *rng.sample(ZONES, 2)),
        b.expression(ZONE, "NotIn", rng.choice(ZONES)),
        b.expression("disk", "NotIn", "hdd"),
        b.expression("disk", "Exists"),
        b.expression(RACK, "DoesNotExist"),
        b.expression("size", "Gt", "1"),
        b.expression("size", "Lt", "10"),
    ]
    name = b.expression("metadata.name", rng.choice(["In", "NotIn"]), rng.choice(draft.nodes))
    labels, fields = {"matchExpressions": draft.some(expressions)}, {"matchFields": [name]}
    return rng.choice([labels, labels, labels, fields, labels | fields])


def _selectors(draft, app, options):
    rng = draft.rng
    if rng.random() < 0.4:
        options["nodeSelector"] = rng.choice([{"disk": "ssd"}, {"disk": ""}, {ZONE: "a"}])
    if "nodeSelector" not in options or rng.random() < 0.2:
        terms = [node_term(draft) for _ in range(rng.randint(1, 2))] + [{}] * (rng.random() < 0.2)
        _add_affinity(options, b.affinity("nodeAffinity", *terms))


def _ports(draft, app, options):
    rng = draft.rng
    protocol = rng.choice(["TCP", "TCP", "TCP", "UDP"])
    address = rng.choice([None, None, "0.0.0.0", "192.0.2.1", "192.0.2.2", "::"])
    ports = [b.host_port(port, protocol, address) for port in draft.some([80, 443])]
    where = rng.choice(["main", "main", "main", "host", "Always", None])
    if where == "main":
        options["ports"] = ports
    elif where == "host":
        options |= {"hostNetwork": True, "ports": [{"containerPort": 80}]}
    else:
        extra = b.container("listener", ports=ports, restartPolicy=where)
        options["initContainers"] = [*options.get("initContainers", ()), extra]


def _pod_selector(draft, app):
    """Return the selector's fields, which all inter-pod rules have in common."""
    rng = draft.rng
    own, other = {"labelSelector": b.selects(app)}, rng.choice(draft.apps)
    either = {"matchExpressions": [b.expression("app", "In", *sorted({app, other}))]}
    corners = [
        {"labelSelector": {"matchLabels": {"tier": rng.choice(["front", "back"])}}},
        {"labelSelector": either},
        {"labelSelector": {"matchExpressions": [b.expression("tier", "NotIn", "back")]}},
        {"labelSelector": {}},
        {},
        own | {"matchLabelKeys": ["revision", "absent"]},
        {"labelSelector": {}, "matchLabelKeys": ["tier"]},
    ]
    return rng.choice([own, own, {"labelSelector": b.selects(other)}, rng.choice(corners)])


def _pod_term(draft, app):
    rng = draft.rng
    term = {"topologyKey": rng.choice(_KEYS), **_pod_selector(draft, app)}
    if "labelSelector" in term and "matchLabelKeys" not in term and rng.random() < 0.1:
        term["mismatchLabelKeys"] = ["revision"]
    if draft.has("namespaces", 0.35):
        team_a = {"matchLabels": {"team": "a"}}
        not_other = b.expression("kubernetes.io/metadata.name", "NotIn", "other")
        term |= rng.choice(
            [
                {"namespaces": ["other"]},
                {"namespaces": ["default", "other"]},
                {"namespaceSelector": {}},
                {"namespaceSelector": team_a},
                {"namespaceSelector": team_a, "namespaces": ["other"]},
                {"namespaceSelector": {"matchExpressions": [not_other]}},
            ]
        )
    return term


def _inter_pod(kind, soft=False):
    def add(draft, app, options):
        terms = [_pod_term(draft, app) for _ in range(draft.rng.choice([1, 1, 1, 2]))]
        weight = draft.rng.choice([1, 50, 100]) if soft else None
        _add_affinity(options, b.affinity(kind, *terms, weight=weight))

    return add


def _spread(hard):
    def add(draft, app, options):
        rng = draft.rng
        for key in draft.some([HOSTNAME, ZONE, RACK]):
            constraint = b.present(
                topologyKey=key,
                maxSkew=rng.choice([1, 1, 1, 2]),
                whenUnsatisfiable="DoNotSchedule" if hard else "ScheduleAnyway",
                minDomains=rng.choice([None, None, None, 2, 4]) if hard else None,
                nodeAffinityPolicy=rng.choice([None, "Honor", "Ignore"]),
                nodeTaintsPolicy=rng.choice([None, "Honor", "Ignore"]),
            )
            constraints = options.setdefault("topologySpreadConstraints", [])
            constraints.append(constraint | _pod_selector(draft, app))

    return add


def _preferred_nodes(draft, app, options):
    terms = [node_term(draft) for _ in range(draft.rng.randint(1, 2))]
    _add_affinity(options, b.affinity("nodeAffinity", *terms, weight=draft.rng.choice([1, 100])))


RULES = (
    ("resources", _resources),
    ("taints", _tolerations),
    ("taints", _tolerations),
    ("selectors", _selectors),
    ("ports", _ports),
    ("affinity", _inter_pod("podAffinity")),
    ("anti-affinity", _inter_pod("podAntiAffinity")),
    ("spread", _spread(hard=True)),
    ("soft", _preferred_nodes),
    ("soft", _inter_pod("podAffinity", soft=True)),
    ("soft", _inter_pod("podAntiAffinity", soft=True)),
    ("soft", _spread(hard=False)),
)
