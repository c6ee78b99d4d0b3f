"""Runs points on Dask. Only this module imports it."""

import logging
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import Event
from typing import Any

from kubeplace.models.errors import InputError
from kubeplace.optimizer.inputs.files.fields import shown
from kubeplace.optimizer.scenarios.grid import Point
from kubeplace.optimizer.scenarios.worker import Answer, packed, run_point

Job = tuple[Point, Mapping[str, bytes]]
_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60
_POLL_SECONDS = 0.25
_LOOPBACK = "127.0.0.1"


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise InputError(
            "sweep needs the extra kubeplace[distributed]. In a clone: pip install '.[distributed]'"
        ) from None
    return distributed


def packed_plugins(plugins: Sequence[object]) -> bytes:
    """Dask's pickling also carries a class that a notebook or a script defines."""
    try:
        return packed(plugins, _distributed().protocol.pickle.dumps)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"plugins: cannot be sent to the workers: {error}.") from None


@contextmanager
def connected(scheduler: str | None, processes: int) -> Iterator[Any]:
    """Yield a client of that scheduler, or else of as many local processes."""
    dask = _distributed()
    with ExitStack() as stack:
        if scheduler is None:
            cluster = dask.LocalCluster(
                n_workers=processes,
                threads_per_worker=1,
                host=_LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # else it takes 8787
                memory_limit=0,  # a share of the machine's would pause or kill a large scenario
                silence_logs=logging.CRITICAL,
            )
            client = dask.Client(stack.enter_context(cluster), set_as_default=False)
        else:
            try:
                # A client that is made with a malformed address hangs at exit.
                dask.comm.get_address_host_port(scheduler)
                client = dask.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, NotImplementedError) as error:
                raise InputError(
                    f"--scheduler: cannot connect to {shown(scheduler)}: {error}. Give the address "
                    "that `dask scheduler` prints, such as tcp://HOST:8786."
                ) from None
        yield stack.enter_context(client)


def dispatch(
    client: Any, jobs: Sequence[Job], stop: Event, finished: Callable[[int], None]
) -> list[Answer]:
    """Answer every job, if only with an error. `finished` is told how many are done."""
    dask = _distributed()
    answers: dict[int, Answer] = {}
    waiting = deque(range(len(jobs)))
    running: dict[Any, int] = {}
    parcels: dict[int, Any] = {}
    last_worker, why = time.monotonic(), "interrupted"

    def shipped(parcel: bytes) -> Any:
        # Unlike scattered data, a task's result is made again if its worker dies.
        if id(parcel) not in parcels:
            with warnings.catch_warnings(action="ignore"):  # Dask advises against large arguments
                parcels[id(parcel)] = client.submit(bytes, parcel, pure=False)
        return parcels[id(parcel)]

    try:
        while (waiting or running) and not stop.is_set():
            if threads := sum(client.nthreads().values()):
                last_worker = time.monotonic()
            elif time.monotonic() - last_worker > _NO_WORKER_SECONDS:
                why = f"the scheduler had no worker for {_NO_WORKER_SECONDS} seconds"
                break
            # Dask blames a worker's death on every task queued there, so none is queued.
            while waiting and len(running) < max(1, threads):
                point, needed = jobs[number := waiting.popleft()]
                arguments = {key: shipped(parcel) for key, parcel in needed.items()}
                running[client.submit(run_point, point, arguments, pure=False)] = number
            with suppress(TimeoutError, dask.client.FuturesCancelledError), client.as_current():
                dask.wait(list(running), _POLL_SECONDS, "FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                number = running.pop(future)
                answers[number] = _answer(future, jobs[number][0])
                finished(len(answers))
    except (OSError, RuntimeError) as error:
        why = f"the scheduler was lost: {error}"
    return [answers.get(n) or (point.failed(why), []) for n, (point, _) in enumerate(jobs)]


def _answer(future: Any, point: Point) -> Answer:
    try:
        answer: Answer = future.result()
    except _distributed().KilledWorker:
        return point.failed("every worker that ran it died, most likely for lack of memory"), []
    except Exception as error:  # such as a worker without kubeplace
        return point.failed(error), []
    return answer
