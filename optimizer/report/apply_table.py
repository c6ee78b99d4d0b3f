"""The results of `apply` and `rebalance`, as tables and as log lines."""

from collections import Counter

from kubeplace.models.outcomes import (
    ApplyResult,
    Outcome,
    RebalanceResult,
    StepOutcome,
    UncordonResult,
)
from kubeplace.models.wording import counted, listed, money
from kubeplace.optimizer.report.terminal import Blocks, line, section

_WORDS: dict[Outcome, str] = {"wouldRun": "would run", "notStarted": "not started"}


def _word(outcome: Outcome) -> str:
    return _WORDS.get(outcome, outcome)


def outcome_line(step: StepOutcome) -> str:
    route = "".join(f" {w} {node}" for w, node in (("from", step.from_), ("to", step.to)) if node)
    took = "" if step.seconds is None else f" after {step.seconds:g} s"
    detail = f": {step.detail}" if step.detail else ""
    return f"{step.action} {step.pod}{route}: {_word(step.outcome)}{took}{detail}"


def apply_table(result: ApplyResult) -> Blocks:
    if not result.steps:
        yield line("The plan has no steps.", "bold green")
    else:
        counts = Counter(_word(step.outcome) for step in result.steps)
        tally = ", ".join(f"{count:,} {word}" for word, count in counts.most_common())
        title = "Dry run, nothing changed" if result.dry_run else result.status.capitalize()
        style = {"complete": "green", "partial": "yellow", "stopped": "red"}[result.status]
        yield line(f"{title}: {counted(len(result.steps), 'step')}, {tally}.", f"bold {style}")
    if result.reason:
        label = "A real run would stop" if result.dry_run else "Why it stopped"
        yield from map(line, f"{label}: {result.reason}".split("\n"))
    for label, nodes in (
        ("Empty now", result.emptied_nodes),
        ("Cordoned", result.cordoned_nodes),
        ("Uncordoned", result.uncordoned_nodes),
    ):
        if nodes:
            yield line(f"{label}: {listed(nodes, 20)}.")
    # A long table is cut short, so what needs attention comes first.
    rank = {"done": 3, "wouldRun": 3, "notStarted": 2, "skipped": 1}
    rows = (
        [
            str(step.wave),
            "surge" if step.surge else step.action,
            step.pod,
            step.from_ or "-",
            step.to or "-",
            _word(step.outcome),
            step.detail or (f"now {step.replacement}" if step.replacement else ""),
        ]
        for step in sorted(result.steps, key=lambda step: rank.get(step.outcome, 0))
    )
    yield from section("Steps", [">wave", "action", "pod", "from", "to", "outcome", "detail"], rows)


def rebalance_table(result: RebalanceResult) -> Blocks:
    if result.applied is None:
        yield line(f"Nothing was changed: {result.reason}.", "bold")
    else:
        yield line(f"The whole plan saves {money(result.saving)} an hour.")
        if not result.applied.dry_run:
            planned, realised = map(money, (result.planned_saving, result.realised_saving))
            plans = f", in {len(result.replans) + 1} plans" if result.replans else ""
            yield line(f"Freed nodes for {realised} an hour, of {planned} planned{plans}.")
        yield from apply_table(result.applied)
    last = (result.plan, *result.replans)[-1]
    stuck = ([v.subject, v.reason] for v in last.violations if v.plugin == "Drain")
    yield from section("Cannot be drained", ["pod", "reason"], stuck, style="bold red")


def uncordon_table(result: UncordonResult) -> Blocks:
    nodes, verb = result.uncordoned_nodes, "Would uncordon" if result.dry_run else "Uncordoned"
    yield line(f"{verb} {listed(nodes, 20)}." if nodes else "No cordon of kubeplace's was found.")
