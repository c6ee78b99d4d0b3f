"""Clusters whose costs come from plugins other than the node price, each beside a plain greedy.

The measures and the baselines work on the raw objects, with none of kubeplace's code.
"""

import json
from collections import Counter, defaultdict
from itertools import combinations, combinations_with_replacement

import numpy as np
from kubernetes.utils import parse_quantity
from ortools.sat.python import cp_model

from benchmarks.inputs import after, all_pending, assignment_of, data
from benchmarks.problem import key_of, of_kind
from benchmarks.runs import run_plan
from examples.plugin import Bandwidth
from kubeplace.plugins import Plugin
from tests.tools import convert, make_shapes

ALL_TRAFFIC = 1000 * 10**6  # its price: so high that the moves' hardly counts, as for the authors
_RESOURCES = ("cpu", "memory")


def _planned(items, seed, limit, **rules):
    result, figures = run_plan(items, seed, limit, priced=False, **rules)
    return assignment_of(after(items, result)), figures


def _sizes(items):
    """Return the nodes' names, their room, and each pod's request: cpu, memory and a pod slot."""
    nodes, sizes = of_kind(items, "Node"), {}
    allocatable = (node["status"]["allocatable"] for node in nodes)
    room = [[float(parse_quantity(one[r])) for r in (*_RESOURCES, "pods")] for one in allocatable]
    for pod in of_kind(items, "Pod"):
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        sizes[key_of(pod)] = [*(float(parse_quantity(requests.get(r, 0))) for r in _RESOURCES), 1]
    return [node["metadata"]["name"] for node in nodes], np.array(room), sizes


# An additive limit, in a plugin without hints.


def bandwidth_items(nodes, seed):
    return all_pending(make_shapes.make("bandwidth", nodes, seed)["items"])


def bandwidth_greedy(items):
    """Put each pod on the node that it leaves emptiest. Return how many find none."""
    names, room, sizes = _sizes(items)
    room = np.column_stack([room, np.full(len(names), Bandwidth.Args().limit)]).T
    free, unplaced = room.copy(), 0
    for pod in of_kind(items, "Pod"):
        mbps = int(pod["metadata"].get("annotations", {}).get("example.com/mbps", 0))
        size = np.array([*sizes[key_of(pod)], mbps])
        left = ((free - size[:, None]) / room).min(0)
        if left.max() < 0:
            unplaced += 1
        else:
            free[:, left.argmax()] -= size
    return unplaced


def measure_bandwidth(seed, nodes, limit):
    items = bandwidth_items(nodes, seed)
    _, figures = _planned(items, seed, limit, plugins=[Bandwidth])
    return figures | {"greedy_unplaced": bandwidth_greedy(items)}


# Measured interference between training jobs, two at most on a GPU.


def gavel_matrix():
    return json.loads(data("gavel", "v100.json").read_bytes())


def gavel_rules():
    quad = {"args": {"matrix": gavel_matrix(), "maxPods": 2}}
    return {"config": {"plugins": {"SocketQuadPlugin": quad}}, "disable": ["NodeCost"]}


def _kinds(items):
    return {key_of(pod): pod["metadata"]["labels"]["category"] for pod in of_kind(items, "Pod")}


def gavel_loss(items, assignment):
    """Sum the shares of their throughput that the jobs lose."""
    matrix, on = gavel_matrix(), defaultdict(list)
    for key, kind in _kinds(items).items():
        if assignment[key]:
            on[assignment[key]].append(kind)
    return sum(matrix[a][b] + matrix[b][a] for mix in on.values() for a, b in combinations(mix, 2))


def gavel_greedy(items):
    """Give each job in turn the GPU on which it adds the least loss.

    The last jobs may be left with a mate that they cannot run beside, which counts as 100.
    """
    matrix, assignment = gavel_matrix(), {}
    on = {node["metadata"]["name"]: [] for node in of_kind(items, "Node")}
    for key, a in _kinds(items).items():
        added = {n: sum(matrix[a][b] + matrix[b][a] for b in on[n]) for n in on if len(on[n]) < 2}
        assignment[key] = min(added, key=added.get)
        on[assignment[key]].append(a)
    return assignment


def gavel_matching(items):
    """Return the least loss that any pairing has."""
    matrix, jobs, model = gavel_matrix(), Counter(_kinds(items).values()), cp_model.CpModel()
    pairs = {
        pair: model.new_int_var(0, jobs.total(), "")
        for pair in combinations_with_replacement(sorted(jobs), 2)
    }
    for kind, count in jobs.items():
        model.add(sum(pair.count(kind) * used for pair, used in pairs.items()) <= count)
    model.add(jobs.total() - sum(pairs.values()) <= len(of_kind(items, "Node")))
    model.minimize(sum(round(1e4 * (matrix[a][b] + matrix[b][a])) * pairs[a, b] for a, b in pairs))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers, solver.parameters.linearization_level = 1, 2
    assert solver.solve(model) == cp_model.OPTIMAL
    return solver.objective_value / 1e4


