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
from kubeplace.optimizer.inputs import load
from kubeplace.optimizer.inputs.files.documents import FilePath
from kubeplace.optimizer.inputs.options import READERS, read_options, takes_options
from kubeplace.optimizer.report.page import write_plot, write_report
from kubeplace.optimizer.report.sweep_table import label
from kubeplace.optimizer.scenarios.dask_workers import Job, connected, dispatch, packed_plugins
from kubeplace.optimizer.scenarios.grid import read_points
from kubeplace.optimizer.scenarios.worker import Answer, packed

_READERS: dict[str, Callable[[Any], object]] = {
    "cluster": lambda sources: replace(load(*sources), objects=()),
    **READERS,
}


@takes_options
def sweep(scenarios: FilePath | Mapping[str, Any], **keywords: Any) -> Sweep:
    """Run every scenario, on the Dask `scheduler` or else on `workers` local processes.

    In a mapping of scenarios, `inputs` may hold loaded clusters. Once `stop` is set, the rows
    that are not done become errors.
    """
    options = read_options("sweep", keywords)
    scheduler, progress, stop = options.scheduler, options.progress, options.stop or Event()
    if scheduler is not None and ("workers" in options.model_fields_set or not scheduler.strip()):
        raise InputError(
            "--scheduler: give it an address, and leave out --workers, which is local."
        )
    points = read_points(scenarios)
    parcel = cache(_parcel)
    plugins = {"plugins": packed_plugins(options.plugins)} if options.plugins else {}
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
            own = point.options | {"default_policy": options.default_policy}
            jobs[number] = replace(point, inputs=(), options=own), parcels | plugins

    def finished(count: int) -> None:
        if progress:
            progress(len(points) - len(jobs) + count, len(points))

    if jobs:
        with connected(scheduler, min(options.workers, len(jobs))) as client:
            answers |= zip(jobs, dispatch(client, list(jobs.values()), stop, finished), strict=True)
    result = _gathered([answers[number] for number in range(len(points))])
    if options.report:
        write_report(options.report, result)
    if options.plot:
        write_plot(options.plot, result)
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
