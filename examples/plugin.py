"""A plugin of your own: plan(cluster, plugins=[Bandwidth()])."""

from kubeplace.plugins import InputError, Plugin, Settings, Violation

PRICE = 200  # of one Mbit/s above the quota, in millionths an hour


class Bandwidth(Plugin):
    """The pods of a node stay within a bandwidth limit, and pay for what is above a quota."""

    class Args(Settings):
        limit: int = 1000
        quota: int = 600

    def signature(self, pod):  # pods that differ in this are never merged into one group
        if not (mbps := pod.annotations.get("example.com/mbps", "0")).isdecimal():
            raise InputError(f'{pod.key}: example.com/mbps: "{mbps}" is not a whole number.')
        return int(mbps)

    def prepare(self):
        self.mbps = [self.signature(group.pods[0]) for group in self.cluster.groups]

    def concerns(self, group):
        return self.mbps[group] > 0

    def load(self, counts):
        return sum(self.mbps[group] * count for group, count in counts.items())

    def violations(self, placement, scope):  # the twin: this and `cost`
        for node in scope.nodes:
            if (excess := self.load(placement.groups_on[node]) - self.args.limit) > 0:
                name, groups = self.cluster.nodes[node].name, list(placement.groups_on[node])
                yield Violation(node, name, f"{excess} Mbit/s too much", excess, groups, [node])

    def cost(self, placement, scope):
        loads = (self.load(placement.groups_on[node]) for node in scope.nodes)
        return PRICE * sum(max(0, load - self.args.quota) for load in loads)

    def encode(self, fragment):  # the same rule for CP-SAT
        for node, variables in fragment.nodes.items():
            load = self.load(fragment.fixed.groups_on[node]) + self.load(variables)
            fragment.limit(node, load, self.args.limit)
            fragment.charge(PRICE * fragment.above_zero(load - self.args.quota))