def measure_gavel(seed, nodes, limit):
    rules, items = gavel_rules(), list(convert.gavel(nodes, seed))
    assignment, figures = _planned(items, seed, limit, **rules)
    return figures | {
        "loss": gavel_loss(items, assignment),
        "greedy_loss": gavel_loss(items, gavel_greedy(items)),
        "least_loss": gavel_matching(items),
    }


# Traffic between services, in a plugin without hints.


class Traffic(Plugin):
    """On each node, a flow pays for the share of its one app that exceeds that of the other."""

    def __init__(self, flows):
        self.flows = flows

    def signature(self, pod):
        return pod.labels.get("app")

    def prepare(self):
        cluster, apps = self.cluster, defaultdict(list)
        for group in range(len(cluster.groups)):
            apps[self.signature(cluster.pod(group))].append(group)
        self.flows_of = defaultdict(list)
        for *ends, share in self.flows:
            tallies = [cluster.tally(apps[app], cluster.index.by_name) for app in ends]
            prices = [round(ALL_TRAFFIC * share / cluster.size(apps[app])) for app in ends]
            for app in ends:
                for group in apps[app]:
                    self.flows_of[group].append((*tallies, *prices))

    def concerns(self, group):
        return group in self.flows_of

    def touched(self, groups):
        return dict.fromkeys(flow for group in groups for flow in self.flows_of.get(group, ()))

    def cost(self, placement, scope):
        total = 0
        for first, second, sent, taken in self.touched(scope.groups):
            senders, takers = placement.counts(first), placement.counts(second)
            for node in scope.nodes:
                if node in senders:
                    total += max(0, sent * senders[node] - taken * takers.get(node, 0))
        return total

    def encode(self, fragment):
        for first, second, sent, taken in self.touched(fragment.groups):
            senders, takers = fragment.tally(first), fragment.tally(second)
            for node in fragment.nodes:
                away = sent * senders.get(node, 0) - taken * takers.get(node, 0)
                fragment.charge(fragment.above_zero(away))


def rasa_rules():
    data("rasa", "M3.json")
    return {"plugins": [Traffic(convert.rasa_flows())], "disable": ["NodeCost"]}


def _apps(items):
    apps = defaultdict(list)
    for pod in of_kind(items, "Pod"):
        apps[pod["metadata"]["labels"]["app"]].append(key_of(pod))
    return apps


def rasa_local(items, assignment):
    """Return the share of all traffic that stays on its node, as the data's authors define it."""
    apps = _apps(items)
    on = {app: Counter(assignment[key] for key in keys) for app, keys in apps.items()}
    return sum(
        share * min(count / len(apps[a]), on[b][node] / len(apps[b]))
        for a, b, share in convert.rasa_flows()
        for node, count in on[a].items()
        if node
    )


def rasa_greedy(items):
    """Move each pod to the node with room where it keeps most traffic local, until none gains."""
    (names, free, sizes), apps, assignment = _sizes(items), _apps(items), assignment_of(items)
    number = {name: node for node, name in enumerate(names)}
    shares, flows = {app: np.zeros(len(names)) for app in apps}, defaultdict(list)
    for a, b, share in convert.rasa_flows():
        flows[a].append((b, share))
        flows[b].append((a, share))

    def put(app, key, sign):
        shares[app][number[assignment[key]]] += sign / len(apps[app])
        free[number[assignment[key]]] -= sign * np.array(sizes[key])

    pods = [(app, key) for app, keys in apps.items() for key in keys]
    for app, key in pods:
        put(app, key, 1)
    moved = True
    while moved:
        moved = False
        for app, key in (pod for pod in pods if pod[0] in flows):
            put(app, key, -1)
            lacking = ((share, shares[other] - shares[app]) for other, share in flows[app])
            gains = sum(share * np.clip(lack, 0, 1 / len(apps[app])) for share, lack in lacking)
            best = np.where((free >= sizes[key]).all(1), gains, -1)
            if best.max() > gains[number[assignment[key]]] + 1e-12:
                assignment[key], moved = names[best.argmax()], True
            put(app, key, 1)
    return assignment


def measure_rasa(seed, limit):
    rules, items = rasa_rules(), list(convert.rasa())
    assignment, figures = _planned(items, seed, limit, **rules)
    return figures | {
        "local": rasa_local(items, assignment),
        "greedy_local": rasa_local(items, rasa_greedy(items)),
    }
