"""Runs the same function on several cores, each on its own copy of the search's state."""

import multiprocessing
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

from kubeplace.optimizer.clock import Clock

T = TypeVar("T")


def can_fork() -> bool:
    """Forking shares the compiled cluster and users' plugins without pickling either."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def on_all_cores(work: Callable[[int], T], workers: int, clock: Clock) -> list[T]:
    """Call `work(0)` here and the other numbers in forks. A stop keeps only the first result."""
    children = []
    try:
        for number in range(1, workers):
            context = multiprocessing.get_context("fork")
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=_serve, args=(work, number, sender), daemon=True)
            child.start()
            sender.close()
            children.append((child, receiver))
        results = [work(0)]
        for _, receiver in children:
            while not clock.stopped() and not receiver.poll(0.05):
                pass
            if not clock.stopped():
                try:
                    results.append(receiver.recv())
                except EOFError:  # it was killed, most likely for memory; the others carry on
                    continue
        return results
    finally:
        for child, receiver in children:
            child.kill()
            child.join()
            receiver.close()


def _serve(work: Callable[[int], T], number: int, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group
    sender.send(work(number))
