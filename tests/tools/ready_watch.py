"""Watches every change of every pod, and notes how few Ready pods each app ever had."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.client import HTTPException


def is_up(pod):
    conditions = pod["status"].get("conditions", ())
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


class ReadyWatch:
    """An app is the pods with one label `app`. Only apps that have a Ready pod at first count."""

    def __init__(self, api, path="/api/v1/pods"):
        listed = [pod for pod in api.get(path)["items"] if is_up(pod)]
        self.up = defaultdict(set)
        self.fewest = {}
        self.ended = False  # then changes may have been missed
        threading.Thread(target=self._follow, args=[api.watch(path)], daemon=True).start()
        deadline = time.monotonic() + 60
        while not all(pod["metadata"]["uid"] in self.up[_app(pod)] for pod in listed):
            assert time.monotonic() < deadline, "the watch never showed the listed pods"
            time.sleep(0.05)
        self.fewest = {_app(pod): len(self.up[_app(pod)]) for pod in listed}

    def outages(self):
        assert not self.ended
        return sorted(app for app, fewest in self.fewest.items() if not fewest)

    def _follow(self, events):
        with suppress(OSError, ValueError, HTTPException):  # the control plane has stopped
            for event, pod in events:
                up = self.up[app := _app(pod)]
                (up.add if event != "DELETED" and is_up(pod) else up.discard)(
                    pod["metadata"]["uid"]
                )
                if app in self.fewest:
                    self.fewest[app] = min(self.fewest[app], len(up))
        self.ended = True


def _app(pod):
    return pod["metadata"].get("labels", {}).get("app", "")
