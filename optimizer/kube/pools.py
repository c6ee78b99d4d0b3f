"""Connections to a server, with kubectl's rules for certificates and proxies."""

import os
import re
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import SplitResult, unquote

from urllib3 import PoolManager, ProxyManager
from urllib3.contrib.socks import SOCKSProxyManager
from urllib3.util import create_urllib3_context

from kubeplace.models.errors import InputError
from kubeplace.optimizer.kube.credentials import basic
from kubeplace.optimizer.kube.kubeconfig_entries import Cluster, parse_url

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


def pool_manager(cluster: Cluster, key_pair: bytes = b"", **options: Any) -> PoolManager:
    tls = _tls_context(cluster, key_pair)
    options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
    if cluster.tls_server_name:
        options["server_hostname"] = cluster.tls_server_name
    proxy = cluster.proxy_url or environment_proxy(cluster.server)
    if proxy is None:
        return PoolManager(**options)
    # The password stays out of the URL, which urllib3 quotes in its errors.
    address = proxy.netloc.rpartition("@")[2]
    login = unquote(proxy.username or ""), unquote(proxy.password or "")
    if proxy.scheme.startswith("socks"):
        # For kubectl, socks5 too leaves it to the proxy to look up the server's name.
        return SOCKSProxyManager(f"socks5h://{address}", *login, **options)
    headers = {"Proxy-Authorization": basic(*login)} if any(login) else {}
    return ProxyManager(
        f"{proxy.scheme}://{address}", proxy_headers=headers, proxy_ssl_context=tls, **options
    )


def _tls_context(cluster: Cluster, key_pair: bytes) -> ssl.SSLContext:
    context = create_urllib3_context(
        cert_reqs=ssl.CERT_NONE if cluster.insecure_skip_tls_verify else ssl.CERT_REQUIRED
    )
    # The chain, the dates and the name are verified. Like kubectl, this trusts an intermediate
    # authority, and one without the key identifiers that Python demands from 3.13 on.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    for certificate in _CERTIFICATE.findall(cluster.certificate_authority_data):
        with suppress(ssl.SSLError):  # kubectl too passes over a damaged one in a bundle
            context.load_verify_locations(cadata=certificate.decode())
    if not cluster.certificate_authority_data:
        context.load_default_certs()
    elif not context.cert_store_stats()["x509"]:
        raise InputError("the certificate authority is not a PEM certificate.")
    if key_pair:
        try:
            # OpenSSL takes a key only from a file. This one is private, and gone at once.
            with TemporaryDirectory() as folder:
                Path(folder, "pair").write_bytes(key_pair)
                context.load_cert_chain(Path(folder, "pair"), password="")
        except ssl.SSLError:
            raise InputError(
                "the client certificate and key must be PEM, belong together, and have no password."
            ) from None
        except OSError as error:
            raise InputError(
                f"a client certificate needs a writable TMPDIR: {error.strerror}."
            ) from None
    return context


def environment_proxy(server: SplitResult) -> SplitResult | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY give for this server."""
    variable = f"{server.scheme.upper()}_PROXY"
    exceptions = ["127.0.0.0/8", "::1", *_variable("NO_PROXY").lower().split(",")]
    direct = server.hostname == "localhost" or any(_covers(e.strip(), server) for e in exceptions)
    if direct or not _variable(variable):
        return None
    try:
        return parse_url(_variable(variable))
    except ValueError as error:
        raise InputError(f"{variable} {error}.") from None


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(exception: str, server: SplitResult) -> bool:
    """Whether an item of NO_PROXY stands for the server. urllib's reading knows no CIDR."""
    host = server.hostname or ""
    port = server.port or (443 if server.scheme == "https" else 80)
    with suppress(ValueError):
        return ip_address(host) in ip_network(exception, strict=False)
    name = exception.removesuffix(f":{port}").strip("[]").removeprefix("*")
    below = name if name.startswith(".") else f".{name}"
    return exception == "*" or (bool(name) and (host == name or host.endswith(below)))
