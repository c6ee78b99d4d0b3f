"""Requests that carry a user's credentials, and renew them when they expire or are refused."""

import time
from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from urllib3 import BaseHTTPResponse, HTTPHeaderDict, PoolManager

from kubeplace.models.errors import InputError
from kubeplace.optimizer.kube.client import ClusterError
from kubeplace.optimizer.kube.credentials import Credential, basic
from kubeplace.optimizer.kube.kubeconfig_entries import Cluster, User
from kubeplace.optimizer.kube.pools import pool_manager

_CONNECTIONS = 64  # enough for the most steps that may run at once
_LATE_SECONDS = 5  # as long as a call with `once` may take to connect


class _Login(NamedTuple):
    credential: Credential
    pool: PoolManager  # its connections present the credential's certificate


class Session:
    """Takes the place of an ApiClient's pool manager. Safe to share between threads."""

    def __init__(
        self, cluster: Cluster, user: User, fetch: Callable[[], Credential], subject: str
    ) -> None:
        self._cluster, self._fetch, self._subject = cluster, fetch, subject
        self._headers = _impersonation(user)
        if cluster.server.username:
            login = unquote(cluster.server.username), unquote(cluster.server.password or "")
            self._headers["Authorization"] = basic(*login)
        self._lock = Lock()
        self._login: _Login | None = None
        self._failures = 0
        self._failure = ""

    def request(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, **options: Any
    ) -> BaseHTTPResponse:
        def send(login: _Login) -> BaseHTTPResponse:
            # A call that may not be repeated, such as an eviction, rests on checks that were just
            # made. A login in a browser can outlast the fence and the Lease.
            if options.get("retries") is False and time.monotonic() - asked > _LATE_SECONDS:
                raise ClusterError(f"{self._subject}: not sent, as logging in took too long.")
            merged = HTTPHeaderDict(headers) | self._headers
            if login.credential.authorization:
                merged.setdefault("Authorization", login.credential.authorization)
            return login.pool.request(method, url, headers=merged, **options)

        asked = time.monotonic()
        first = self._current()
        response = send(first)
        if response.status != 401:
            return response
        # The server has done nothing, so even a write can be sent again.
        second = self._current(refused=first)
        same_token = second.credential.authorization == first.credential.authorization
        return response if same_token and second.pool is first.pool else send(second)

    def clear(self) -> None:
        """Close the connections, for ApiClient.close."""
        if self._login:
            self._login.pool.clear()

    def _current(self, refused: _Login | None = None) -> _Login:
        """Return the login to use. Threads that ask together share one renewal, or its failure."""
        failures = self._failures
        with self._lock:
            login = self._login
            if login and login is not refused and time.time() < login.credential.expires:
                return login
            if failures == self._failures:
                try:
                    self._login = self._renewed(login)
                    return self._login
                except InputError as error:
                    if login and login is not refused and login.credential.stored:
                        return login  # Its files may be halfway through a rotation.
                    self._failure = f"{self._subject}: {error}"
                    self._failures += 1
            raise ClusterError(self._failure, 401)

    def _renewed(self, old: _Login | None) -> _Login:
        credential = self._fetch()
        if old and old.credential.key_pair == credential.key_pair:
            return _Login(credential, old.pool)
        pool = pool_manager(self._cluster, credential.key_pair, maxsize=_CONNECTIONS)
        return _Login(credential, pool)


def _impersonation(user: User) -> HTTPHeaderDict:
    fields = {"User": [user.as_user], "Uid": [user.as_uid], "Group": user.as_groups}
    fields |= {f"Extra-{quote(key, safe='')}": more for key, more in user.as_user_extra.items()}
    headers = HTTPHeaderDict()
    for name, values in fields.items():
        for value in filter(None, values):
            # http.client sends a header as Latin-1, and the server reads it as UTF-8.
            headers.add(f"Impersonate-{name}", value.encode().decode("latin-1"))
    return headers
