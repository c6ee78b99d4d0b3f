from contextlib import ExitStack
from dataclasses import replace

import pytest

from kubeplace.models.results import BrokenRule, Change, HeldNode, Plan, Step, Unplaced
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.report.page import write_report
from tests.report.browsing import chromium, opened
from tests.report.samples import HOSTILE, halving, node, pod


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    with ExitStack() as stack:

        def show(plan, cluster, **options):
            write_report(tmp_path / "plan.html", plan, cluster)
            return stack.enter_context(opened(browser, tmp_path / "plan.html", **options))

        yield show


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def fullness(page, name):
    """Return the node's bars: before, then after."""
    return texts(page, f'[data-node="{name}"] .bars')


def test_the_page_is_whole_without_its_script(show):
    page = show(*halving(6), java_script_enabled=False)
    assert texts(page, ".figure strong") == ["1,095.00", "25%", "3"]
    assert texts(page, ".zone h3") == ["a", "b", "c"]
    assert texts(page, "#objective tbody tr") == ["NodeCost 3.0000 1.5000 -1.5000"]
    assert texts(page, ".wave tbody tr:visible")[0] == "move shop/web-1 n1 n0 empties n1"
    assert not page.locator("#steps input").is_visible()


def test_the_picture_follows_the_steps(show):
    plan, cluster = halving(4)
    extra = (pod("done", "n0", "Succeeded"), pod("job", "n2"), pod("db", None, cpu=2000, memory=4))
    plan.steps += [
        Step(wave=3, action="evict", pod="shop/job", from_="n2", for_="shop/db"),
        Step(wave=4, action="bind", pod="shop/db", to="n2"),
    ]
    page = show(plan, replace(cluster, pods=cluster.pods + extra))
    assert fullness(page, "n0") == ["25% 12%", "50% 25%"]
    assert fullness(page, "n1") == ["25% 12%", "emptied"]
    assert fullness(page, "n2") == ["50% 25%", "100% 50%"]
    assert texts(page, ".panel > p")[:2] == [
        "Before 2 nodes · cpu 25% · memory 12%",
        "After 1 node · cpu 50% · memory 25%",
    ]
    page.click("text=1 pod evicted")
    assert texts(page, ".wave tbody tr:visible") == ["evict shop/job n2 for shop/db"]


def test_a_node_that_is_full_of_gpus_does_not_look_idle(show):
    cluster = Snapshot(nodes=(node("n0", gpu=2),), pods=(pod("train", "n0", gpu=2),))
    page = show(Plan(steps=[]), cluster)
    assert texts(page, ".legend i") == ["cpu", "memory", "gpu"]
    assert fullness(page, "n0") == ["25% 12% 100%"] * 2


def test_a_thousand_nodes_fit_and_their_steps_can_be_searched(show):
    page = show(*halving(1000))
    assert page.locator(".node").count() == 2000
    assert page.locator(".node.removed").count() == 500
    assert page.evaluate("document.body.scrollHeight") < 2000
    assert texts(page, ".wave tbody tr:visible") == []
    for query, found in [("shop/", 500), ("WEB-99", 6), ("n1", 1), ("shop n10", 1), ("ci/", 0)]:
        page.fill("#steps input", query)
        assert page.locator(".wave tbody tr:visible").count() == found
        assert page.inner_text("#steps output") == f"{found} of 500 steps"
    page.locator('[data-node="n998"]').last.click()
    assert texts(page, ".wave tbody tr:visible") == ["move shop/web-999 n999 n998 empties n999"]


@pytest.mark.parametrize("size", [0, 100], ids=["cards", "tiles"])
def test_names_stay_text(show, size):
    _, cluster = halving(size)
    plan = Plan(
        steps=[Step(wave=1, action="bind", pod=HOSTILE, to=HOSTILE, reason="\u202e")],
        objective={HOSTILE: Change(before=1)},
        unplaced=[Unplaced(pod=HOSTILE, reason=HOSTILE)],
        violations=[BrokenRule(subject=HOSTILE, plugin=HOSTILE, reason=HOSTILE)],
        held_nodes=[HeldNode(node=HOSTILE, reason=HOSTILE)],
        drain=[HOSTILE],
        cluster_id=HOSTILE,
        notices=[HOSTILE],
    )
    hostile = node(HOSTILE, zone=HOSTILE, **{HOSTILE: 1})
    hostile.labels["node.kubernetes.io/instance-type"] = HOSTILE
    pods = (pod("p", HOSTILE, **{HOSTILE: 1}),)
    page = show(plan, Snapshot(nodes=(hostile, *cluster.nodes), pods=pods))
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.locator(".node").first.get_attribute("data-node") == HOSTILE
    assert texts(page, ".wave td") == ["bind", HOSTILE, "", HOSTILE, r"\u202e"]
    assert texts(page, "#unplaced td, #broken td, #held td, #notices li") == [HOSTILE] * 8
    assert texts(page, ".checks a")[:2] == ["1 pod left pending", "1 rule left broken"]
