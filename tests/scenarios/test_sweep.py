import csv
import io
import json
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from xml.etree import ElementTree

import pytest
import yaml
from distributed import Client, LocalCluster
from jsonschema import validate

from kubeplace.models.sweep import Sweep, SweepRow
from kubeplace.optimizer import InputError, load, sweep
from kubeplace.optimizer.report.page import write_plot, write_report
from kubeplace.optimizer.report.sweep_table import to_csv
from kubeplace.optimizer.scenarios import dask_workers
from kubeplace.optimizer.scenarios.grid import read_points
from kubeplace.plugins import Plugin
from tests.capacity_planning.objects import node, running, workload
from tests.cli.running import kubeplace
from tests.conftest import ROOT
from tests.tools.make_cluster import make_cluster

SIZING = {
    "name": "web",
    "command": "capacity",
    "inputs": "web.yaml",
    "options": {"catalog": "prices.csv"},
}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "inputs"
    folder.mkdir()
    (folder / "web.yaml").write_text(yaml.safe_dump(workload("web", 4, 1)))
    (folder / "prices.csv").write_text("name,cpu,memory,price\nsmall,2,8Gi,1\n")
    cluster = [node("n1", 4), node("n2", 4, price=2), running("a", 1, "n1"), running("b", 1, "n2")]
    (folder / "cluster.yaml").write_text(yaml.safe_dump_all(cluster))
    return folder


def written(folder, *scenarios, **rest):
    path = folder / "scenarios.yaml"
    path.write_text(yaml.safe_dump({"scenarios": list(scenarios), **rest}, sort_keys=False))
    return path


def test_a_local_sweep_with_failures(folder):
    grid = {"maxMoves": [0, None], "drain": [[], "n1", "n9"]}
    path = written(
        folder,
        SIZING | {"grid": {"scale": [1, 2], "survive": ["none", "node"]}},
        {"name": "today", "command": "plan", "inputs": ["cluster.yaml"], "grid": grid},
        SIZING | {"name": "lost", "inputs": ["missing.yaml"]},
        defaults={"iterations": 20, "zones": [1, 2]},
    )
    plot, page = folder / "plot.svg", folder / "page.html"
    done = kubeplace(
        "sweep", path, "--workers", "1", "-o", "json", "--plot", plot, "--report", page
    )
    assert done.returncode == 0
    result = json.loads(done.stdout)
    validate(result, json.loads((ROOT / "schemas/sweep.json").read_text()))
    rows = result["rows"]
    assert [row.get("hourly") for row in rows] == [2, 3, 4, 5, 3, 3, None, 1, 2, None, None]
    assert [row["ok"] for row in rows[4:]] == [True, False, False, True, True, False, False]
    assert 'no node "n9"' in rows[6]["error"]
    assert "missing.yaml: no such file" in rows[-1]["error"]
    assert len(ElementTree.parse(plot).findall(".//{*}g[@class='bar']")) == len(rows)
    assert "scale=2 survive=node" in page.read_text()


@pytest.fixture
def scheduler():
    with LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


