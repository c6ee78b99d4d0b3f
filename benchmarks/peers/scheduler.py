"""The real kube-scheduler, set to pack, on a loopback control plane."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.problem import key_of, of_kind
from tests.tools.controlplane import ControlPlane

_FIT = "NodeResourcesFit"
_PACKING = {
    "pluginConfig": [{"name": _FIT, "args": {"scoringStrategy": {"type": "MostAllocated"}}}]
}
_ALONE = {"plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": _FIT}]}}}
CONFIGURATIONS = {
    "beside the default scores": {"profiles": [_PACKING]},
    "as the only score, over all nodes": {
        "profiles": [_PACKING | _ALONE],
        "percentageOfNodesToScore": 100,
    },
}
_PATIENCE_SECONDS = 300


def schedule(items, configuration):
    """Return where it puts the pending pods, and its seconds from being ready to the last one."""
    with ControlPlane(scheduler=False, controller_manager=False, kubelet=False) as plane:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(plane.api.create, of_kind(items, "Node") + of_kind(items, "Pod")))
        plane.start_scheduler(CONFIGURATIONS[configuration])
        started = time.perf_counter()
        while not _settled(plane.api):
            if time.perf_counter() - started > _PATIENCE_SECONDS:
                raise TimeoutError(f"kube-scheduler is not done after {_PATIENCE_SECONDS} s")
            time.sleep(0.5)
        seconds = time.perf_counter() - started
        pods = plane.api.get("/api/v1/pods")["items"]
    return {key_of(pod): pod["spec"].get("nodeName") for pod in pods}, seconds


def _settled(api):
    """Whether each pod is bound or was found unschedulable."""
    unbound = "/api/v1/pods?fieldSelector=spec.nodeName%3D"
    # A short list is enough to say no, and leaves the cores to the scheduler.
    return all(
        any(c.get("reason") == "Unschedulable" for c in pod["status"].get("conditions", ()))
        for path in (f"{unbound}&limit=20", unbound)
        for pod in api.get(path)["items"]
    )
