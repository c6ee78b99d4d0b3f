"""Finding the cluster as kubectl does: a kubeconfig, else the pod's own ServiceAccount.

The Kubernetes client's own loader is not used. It merges files in another order, goes on without
credentials when a plugin fails, and keeps private keys in temporary files.
"""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kubernetes.client import ApiClient, Configuration
from kubernetes.config import incluster_config
from urllib3 import disable_warnings
from urllib3.exceptions import InsecureRequestWarning

from kubeplace.models.errors import InputError
from kubeplace.optimizer.kube.credentials import Credential, exec_credential, stored_credential
from kubeplace.optimizer.kube.kubeconfig_entries import (
    Cluster,
    Context,
    Kubeconfig,
    Named,
    Oidc,
    User,
    read_kubeconfig,
    validated,
)
from kubeplace.optimizer.kube.oidc import oidc_credential
from kubeplace.optimizer.kube.session import Session

log = logging.getLogger(__name__)

_Files = dict[Path, Kubeconfig]


class NoClusterError(InputError):
    """Nothing says which cluster to use."""


class Connection(NamedTuple):
    client: ApiClient
    context: str

    def __str__(self) -> str:
        return f"context {self.context} ({self.client.configuration.host})"


def connect(kubeconfig: Path | None, context: str | None) -> Connection:
    """Return a client for the cluster. It fetches its credentials at its first request."""
    wanted = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    names = [wanted] if kubeconfig else filter(None, wanted.split(os.pathsep))
    paths = dict.fromkeys(Path(os.path.expanduser(name)) for name in names)  # noqa: PTH111
    files = {p: read_kubeconfig(p) for p in paths if os.path.exists(p)}  # noqa: PTH110 (never raises)
    in_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and not (kubeconfig or context)
    if in_pod and not any(file.contexts or file.current_context for file in files.values()):
        return Connection(_pod_client(), "in-cluster")
    if files:
        context = _chosen_context(files, context)
        return Connection(_context_client(files, context), context)
    if kubeconfig:
        raise InputError(f"--kubeconfig {kubeconfig}: no such file.")
    if context:
        raise InputError(f"--context {context}: there is no kubeconfig at {wanted}.")
    raise NoClusterError(
        f"no cluster is configured: there is no kubeconfig at {wanted}, and this is not a pod."
        " Pass --kubeconfig or set KUBECONFIG."
    )


def _chosen_context(files: _Files, context: str | None) -> str:
    names = dict.fromkeys(entry.name for file in files.values() for entry in file.contexts)
    context = context or next(filter(None, (f.current_context for f in files.values())), None)
    choices = f"Pass --context with one of: {', '.join(names)}." if names else "It has none."
    if context is None:
        raise NoClusterError(f"{_name(files)} sets no current context. {choices}")
    if context not in names:
        raise InputError(f"{_name(files)} has no context {context!r}. {choices}")
    return context


def _name(files: _Files) -> str:
    return f"kubeconfig {os.pathsep.join(map(str, files))}"


def _find(files: _Files, kind: str, name: str) -> tuple[Named, str, Path]:
    """Return the entry of the first file that has one, its name in messages, and that file."""
    for path, file in files.items():
        found = [entry for entry in getattr(file, f"{kind}s") if entry.name == name]
        subject = f"kubeconfig {path}: {kind} {name!r}"
        if len(found) > 1:
            raise InputError(f"{subject} appears twice. Remove or rename one.")
        if found:
            return found[0], subject, path
    raise InputError(f"{_name(files)} has no {kind} {name!r}, which the context names.")


def _context_client(files: _Files, name: str) -> ApiClient:
    entry, subject, path = _find(files, "context", name)
    context = validated(Context, entry.context, subject)
    entry, subject, path = _find(files, "cluster", context.cluster)
    cluster = validated(Cluster, entry.cluster, subject, path)
    encrypted = cluster.server.scheme == "https"
    known = {entry.name for file in files.values() for entry in file.users}
    user = User()
    if context.user and (encrypted or context.user in known):
        entry, subject, path = _find(files, "user", context.user)
        user = validated(User, entry.user, subject, path)

    def fetch() -> Credential:
        stored = stored_credential(user)
        if user.auth_provider and not stored.authorization:
            provider = validated(Oidc, user.auth_provider.config, "auth-provider")
            return replace(oidc_credential(provider, path, context.user), key_pair=stored.key_pair)
        if user.exec and not (stored.authorization or stored.key_pair):
            return exec_credential(user.exec, cluster)
        return stored

    # kubectl sends no credentials in the clear. `kubectl proxy` adds its own.
    return _client(cluster, user, fetch if encrypted else Credential, f"context {name}")


def _pod_client() -> ApiClient:
    subject = "this pod's ServiceAccount"
    if not os.path.exists(incluster_config.SERVICE_TOKEN_FILENAME):  # noqa: PTH110 (never raises)
        raise InputError(
            f"cannot use {subject}: it has no token."
            " Set automountServiceAccountToken: true, or pass --kubeconfig."
        )
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    fields = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": incluster_config.SERVICE_CERT_FILENAME,
    }
    user = validated(User, {"tokenFile": incluster_config.SERVICE_TOKEN_FILENAME}, subject)
    cluster = validated(Cluster, fields, subject)
    return _client(cluster, user, partial(stored_credential, user), subject)


def _client(
    cluster: Cluster, user: User, fetch: Callable[[], Credential], subject: str
) -> ApiClient:
    if cluster.insecure_skip_tls_verify:
        log.warning("%s has insecure-skip-tls-verify: the server is not verified.", subject)
        disable_warnings(InsecureRequestWarning)  # urllib3 would repeat that for every request
    settings = Configuration(host=cluster.host)
    settings.proxy = None  # The client would try its own reading of HTTPS_PROXY.
    client = ApiClient(settings)
    client.rest_client.pool_manager = Session(cluster, user, fetch, subject)  # type: ignore[assignment]
    return client
