"""On tiny inputs, the price and the bound agree with a search that shares no code with ours."""

import random
from collections import Counter
from itertools import combinations_with_replacement, product

import pytest

from kubeplace.models.node import HOSTNAME
from kubeplace.optimizer import capacity
from tests.capacity_planning.objects import apart, catalog, machine, spread, workload

ZONES = "ab"
RULES = {
    "none": lambda _: {},
    "apart": apart,
    "zones": spread,
    "hosts": lambda app: spread(app, HOSTNAME),
}


def layouts(app, nodes, zones):
    """Yield the ways to put an app's replicas on (cpu, memory, zone) nodes that keep its rule."""
    replicas, rule = app[0], app[3]
    for hosts in combinations_with_replacement(range(len(nodes)), replicas):
        counts = [hosts.count(number) for number in range(len(nodes))]
        by_zone = Counter(nodes[host][2] for host in hosts)
        domains = {"zones": [by_zone[zone] for zone in zones], "hosts": counts}.get(rule, [0])
        if max(domains) - min(domains) <= 1 and (rule != "apart" or max(counts) == 1):
            yield counts


def holds(apps, nodes, zones):
    if not apps:
        return True
    (_, cpu, memory, _), rest = apps[0], apps[1:]
    for counts in layouts(apps[0], nodes, zones):
        left = [
            (c - n * cpu, m - n * memory, z) for (c, m, z), n in zip(nodes, counts, strict=True)
        ]
        if all(c >= 0 and m >= 0 for c, m, _ in left) and holds(rest, left, zones):
            return True
    return False


def works(apps, nodes, survive):
    remainders = {
        None: [],
        "node": [nodes[:lost] + nodes[lost + 1 :] for lost in range(len(nodes))],
        "zone": [[node for node in nodes if node[2] != zone] for zone in ZONES],
    }[survive]
    return holds(apps, nodes, ZONES) and all(
        holds(apps, left, {node[2] for node in left}) for left in remainders
    )


def draw(seed):
    rng = random.Random(seed)
    types = [
        (cpu, rng.choice([4, 6, 8]), cpu + rng.randint(0, 3)) for cpu in rng.sample(range(4, 10), 3)
    ]
    apps = [
        (rng.randint(1, 3), rng.randint(1, 3), rng.randint(1, 3), rng.choice([*RULES]))
        for _ in range(2)
    ]
    return (
        types,
        apps,
        rng.randint(0, 1),
        rng.choice([None, None, "node", "zone"]),
        rng.choice([None, 1]),
    )


@pytest.mark.parametrize("seed", range(24))
def test_no_cheaper_fleet_works(seed):
    types, apps, daemon, survive, max_types = draw(seed)
    manifests = [
        workload(f"app{n}", *app[:3], **RULES[app[3]](f"app{n}")) for n, app in enumerate(apps)
    ]
    result = capacity(
        [*manifests, workload("agent", 1, daemon, 0, kind="DaemonSet")],
        catalog=catalog(*(machine(str(n), c, price, m) for n, (c, m, price) in enumerate(types))),
        zones=[*ZONES],
        survive=survive,
        max_types=max_types,
        iterations=200,
        workers=1,
    )

    def nodes(fleet):
        return [(types[kind][0] - daemon, types[kind][1], zone) for kind, zone in fleet]

    found = [(int(node.instance_type), node.zone) for node in result.nodes]
    assert result.ok
    assert works(apps, nodes(found), survive)
    assert len({kind for kind, _ in found}) <= (max_types or 3)
    cheaper = (
        fleet
        for size in range(1, int(result.cost.hourly) // 4 + 1)
        for fleet in combinations_with_replacement(list(product(range(3), ZONES)), size)
        if sum(types[kind][2] for kind, _ in fleet) < result.cost.hourly
        and len({kind for kind, _ in fleet}) <= (max_types or 3)
    )
    assert next((fleet for fleet in cheaper if works(apps, nodes(fleet), survive)), None) is None
    assert result.cost.lower_bound <= result.cost.hourly
    assert (result.status == "optimal") == (result.cost.lower_bound == result.cost.hourly)
