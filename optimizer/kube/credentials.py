"""A user's token or client certificate, from the kubeconfig, its files or an exec plugin."""

import json
import math
import os
import shutil
import subprocess
import time
from base64 import b64encode
from dataclasses import dataclass

from pydantic import AwareDatetime, Field

from kubeplace.models.errors import InputError
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.inputs.files.documents import decode
from kubeplace.optimizer.kube.kubeconfig_entries import (
    Cluster,
    Entry,
    Exec,
    User,
    first_document,
    read_file,
    validated,
)

_REREAD_SECONDS = 60  # the kubelet rotates a token at least two minutes before it expires
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, repr=False)
class Credential:
    authorization: str = ""  # the header's value
    key_pair: bytes = b""  # a client certificate and its key, as PEM
    expires: float = math.inf  # as time.time()
    stored: bool = False  # then `expires` only says when to read its files again


def bearer(token: str, source: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(f"{source} must hold a token alone, as one line of ASCII.")
    return f"Bearer {token}"


def basic(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()


def stored_credential(user: User) -> Credential:
    """Return what the kubeconfig itself and the files that it names hold now."""
    authorization = ""
    if user.token_file:
        try:
            token = decode(read_file(user.token_file, "tokenFile"))
            authorization = bearer(token, f"the tokenFile {user.token_file}")
        except InputError:
            if not user.token:
                raise
    if user.token:
        authorization = authorization or bearer(user.token, "the field `token`")
    if user.username:
        authorization = authorization or basic(user.username, user.password)
    pair = user.client_certificate_data or read_file(user.client_certificate, "client-certificate")
    if pair:
        pair += b"\n" + (user.client_key_data or read_file(user.client_key, "client-key"))
    return Credential(authorization, pair, time.time() + _REREAD_SECONDS, stored=True)


class _Status(Entry):
    token: str = ""
    certificate: str = Field("", alias="clientCertificateData")
    key: str = Field("", alias="clientKeyData")
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class _ExecCredential(Entry):
    api_version: str = Field("", alias="apiVersion")
    status: _Status


def exec_credential(plugin: Exec, cluster: Cluster) -> Credential:
    """Run the plugin. Messages leave out its arguments and its output, which may be secret."""
    # Arguments are sometimes written into `command` by mistake.
    whole = " " not in plugin.command or shutil.which(plugin.command)
    name = f"the exec plugin {plugin.command if whole else plugin.command.split(' ')[0] + ' ...'}"
    subject = f"{name} gave no ExecCredential"
    answer = validated(
        _ExecCredential, first_document(_run(plugin, cluster, name), subject), subject
    )
    status = answer.status
    if answer.api_version not in ("", plugin.api_version):
        raise InputError(
            f"{name} does not answer in the kubeconfig's apiVersion, {plugin.api_version}."
            " Update the plugin, or write the kubeconfig again."
        )
    if bool(status.certificate) != bool(status.key) or not (status.token or status.key):
        raise InputError(f"{name} must return a token, or a client certificate and its key.")
    expires = status.expires.timestamp() if status.expires else math.inf
    return Credential(
        status.token and bearer(status.token, f"status.token of {name}"),
        f"{status.certificate}\n{status.key}".encode() if status.key else b"",
        # If it is born expired, a clock is wrong. A 401 will say when it really is.
        expires if expires > time.time() else time.time() + _REREAD_SECONDS,
    )


def _run(plugin: Exec, cluster: Cluster, name: str) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise InputError(f"{name} has interactiveMode: Always, but stdin is not a terminal.")
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    variables = {variable.name: variable.value for variable in plugin.env}
    # As for kubectl, a PATH in the plugin's `env` plays no part in finding it.
    program = shutil.which(plugin.command)
    if program is None:
        raise InputError(
            f"{name} is not installed or not executable. {plugin.install_hint}".strip()
        )
    try:
        # stderr stays ours, for a login prompt or the reason for a failure.
        finished = subprocess.run(
            [program, *plugin.args],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{name} cannot be run: {error}.") from None
    if finished.returncode:
        raise InputError(f"{name} failed with exit status {finished.returncode}.")
    return finished.stdout


def _cluster_info(cluster: Cluster) -> Json:
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": b64encode(cluster.certificate_authority_data).decode(),
        "proxy-url": cluster.proxy_url and cluster.proxy_url.geturl(),
        "disable-compression": cluster.disable_compression,
    }
    return {
        "server": cluster.server.geturl(),
        "config": next(
            (e.extension for e in cluster.extensions if e.name == _EXEC_EXTENSION), None
        ),
        **{key: value for key, value in optional.items() if value},
    }
