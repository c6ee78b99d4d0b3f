"""Ways to run the command line from a test."""

import io
import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress

from kubeplace.optimizer.cli import main
from tests.conftest import ROOT

COMMAND = [sys.executable, "-m", "kubeplace.optimizer.cli"]
CLUSTER = ROOT / "examples/cluster.yaml"
EXAMPLE = [CLUSTER, "--config", ROOT / "examples/scheduler.yaml"]


def kubeplace(*arguments):
    """Run a command in this process, and return what subprocess.run would."""
    out, err = io.TextIOWrapper(io.BytesIO()), io.TextIOWrapper(io.BytesIO())
    status = None
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    texts = [stream.detach().getvalue().decode() for stream in (out, err)]
    return subprocess.CompletedProcess(arguments, status, *texts)


@contextmanager
def on_a_terminal(*arguments, stdout=None, **environment):
    """Start a command in a process group of its own, and give it with its terminal's screen."""
    screen, device = pty.openpty()
    inherited = {key: value for key, value in os.environ.items() if "COLOR" not in key}
    with (
        subprocess.Popen(
            [*COMMAND, *arguments],
            stdout=stdout or device,
            stderr=device,
            env=inherited | {"TERM": "xterm", "COLUMNS": "100"} | environment,
            start_new_session=True,
        ) as process,
        os.fdopen(screen, "rb", buffering=0) as file,
    ):
        os.close(device)
        try:
            yield process, file
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def read_screen(screen, until=None):
    """Read up to some text, or to the end. The deadline only keeps a hang from stalling CI."""
    shown, deadline = b"", time.monotonic() + 90
    with suppress(OSError):  # how Linux says that the terminal's other end has closed
        while not (until and until.encode() in shown):
            left = deadline - time.monotonic()
            assert left > 0 and select.select([screen], [], [], left)[0], f"hangs: {shown[-200:]}"
            if not (chunk := screen.read(4096)):
                break
            shown += chunk
    return shown.decode()
