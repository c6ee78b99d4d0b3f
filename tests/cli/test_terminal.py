"""Progress, Ctrl-C, colour, and output that cannot be written."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from kubeplace.optimizer.cli.progress import search_progress
from tests.cli.running import CLUSTER, COMMAND, kubeplace, on_a_terminal, read_screen
from tests.conftest import need
from tests.tools.make_cluster import make_cluster

PREEMPT = ["preempt", CLUSTER, "--pod", "shop/db-1"]


def test_ctrl_c_prints_the_best_safe_plan_so_far(tmp_path):
    cluster, plan = tmp_path / "cluster.json", tmp_path / "plan.json"
    cluster.write_text(json.dumps(make_cluster("basic", 100)))
    command = ["plan", cluster, "-o", "json", "--time-limit", "900", "--workers", "2"]
    with plan.open("w") as file, on_a_terminal(*command, stdout=file) as (process, screen):
        assert "/900 s" in read_screen(screen, until="above the bound")
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does: the workers get it too
        shown = read_screen(screen)
        assert process.wait() == 0
    assert shown.count("Ctrl-C again aborts") == shown.count("interrupted") == 1
    assert "Traceback" not in shown
    assert json.loads(plan.read_text())["status"] == "feasible"
    assert kubeplace("verify", cluster, "--plan", plan).returncode == 0


def test_a_second_ctrl_c_aborts():
    with search_progress({}) as callbacks:
        signal.raise_signal(signal.SIGINT)
        assert callbacks["stop"].is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color(environment, coloured):
    with on_a_terminal(*PREEMPT, **environment) as (_, screen):
        shown = read_screen(screen)
    assert "shop/db-1 can run on" in shown
    assert ("32m" in shown) == coloured


def test_a_closed_pipe_is_silent_and_keeps_the_exit_status():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        done = subprocess.run([*COMMAND, *PREEMPT], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_full_disk_is_an_error():
    full = Path("/dev/full")
    need(full, full.exists())
    with full.open("w") as file:
        done = subprocess.run([*COMMAND, "schema", "plan"], stdout=file, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr == b"error: cannot write to stdout: No space left on device.\n"
