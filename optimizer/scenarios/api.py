"""`sweep`: reads every input here, once, and has Dask's workers run the scenarios."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from threading import Event
from typing import Any

from kubeplace.models.errors import InputError
from kubeplace.models.sweep import Sweep
from kubeplace.models.wording import listed
from kubeplace.optimizer.inputs import load, read_catalog, read_config
from kubeplace.optimizer.inputs.files.documents import FilePath
from kubeplace.optimizer.inputs.files.writing import check_writable
from kubeplace.optimizer.problem.request import Run
from kubeplace.optimizer.report.page import write_plot, write_report
from kubeplace.optimizer.report.sweep_table import label
from kubeplace.optimizer.scenarios.dask_workers import Job, connected, dispatch
from kubeplace.optimizer.scenarios.grid import read_points
from kubeplace.optimizer.scenarios.worker import Answer, packed

_READERS: dict[str, Callable[[Any], object]] = {
    "cluster": lambda paths: replace(load(*paths), objects=()),
    "catalog": read_catalog,
    "config": read_config,
}


def sweep(
    scenarios: FilePath | Mapping[str, Any],
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    report: FilePath | None = None,
    plot: FilePath | None = None,
    progress: Callable[[int, int], None] | None = None,
    stop: Event | None = None,
) -> Sweep:
    """Run every scenario, on the Dask `scheduler` or else on `workers` local processes.

    `progress` is told how many rows are done, and of how many. Once `stop` is set, the rows that
    are not done become errors.
    """
    processes = Run.start({"workers": workers}).options.workers
    if scheduler is not None and (workers is not None or not scheduler.strip()):
        raise InputError(
            "--scheduler: give it an address, and leave out --workers, which is local."
        )
    for path in filter(None, (report, plot)):
        check_writable(path)
    points, stop = read_points(scenarios), stop or Event()
    parcel = cache(_parcel)
    answers: dict[int, Answer] = {}
    jobs: dict[int, Job] = {}
    for number, point in enumerate(points):
        files = point.options | {"cluster": point.inputs}
        read = {
            key: parcel(key, files[key]) for key in _READERS if key in files and not stop.is_set()
        }
        parcels = {key: found for key, found in read.items() if isinstance(found, bytes)}
        if errors := [found for found in read.values() if isinstance(found, InputError)]:
            answers[number] = point.failed(errors[0]), []
        else:
            jobs[number] = point, parcels

    def finished(count: int) -> None:
        if progress:
            progress(len(points) - len(jobs) + count, len(points))

    if jobs:
        with connected(scheduler, min(processes, len(jobs))) as client:
            answers |= zip(jobs, dispatch(client, list(jobs.values()), stop, finished), strict=True)
    result = _gathered([answers[number] for number in range(len(points))])
    if report:
        write_report(report, result)
    if plot:
        write_plot(plot, result)
    return result


def _parcel(key: str, source: object) -> bytes | InputError:
    try:
        return packed(_READERS[key](source))
    except InputError as error:
        return error


def _gathered(answers: list[Answer]) -> Sweep:
    scenarios: dict[str, dict[str, None]] = defaultdict(dict)
    for row, notices in answers:
        for notice in notices:
            scenarios[notice][label(row)] = None
    notices = [f"{listed(list(names), 1)}: {notice}" for notice, names in scenarios.items()]
    if failed := sum(row.status == "error" for row, _ in answers):
        notices.append(f"{failed:,} of {len(answers):,} rows failed.")
    return Sweep(rows=[row for row, _ in answers], notices=notices)