def test_every_row_arrives_though_a_worker_is_killed(folder, scheduler, tmp_path):
    (folder / "busy.json").write_text(json.dumps(make_cluster("basic", 30)))
    busy = {"name": "busy", "command": "plan", "inputs": "busy.json", "options": {"timeLimit": 1}}
    path = written(folder, SIZING, busy | {"grid": {"seed": [1, 2, 3, 4, 5]}})
    address = scheduler.scheduler_address
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
    command += ["--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard"]
    command += ["--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
    with ExitStack() as stack:
        workers = {}
        for name in "ab":
            workers[name] = stack.enter_context(subprocess.Popen([*command, "--name", name]))
            stack.callback(workers[name].kill)
        stack.enter_context(Client(address, set_as_default=False)).wait_for_workers(2, timeout=90)
        killed = []

        def kill_a_busy_worker(done, rows):
            shutil.rmtree(folder, ignore_errors=True)  # so that no worker can read an input
            for state in list(scheduler.scheduler.workers.values()):
                if state.processing and not killed:
                    workers[state.name].kill()
                    killed.append(state.name)

        result = sweep(path, scheduler=address, progress=kill_a_busy_worker)
        assert (
            [name for name, worker in workers.items() if worker.poll() is not None] == killed != []
        )
    assert [(row.error, row.ok) for row in result.rows] == [(None, True)] * 6
    assert [row.settings.get("seed") for row in result.rows] == [None, 1, 2, 3, 4, 5]


def test_rows_fail_if_no_worker_comes(folder, scheduler, monkeypatch):
    monkeypatch.setattr(dask_workers, "_NO_WORKER_SECONDS", 0)
    (row,) = sweep(written(folder, SIZING), scheduler=scheduler.scheduler_address).rows
    assert "no worker" in row.error


def test_a_stop_keeps_the_rows(folder, scheduler):
    (stop := Event()).set()
    (row,) = sweep(written(folder, SIZING), scheduler=scheduler.scheduler_address, stop=stop).rows
    assert row.error == "interrupted"


def test_a_scheduler_that_does_not_answer(folder, monkeypatch):
    monkeypatch.setattr(dask_workers, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot connect"):
            sweep(written(folder, SIZING), scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize("address", ["nonsense://127.0.0.1", "tcp://127.0.0.1:port", "127.0.0.1"])
def test_a_malformed_address(folder, address):
    with pytest.raises(InputError, match="Give the address"):
        sweep(written(folder, SIZING), scheduler=address)


def test_without_dask_the_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"kubeplace\[distributed\]"):
        sweep(written(folder, SIZING))


@pytest.mark.parametrize(
    ("scenarios", "message"),
    [
        ([], "scenarios"),
        ([SIZING, SIZING], '2 scenarios are named "web"'),
        ([SIZING | {"command": "apply"}], "'plan' or 'capacity'"),
        ([SIZING | {"grid": {"scales": [1]}}], 'Did you mean "scale"'),
        ([SIZING | {"grid": {"scale": ["big"]}}], "valid number"),
        ([SIZING | {"grid": {"scale": []}}], "at least 1"),
        ([SIZING | {"options": {"drain": "n1"}}], "capacity has no option drain"),
        ([SIZING | {"grid": {"seed": [*range(200)], "scale": [*range(200)]}}], "40,000 rows"),
    ],
)
def test_bad_scenario_files(folder, scenarios, message):
    with pytest.raises(InputError, match=message):
        sweep(written(folder, *scenarios))


def test_loaded_clusters_and_plugins(folder):
    class OnlyN2(Plugin):  # local, as a notebook's class is to a worker
        def mask(self, group):
            return [one.name == "n2" for one in self.cluster.nodes]

    cluster = load(folder / "cluster.yaml")
    alone = {"name": "alone", "command": "plan", "inputs": cluster}
    more = alone | {"name": "more", "inputs": [cluster, str(folder / "web.yaml")]}
    rows = sweep({"scenarios": [alone, more]}, plugins=[OnlyN2], workers=1).rows
    assert [(row.hourly, row.error) for row in rows] == [(2, None), (3, None)]


def test_the_example_is_valid():
    path = ROOT / "examples/scenarios.yaml"
    validate(
        yaml.safe_load(path.read_text()), json.loads((ROOT / "schemas/scenarios.json").read_text())
    )
    points = read_points(path)
    assert len(points) == 9
    assert all(Path(name).exists() for point in points for name in point.inputs)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "x;=1", "x\n=1"])
@pytest.mark.parametrize("delimiter", ",;")
def test_no_cell_is_a_formula(name, delimiter):
    row = SweepRow(
        scenario=name, command="plan", settings={"drain": [name]}, status="error", error=name
    )
    rows = list(csv.reader(io.StringIO(to_csv(Sweep(rows=[row]))), delimiter=delimiter))
    assert len(rows) == 2
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in rows[1])


def test_names_stay_text_in_the_plot_and_the_page(tmp_path):
    name = "<script>\x01&"
    result = Sweep(rows=[SweepRow(scenario=name, command="plan", status="optimal", hourly=0)])
    write_plot(tmp_path / "plot.svg", result)
    write_report(tmp_path / "page.html", result)
    assert "<script>\\x01&" in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()
    assert (tmp_path / "page.html").read_text().count("<script>") == 1
