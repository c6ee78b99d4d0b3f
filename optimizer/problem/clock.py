"""The time that a piece of work may take: real, or counted, so that a run can be repeated."""

import math
import time
from collections.abc import Callable


class Clock:
    def __init__(
        self,
        seconds: float,
        counted: bool = False,
        stopped: Callable[[], bool] = lambda: False,
        parent: "Clock | None" = None,
    ) -> None:
        self.counted, self.stopped, self._parent = counted, stopped, parent
        self.seconds = seconds
        self._start, self._spent = time.monotonic(), 0.0

    @property
    def elapsed(self) -> float:
        return self._spent if self.counted else time.monotonic() - self._start

    @property
    def left(self) -> float:
        return 0 if self.stopped() else max(0, self.seconds - self.elapsed)

    def spend(self, seconds: float) -> None:
        """Report work done, at about what it takes on one core. Only a counted clock listens."""
        self._spent += seconds
        if self._parent:
            self._parent.spend(seconds)

    def part(self, share: float = 1, most: float = math.inf) -> "Clock":
        return Clock(min(most, self.left * share), self.counted, self.stopped, self)
