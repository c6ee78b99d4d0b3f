"""Finding the cluster as kubectl does: a kubeconfig, else the pod's own ServiceAccount."""

import os
from pathlib import Path
from typing import NamedTuple

import yaml
from kubernetes import config
from kubernetes.client import ApiClient, Configuration

from kubeplace.models.errors import InputError

_CONNECTIONS = 64  # enough for the most steps that may run at once


class NoClusterError(InputError):
    """Nothing says which cluster to use."""


class Connection(NamedTuple):
    client: ApiClient
    context: str

    def __str__(self) -> str:
        return f"context {self.context} ({self.client.configuration.host})"


def connect(kubeconfig: Path | None, context: str | None) -> Connection:
    settings = Configuration()
    settings.connection_pool_maxsize = _CONNECTIONS
    wanted = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = [Path(os.path.expanduser(p)) for p in wanted.split(os.pathsep) if p]  # noqa: PTH111
    if files := [path for path in paths if os.path.exists(path)]:  # noqa: PTH110 (never raises)
        context = _load_kubeconfig(files, context, settings)
    elif kubeconfig:
        raise InputError(f"--kubeconfig {kubeconfig}: no such file.")
    elif context:
        raise InputError(f"--context {context}: there is no kubeconfig at {wanted}.")
    elif "KUBERNETES_SERVICE_HOST" in os.environ:
        context = "in-cluster"
        try:
            config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
        except (config.ConfigException, OSError) as error:
            raise InputError(
                f"cannot use this pod's ServiceAccount: {error}"
                " Set automountServiceAccountToken: true, or pass --kubeconfig."
            ) from None
    else:
        raise NoClusterError(
            f"no cluster is configured: there is no kubeconfig at {wanted}, and this is not a pod."
            " Pass --kubeconfig or set KUBECONFIG."
        )
    return Connection(ApiClient(settings), context)


def _load_kubeconfig(files: list[Path], context: str | None, settings: Configuration) -> str:
    source = os.pathsep.join(map(str, files))
    try:
        documents = {path: yaml.safe_load(path.read_bytes()) for path in files}
        # kubectl passes over empty files, which the client refuses.
        documents = {path: document for path, document in documents.items() if document}
        names = [entry["name"] for d in documents.values() for entry in d.get("contexts") or ()]
        # Of several files, kubectl obeys the first that names a context and the client the last.
        # Following the client would change a cluster other than the one that the user sees.
        current = (document.get("current-context") for document in documents.values())
        context = context or next(filter(None, current), None)
        choices = f"Pass --context with one of: {', '.join(names)}." if names else "It has none."
        if context is None:
            raise NoClusterError(f"kubeconfig {source} sets no current context. {choices}")
        if context not in names:
            raise InputError(f"kubeconfig {source} has no context {context!r}. {choices}")
        paths = os.pathsep.join(map(str, documents))
        config.load_kube_config(paths, context, settings)  # type: ignore[no-untyped-call]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"kubeconfig {source}: cannot read it: {error.strerror}.") from None
    except config.ConfigException as error:
        raise InputError(f"kubeconfig {source}: {error}") from None
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        # The parser's own message would quote the file, which holds credentials.
        raise InputError(
            f"{source} is not a valid kubeconfig. `kubectl config view` shows what is wrong."
        ) from None
    return context
