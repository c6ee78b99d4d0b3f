"""The plugins that re-express upstream ones, against upstream's tables and the spot formula."""

import pytest

from kubeplace.optimizer import InputError, plan
from kubeplace.plugins import Plugin
from tests import builders as b
from tests.builders import node, pod, replicas
from tests.plugins.asking import admitting, cost_of, excess_of, moves

MI = 2**20


def allocatable(mode, cpu_weight, memory_weight=1):
    weights = [{"name": "cpu", "weight": cpu_weight}, {"name": "memory", "weight": memory_weight}]
    return {"plugins": {"NodeResourcesAllocatable": {"args": {"mode": mode, "resources": weights}}}}


@pytest.mark.parametrize(
    ("sizes", "cpu_weight", "least", "most"),
    [
        ([(4000, 10000)] * 2, 2**20, [0, 0], [0, 0]),
        ([(4000, 10000), (6000, 10000)], 2**20, [100, 0], [0, 100]),
        ([(4000, 1000), (5000, 1000)], 2**20, [100, 0], [0, 100]),
        ([(1000, 2000), (1005, 1000)], 2**30, [100, 0], [0, 100]),
        ([(n, n * MI) for n in (1000, 2000, 3000)], 2**20, [100, 50, 0], [0, 50, 100]),
    ],
)
def test_allocatable_scores(sizes, cpu_weight, least, most):
    nodes = [node(f"n{n}", f"{cpu}m", memory) for n, (cpu, memory) in enumerate(sizes)]
    for mode, scores in (("Least", least), ("Most", most)):
        config = allocatable(mode, cpu_weight)
        costs = [
            cost_of("NodeResourcesAllocatable", [*nodes, pod("web", f"n{n}")], config=config)
            for n in range(len(nodes))
        ]
        assert costs == pytest.approx([0.0001 * (100 - score) for score in scores])


@pytest.mark.parametrize("args", [("Least", 1, -1), ("Least", 0, 1), ("Average", 1, 1)])
def test_allocatable_refuses_bad_arguments(args):
    with pytest.raises(InputError, match="NodeResourcesAllocatable: args"):
        b.compiled([node("n")], config=allocatable(*args))


def test_a_misspelt_argument_is_named():
    with pytest.raises(InputError, match=r"args\.maxPod: is not a known key\. It takes label, "):
        b.compiled([node("n")], config={"plugins": {"SocketQuadPlugin": {"args": {"maxPod": 3}}}})


def tracked(categories, on="n"):
    return [
        pod(f"{c}-{n}", on, None, labels={"category": f"cat{c}"}) for n, c in enumerate(categories)
    ]


@pytest.mark.parametrize(
    ("incoming", "occupants", "attack", "suffered"),
    [
        ("B", "", 0, 0),
        ("B", "A", 1.19, 1.12),
        ("B", "D", 3.10, 2.54),
        ("B", "BC", 3.45, 4.35),
        ("D", "A", 1.47, 1.34),
        ("D", "D", 3.25, 3.25),
        ("D", "BC", 5.30, 6.28),
        ("C", "BC", 4.35, 3.45),
    ],
)
def test_interference_counts_both_directions(incoming, occupants, attack, suffered):
    before, after = (
        cost_of("SocketQuadPlugin", [node("n"), *tracked(mates)], enable=["SocketQuadPlugin"])
        for mates in (occupants, occupants + incoming)
    )
    assert after - before == pytest.approx(0.01 * (attack + suffered))


@pytest.mark.parametrize(
    ("incoming", "occupants", "args", "fits"),
    [
        ("D", "DDD", {}, True),
        ("A", "AAAA", {}, False),
        ("A", "AAAA", {"maxPods": 5}, True),
        ("B", "D", {"maxAttack": 3.10}, True),
        ("B", "D", {"maxAttack": 3.09}, False),
        ("D", "B", {"maxAttack": 3.09}, False),  # the occupant's attack on the newcomer
    ],
)
def test_interference_limits(incoming, occupants, args, fits):
    *old, new = tracked(occupants + incoming)
    config = {"plugins": {"SocketQuadPlugin": {"args": args}}}
    assert bool(admitting([node("n"), *old], new, config=config)) == fits
    assert admitting([node("n"), *old], pod("untracked"), config=config) == "n"


def spot_cluster(hosts, percent, least):
    owner = b.workload("web", len(hosts), spot_percent=percent, min_on_demand=least)
    pods = replicas("web", hosts, owner="StatefulSet")
    return [node("d", 20), node("s", 20, spot=True), owner, *pods]


@pytest.mark.parametrize(
    ("pods", "percent", "least", "target"),
    [
        (10, 70, None, 7),
        (5, 50, None, 2),
        (3, 33, None, 0),
        (10, 70, 5, 5),
        (4, None, 1, 3),
        (2, 100, 5, 0),
        (4, 0, None, 0),
    ],
)
def test_spot_target(pods, percent, least, target):
    name = "OndemandSpotBalancer"
    assert excess_of(spot_cluster("s" * pods, percent, least)) == [(name, pods - target)]
    below = 0 if percent is None else 0.01 * target
    assert cost_of(name, spot_cluster("d" * pods, percent, least)) == pytest.approx(below)


@pytest.mark.parametrize(
    ("hosts", "percent", "least", "expected"),
    [
        ([None, None, None], 100, 1, "d"),
        (["d", None, None], 100, 1, "d s"),
        (["s", "d", None], 50, None, "d"),
        (["s", "s", None], None, None, "d s"),
    ],
)
def test_spot_admission(hosts, percent, least, expected):
    *objects, last = spot_cluster(hosts, percent, least)
    assert admitting(objects, last) == expected


class TwoPodsANode(Plugin):
    """A user's plugin, with a large cost on a variable whose bounds it leaves to the fragment."""

    def cost(self, placement, scope):
        return sum(2_000_000 * max(0, placement.holders[node] - 2) for node in scope.nodes)

    def encode(self, fragment):
        everyone = range(len(self.cluster.groups))
        for host in fragment.nodes:
            fragment.charge(2_000_000 * fragment.above_zero(fragment.total(everyone, host) - 2))


def test_a_users_cost_joins_the_model():
    result = plan([node("n1"), node("n2"), *replicas("web", ["n1"] * 3)], plugins=[TwoPodsANode])
    assert (list(moves(result).values()), result.status) == (["n2"], "optimal")
