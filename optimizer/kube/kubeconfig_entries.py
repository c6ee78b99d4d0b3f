"""The entries of a kubeconfig. They hold credentials, so no message here quotes a value."""

import json
import os
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import SplitResult, urlsplit

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from kubeplace.models.errors import InputError
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.inputs.files.documents import decode


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Reads as kubectl does: tabs may separate, a date is text, and a repeated key's last wins.

    Python's composer comes first, as deep nesting kills the process in that of libyaml.
    """

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def parse_url(text: object) -> SplitResult:
    """Split the URL of a server or a proxy. Without a scheme it is http, as for kubectl."""
    written = str(text).strip()
    try:
        url = urlsplit(written if "://" in written else f"http://{written}")
        if url.hostname and url.port != 0 and url.scheme in ("http", "https", "socks5", "socks5h"):
            return url
    except ValueError:
        pass  # Its message would quote part of a password.
    raise ValueError(
        "must be a URL such as https://HOST:PORT, or for a proxy socks5://HOST:PORT."
        " Percent-encode a password in it"
    )


def _beside_file(path: str, info: ValidationInfo) -> str:
    # Not Path.resolve: a mounted token is rotated by pointing a link elsewhere.
    return path and os.path.abspath(Path(info.context or "").parent / path)  # noqa: PTH100


def _command(name: str, info: ValidationInfo) -> str:
    return _beside_file(name, info) if os.sep in name else name


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of text")
    return text


_Url = Annotated[SplitResult, PlainValidator(parse_url)]
_Path = Annotated[str, AfterValidator(_printable), AfterValidator(_beside_file)]
_Data = Annotated[bytes, BeforeValidator(lambda text: b64decode(str(text)))]
_Line = Annotated[str, AfterValidator(_printable)]


class Entry(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: object) -> object:
        if not isinstance(fields, dict | None):
            raise ValueError("must be a mapping")
        return {key: value for key, value in (fields or {}).items() if value not in (None, "")}

    def __repr_args__(self) -> list[tuple[str, object]]:
        return []


class Named(Entry):
    """An item of one of a kubeconfig's lists. Only those in use are checked further."""

    name: str = ""
    cluster: Json = {}
    user: Json = {}
    context: Json = {}
    extension: Any = None


class Kubeconfig(Entry):
    current_context: str = ""
    contexts: list[Named] = []
    clusters: list[Named] = []
    users: list[Named] = []


class Context(Entry):
    cluster: str
    user: str = ""


class Cluster(Entry):
    server: _Url
    proxy_url: _Url | None = None
    tls_server_name: Annotated[_Line, AfterValidator(lambda name: name.encode("idna").decode())] = (
        ""
    )
    certificate_authority: _Path = ""
    certificate_authority_data: _Data = b""
    insecure_skip_tls_verify: bool = False
    disable_compression: bool = False
    extensions: list[Named] = []

    @model_validator(mode="after")
    def _read_authority(self) -> "Cluster":
        self.certificate_authority_data = self.certificate_authority_data or read_file(
            self.certificate_authority, "certificate-authority"
        )
        if self.certificate_authority_data and self.insecure_skip_tls_verify:
            raise ValueError("has a certificate authority, so remove insecure-skip-tls-verify")
        if self.server.scheme not in ("http", "https"):
            raise ValueError("its server must begin with https:// or http://")
        return self

    @property
    def host(self) -> str:
        """The server's URL with its path prefix, and without a password."""
        url = self.server
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


class Variable(Entry):
    name: str
    value: str = ""


class Exec(Entry):
    api_version: Literal[
        "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
    ] = Field(alias="apiVersion")
    command: Annotated[str, AfterValidator(_command)]
    args: list[Annotated[str, BeforeValidator(lambda arg: "" if arg is None else arg)]] = []
    env: list[Variable] = []
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field(
        "IfAvailable", alias="interactiveMode"
    )


class AuthProvider(Entry):
    name: str
    config: Json = {}

    @model_validator(mode="after")
    def _still_supported(self) -> "AuthProvider":
        if self.name != "oidc":
            raise ValueError(
                "only oidc is left, as in kubectl since 1.26. Use an exec plugin:"
                " gke-gcloud-auth-plugin for gcp, kubelogin for azure"
            )
        return self


class Oidc(Entry):
    """The `config` of the oidc auth-provider."""

    idp_issuer_url: _Url
    idp_certificate_authority: str = ""
    idp_certificate_authority_data: str = ""
    client_id: str
    client_secret: str = ""
    id_token: str = ""
    refresh_token: str = ""


class User(Entry):
    token: str = ""
    token_file: _Path = Field(default="", alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: _Path = ""
    client_certificate_data: _Data = b""
    client_key: _Path = ""
    client_key_data: _Data = b""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: _Line = Field(default="", alias="as")
    as_uid: _Line = ""
    as_groups: list[_Line] = []
    as_user_extra: dict[str, list[_Line]] = {}

    @model_validator(mode="after")
    def _impersonates_someone(self) -> "User":
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("as-uid, as-groups and as-user-extra need a user in `as`")
        return self


_E = TypeVar("_E", bound=Entry)


def validated(kind: type[_E], fields: object, subject: str, file: Path | None = None) -> _E:
    """Return the entry, with its relative paths taken from the folder of `file`."""
    try:
        return kind.model_validate(fields, context=file)
    except ValidationError as error:
        first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ").rstrip(".")
    field = ".".join(map(str, first["loc"]))
    raise InputError(": ".join(filter(None, (subject, field, f"{problem}."))))


def first_document(data: bytes, subject: str) -> Any:
    text = decode(data)
    try:
        with suppress(ValueError):
            return json.loads(text)  # YAML lacks some of JSON's escapes
        return next(yaml.load_all(text, _Loader), None)
    except (yaml.YAMLError, RecursionError, LookupError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"{subject}: it is neither YAML nor JSON{place}.") from None


def read_file(path: str | Path, field: str) -> bytes:
    """Return the content of the file that a field names, or nothing if the field is blank."""
    try:
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        # A key or a token is easily put in the field that is meant for its path.
        secret = field in ("tokenFile", "client-key") and not os.path.lexists(path)
        name = "that the user names" if secret else path
        raise InputError(f"cannot read the {field} {name}: {error.strerror}.") from None


def read_kubeconfig(file: Path) -> Kubeconfig:
    subject = f"{file} is not a valid kubeconfig"
    return validated(Kubeconfig, first_document(read_file(file, "kubeconfig"), subject), subject)
