"""Tells the emptyDir volumes that hold nothing worth keeping."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection

from kubeplace.optimizer.inputs.files.fields import Fields

_SIDECARS = frozenset(
    {"istio-proxy", "istio-init", "istio-validation", "linkerd-proxy", "linkerd-init"}
    | {"kuma-sidecar", "kuma-init", "consul-dataplane", "consul-connect-inject-init"}
    | {"envoy-sidecar", "daprd", "vault-agent", "vault-agent-init"}
    | {"cloud-sql-proxy", "cloudsql-proxy"}
)
# What injectors add and fill again in every new pod. It tells where the input has no template.
_INJECTED = re.compile(
    r"istio-(envoy|data|certs)|workload-certs|linkerd-(identity|proxy)-.*|kuma-(init|sidecar)-tmp"
    r"|consul-connect-inject-data|(opentelemetry|datadog)-auto-instrumentation.*"
)
_SOCKET_NAME = re.compile(r"(.*-)?(sock|sockets?|uds)(-(dir|path|vol|volume))?")
_SCRATCH_PATH = re.compile(r"/(tmp|var/tmp|run|var/run|var/cache)(/.*)?|.*/sockets?(/.*)?|.*\.sock")


def scratch_volumes(spec: Fields, empty_dirs: Collection[str]) -> tuple[str, ...]:
    """One that nothing is seen to mount is not scratch: the input may have dropped the mounts."""
    harmless: dict[str, list[bool]] = defaultdict(list)  # for each mount of a volume
    for container in (*spec.each("initContainers"), *spec.each("containers")):
        for mount in container.each("volumeMounts"):
            path = posixpath.normpath(f"/{mount.text('mountPath').lstrip('/')}")
            scratch = container.text("name") in _SIDECARS or _SCRATCH_PATH.fullmatch(path)
            harmless[mount.text("name")].append(bool(scratch))
    return tuple(
        name
        for name in empty_dirs
        if _INJECTED.fullmatch(name)
        or _SOCKET_NAME.fullmatch(name)
        or (name in harmless and all(harmless[name]))
    )
