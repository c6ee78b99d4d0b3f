"""The oidc auth-provider: an ID token in the kubeconfig, renewed with a refresh token."""

import json
import time
from base64 import urlsafe_b64decode
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

from pydantic import RootModel
from urllib3.exceptions import HTTPError

from kubeplace.models.errors import InputError
from kubeplace.optimizer.inputs.files.formats import to_yaml
from kubeplace.optimizer.inputs.files.writing import check_writable, write_whole
from kubeplace.optimizer.kube.credentials import Credential, basic, bearer
from kubeplace.optimizer.kube.kubeconfig_entries import (
    Cluster,
    Oidc,
    first_document,
    read_file,
    validated,
)
from kubeplace.optimizer.kube.pools import pool_manager

_MARGIN_SECONDS = 10  # kubectl's, so that a token does not expire on its way
_TIMEOUT_SECONDS = 30


def oidc_credential(provider: Oidc, file: Path, user: str) -> Credential:
    token = provider.id_token
    if _expires(token) <= time.time():
        token = _renew_in_file(file, user)
    return Credential(bearer(token, "the id-token"), expires=_expires(token))


def _expires(token: str) -> float:
    try:
        claims = json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"]) - _MARGIN_SECONDS
    except (LookupError, TypeError, ValueError):
        return 0


def _renew_in_file(file: Path, user: str) -> str:
    """Return a valid ID token. A refresh token may work only once, so kubectl needs the next."""
    document = first_document(read_file(file, "kubeconfig"), str(file))
    try:
        users = {entry.get("name"): entry for entry in document["users"]}
        config = users[user]["user"]["auth-provider"]["config"]
    except (AttributeError, LookupError, TypeError):
        raise InputError(f"the id-token has expired, and {file} no longer has its user.") from None
    provider = validated(Oidc, config, "auth-provider")
    if _expires(provider.id_token) > time.time():
        return provider.id_token  # It has been renewed since the file was first read.
    check_writable(file)  # before the refresh token is spent
    config |= _new_tokens(provider)
    write_whole(file, to_yaml(RootModel[Any](document)))
    return str(config["id-token"])


def _new_tokens(provider: Oidc) -> dict[str, str]:
    if not provider.refresh_token:
        raise InputError("the id-token has expired, and there is no refresh-token. Log in again.")
    fields = {
        "server": provider.idp_issuer_url.geturl(),
        "certificate-authority": provider.idp_certificate_authority,
        "certificate-authority-data": provider.idp_certificate_authority_data,
    }
    issuer = validated(Cluster, fields, "the oidc issuer")
    grant = {"grant_type": "refresh_token", "refresh_token": provider.refresh_token}
    in_header = basic(quote_plus(provider.client_id), quote_plus(provider.client_secret))
    in_form = {"client_id": provider.client_id, "client_secret": provider.client_secret}
    pool = pool_manager(issuer, timeout=_TIMEOUT_SECONDS, retries=False)
    try:
        with pool, suppress(LookupError, TypeError, ValueError):
            discovery = pool.request("GET", f"{issuer.host}/.well-known/openid-configuration")
            url = discovery.json()["token_endpoint"]
            # Issuers differ in where they want the client's name and secret.
            for headers, form in (({"Authorization": in_header}, grant), ({}, grant | in_form)):
                answer = pool.request_encode_body(
                    "POST", url, form, headers, encode_multipart=False
                )
                if answer.status == 200:
                    tokens = answer.json()
                    following = tokens.get("refresh_token") or provider.refresh_token
                    return {"id-token": tokens["id_token"], "refresh-token": following}
    except HTTPError as error:
        raise InputError(f"cannot reach the oidc issuer {issuer.host}: {error}") from None
    raise InputError(f"the oidc issuer {issuer.host} did not renew the id-token. Log in again.")
