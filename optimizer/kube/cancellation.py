"""Waiting in a way that a signal or a lost Lease cuts short."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

_RENEW_SECONDS = 3


class Stopped(Exception):
    """The run must end now. The message says why."""


class DeadlinePassed(Stopped):
    """The run's time is up, which is no failure."""


class Cancellation:
    """Tells all threads of one run when to stop, and ends their waits."""

    def __init__(self, stop: Event | None, deadline: float = math.inf) -> None:
        self.deadline = deadline  # by time.monotonic()
        self._stop = stop or Event()
        self._aborted: str | None = None

    def abort(self, reason: str) -> None:
        self._aborted = self._aborted or reason

    def check(self) -> None:
        if self._aborted or self._stop.is_set():
            raise Stopped(self._aborted or "interrupted")
        if time.monotonic() > self.deadline:
            raise DeadlinePassed("the deadline has passed")

    def ticks(self, seconds: float, longest: float = 1) -> Iterator[None]:
        """Yield at once, then at growing intervals of up to `longest`, until the time is up."""
        deadline, interval = time.monotonic() + seconds, 0.05
        while True:
            self.check()
            yield
            left = deadline - time.monotonic()
            if left <= 0:
                return
            # Not Event.wait: a signal handler that sets the event could find its lock taken.
            time.sleep(min(interval, left))
            interval = min(interval * 1.5, longest)

    def pause(self, seconds: float) -> None:
        for _ in self.ticks(seconds):
            pass

    @contextmanager
    def renewing(self, renew: Callable[[], None]) -> Iterator[None]:
        """Call `renew` every few seconds in the background. If it raises, the run is aborted."""
        finished = Event()

        def repeat() -> None:
            try:
                while not finished.wait(_RENEW_SECONDS):
                    renew()
            except Exception as error:
                self.abort(str(error))

        thread = Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
