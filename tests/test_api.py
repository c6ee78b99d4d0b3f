"""The Python API as a whole: its options, its types, and what it leaves alone."""

import gc
import inspect
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
import typer

from kubeplace import optimizer
from kubeplace.models.options import OPTIONS, flag_of, options_of
from kubeplace.optimizer import InputError, Plan, Step, load, plan
from kubeplace.optimizer.cli import app
from kubeplace.optimizer.inputs.options import READERS, read_options
from tests import builders as b
from tests.cli.running import CLUSTER

TWO = [b.node("cheap"), b.node("dear", price=2), *b.replicas("web", ["cheap", "dear"])]


@pytest.mark.parametrize("name", sorted(set().union(*(one.commands for one in OPTIONS.values()))))
def test_each_option_is_a_keyword_and_a_flag(name):
    function, command = getattr(optimizer, name), typer.main.get_command(app).commands.get(name)
    for keyword, option in options_of(name).items():
        assert keyword in inspect.signature(function).parameters
        assert f"{keyword}: " in function.__doc__
        assert (keyword in READERS) == (option.file == "input")
        if command:
            assert any(flag_of(keyword) in one.opts for one in command.params) == option.flag


def test_a_given_option_is_told_from_its_default():
    options = read_options("plan", {"headroom": 0, "seed": 1, "max_moves": None})
    assert options.given("verify") == {"headroom": 0}
    assert read_options("rebalance", {}).max_moves == 10
    assert read_options("rebalance", {"max_moves": None}).max_moves is None


def test_numpy_values_are_options():
    numbers = {"max_moves": np.int64(1), "headroom": np.float32(5), "seed": np.uint8(3)}
    result = plan(TWO, **numbers, time_limit=np.int32(9), drain=np.array(["cheap"]), workers=1)
    assert (result.headroom, result.drain, len(result.steps)) == (5, ["cheap"], 1)
    assert read_options("capacity", {"keep_nodes": np.True_}).keep_nodes is True


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"max_moves": 1.5},
            "--max-moves 1.5 is not a whole number from 0 and below 2,147,483,648.",
        ),
        ({"seed": -1}, "--seed -1 is not a whole number from 0 up."),
        ({"workers": 0}, "--workers 0 is not a whole number from 1 to 256."),
        ({"time_limit": 0}, "--time-limit 0 is not a number above 0."),
        ({"replicas": "all"}, "--replicas 'all' is neither min nor current nor max."),
        ({"drain": [None]}, "--drain None is not a string."),
        ({"hold": "all"}, "hold 'all' is not a function."),
    ],
)
def test_a_bad_value_is_named(keywords, message):
    with pytest.raises(InputError) as raised:
        plan(TWO, **keywords)
    assert str(raised.value) == message


@pytest.mark.parametrize("keywords", [{"max_move": None}, {"dry_run": True}])
def test_a_foreign_keyword_is_a_type_error(keywords):
    with pytest.raises(TypeError, match=min(keywords)):
        plan(TWO, **keywords)


def test_dir_shows_the_functions_and_the_types():
    exported = {name: getattr(optimizer, name).__name__ for name in dir(optimizer)}
    assert list(exported) == list(exported.values())
    assert exported.keys() >= {"plan", "simulate", "Plan", "Snapshot", "Progress", "ApplyResult"}


def test_the_garbage_collector_is_left_alone(monkeypatch):
    calls = []
    for name in ("disable", "enable", "freeze", "unfreeze", "collect", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_, name=name: calls.append(name))
    assert plan(load(CLUSTER), iterations=2, workers=1).steps
    assert calls == []


def test_progress_has_the_whole_objective():
    seen = []
    plan([*TWO, b.pod("huge", cpu=9)], progress=seen.append, workers=1, policy="dense")
    last = pickle.loads(pickle.dumps(seen[-1]))
    assert last[1:] == (1, 1, 1, 1)
    assert last.objective == (0, (1,), (-np.inf, 0, 0), 0, 1.001)


def test_a_result_is_short_in_print_and_a_table_in_jupyter():
    name = "<script>&\x1b"
    result = Plan(steps=[Step(wave=1, action="bind", pod=name)] * 5000, emptied_nodes=[name])
    assert "steps=<5,000>" in repr(result)
    assert len(str(result)) < 200
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    cells = [cell.text for cell in page.iter("td")]
    assert cells.count(r"<script>&\x1b") == 21
    assert cells[-1] == "and 4,980 more"
