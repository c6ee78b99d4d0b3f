"""While a search runs: its progress on the terminal, and Ctrl-C to end it early."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import Event
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from kubeplace.models.options import TIME_LIMIT_SECONDS
from kubeplace.models.progress import Progress
from kubeplace.models.wording import counted, money, percent
from kubeplace.optimizer.cli.output import print_notices
from kubeplace.optimizer.report.terminal import line


@contextmanager
def search_progress(keywords: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the keywords `progress` and `stop` for a search that has these other keywords."""
    time_limit = keywords.get(
        "time_limit", None if "iterations" in keywords else TIME_LIMIT_SECONDS
    )
    with stop_on_interrupt() as stop, _progress_line(time_limit, stop) as progress:
        yield {"progress": progress, "stop": stop}
    if stop.is_set():
        print_notices(["interrupted: this is the best safe result found so far"])


@contextmanager
def stop_on_interrupt() -> Iterator[Event]:
    stop, parent, on_terminal = Event(), os.getpid(), sys.stderr.isatty()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C aborts
        stop.set()
        if on_terminal and os.getpid() == parent:
            # Not through rich, which this signal may have interrupted.
            os.write(2, b"\rFinishing the best result so far. Ctrl-C again aborts.\x1b[K")

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def _progress_line(
    time_limit: float | None, stop: Event
) -> Iterator[Callable[[Progress], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    # No refresh thread: the search forks, and a child could inherit a lock that the thread holds.
    with Live(
        line("Searching. Ctrl-C prints the best result so far.", "dim"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as live:

        def show(best: Progress) -> None:
            if not stop.is_set():
                text = Text(_describe(best, time_limit), no_wrap=True, overflow="crop")
                live.update(text, refresh=True)

        yield show


def _describe(best: Progress, time_limit: float | None) -> str:
    parts = [f"{money(best.cost)} an hour"]
    if best.lower_bound > 0:
        gap = percent(max(best.cost - best.lower_bound, 0), best.lower_bound)
        parts.append(f"{gap} above the bound")
    parts.append(counted(best.moves, "move"))
    if best.unplaced:
        parts.append(f"{best.unplaced:,} pending")
    clock = f"{best.elapsed_seconds:.0f}" + (f"/{time_limit:g}" if time_limit else "")
    return f"{clock} s: {', '.join(parts)}. Ctrl-C finishes."
