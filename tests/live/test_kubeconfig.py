"""Kubeconfigs on a real API server: we are whoever kubectl is, and no message holds a secret."""

import json
import os
import pty
import shutil
import subprocess
import tempfile
import time
import traceback
from base64 import b64encode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml
from kubernetes.client import ApiClient, Configuration, CoreV1Api
from kubernetes.config import new_client_from_config

from kubeplace.optimizer import InputError
from kubeplace.optimizer.kube import credentials, session
from kubeplace.optimizer.kube.client import Api, ClusterError
from kubeplace.optimizer.kube.kubeconfig import connect
from kubeplace.optimizer.kube.pools import environment_proxy
from tests.conftest import need
from tests.live.gateways import AUTHORITY, Gateway, Proxy, issue, serving
from tests.live.world import KUBEPLACE
from tests.tools.controlplane import ControlPlane

SECRET = "hunter2"
V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
NO_AUTHORITY = {"certificate-authority": None}
PLUGIN = """#!/bin/sh
here=$(dirname "$0")
echo "$(printf %s "$KUBERNETES_EXEC_INFO")|$PWD|$*|$GREETING" >> "$here/runs"
"""


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    need("openssl", shutil.which("openssl"))
    folder = tmp_path_factory.mktemp("pki")
    for name in ("ca", "other-ca"):
        issue(folder, name, AUTHORITY)
    issue(folder, "intermediate", AUTHORITY, "ca")
    for name, issuer in (("server", "ca"), ("gateway", "intermediate")):
        issue(folder, name, "subjectAltName=IP:127.0.0.1,DNS:cluster.invalid", issuer)
    for name, issuer in (("ann", "ca"), ("bob", "ca"), ("stranger", "other-ca")):
        issue(folder, name, "extendedKeyUsage=clientAuth", issuer, f"/CN={name}/O=system:masters")
    return folder


@pytest.fixture(scope="module")
def server(k8s_bin, pki):
    """An API server of its own, since the shared one accepts no client certificates."""
    flags = [
        f"--client-ca-file={pki / 'ca.crt'}",
        f"--tls-sni-cert-key={pki / 'server.crt'},{pki / 'server.key'}:cluster.invalid",
    ]
    alone = {"scheduler": False, "controller_manager": False, "kubelet": False}
    with ControlPlane(**alone, apiserver_args=flags) as plane:
        yield plane.api


class Home:
    """A folder with a kubeconfig, the certificates and an exec plugin."""

    def __init__(self, folder, server, k8s_bin):
        self.folder, self.token, self.port = folder, server.token, server.port
        self.config, self._kubectl = folder / "config", k8s_bin / "kubectl"
        self.cluster = {
            "server": f"https://127.0.0.1:{server.port}",
            "certificate-authority": "ca.crt",
            "tls-server-name": "cluster.invalid",
        }

    def write(self, user=None, cluster=None):
        document = {
            "clusters": [{"name": "c", "cluster": self.cluster | (cluster or {})}],
            "users": [{"name": "u", "user": {"token": self.token} if user is None else user}],
            "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "test",
        }
        self.config.write_text(yaml.safe_dump(document))

    def data(self, name):
        return b64encode((self.folder / name).read_bytes()).decode()

    def pair(self, name):
        files = {"clientCertificateData": f"{name}.crt", "clientKeyData": f"{name}.key"}
        return {field: (self.folder / file).read_text() for field, file in files.items()}

    def plugin(self, *statuses, script="", **fields):
        """Return a user whose plugin runs the script, and then gives these statuses in turn."""
        fields = {"apiVersion": V1BETA1, "command": "./plugin", **fields}
        head = {"apiVersion": fields["apiVersion"], "kind": "ExecCredential"}
        answers = "".join(json.dumps(head | {"status": status}) + "\n" for status in statuses)
        (self.folder / "answers").write_text(answers)
        answer = 'head -n $(wc -l < "$here/runs") "$here/answers" | tail -n 1'
        (self.folder / "plugin").write_text(f"{PLUGIN}{script}\n{answer}\n")
        (self.folder / "plugin").chmod(0o700)
        return {"exec": fields}

    def runs(self):
        return [line.split("|") for line in (self.folder / "runs").read_text().splitlines()]

    def api(self):
        return Api(connect(None, None).client)

    def kubectl(self):
        command = [self._kubectl, "create", "--raw", REVIEWS, "-f", "-"]
        return subprocess.run(command, input=json.dumps(REVIEW), capture_output=True, text=True)

    def identity(self):
        """Return who the server takes us for, having checked that kubectl is the same user."""
        theirs = self.kubectl()
        assert theirs.returncode == 0, theirs.stderr
        ours = self.api().call("POST", REVIEWS, REVIEW)["status"]["userInfo"]
        assert ours == json.loads(theirs.stdout)["status"]["userInfo"]
        return ours

    def refusal(self):
        """Return our message, having checked it for secrets, and that kubectl fails too."""
        assert self.kubectl().returncode != 0
        with pytest.raises(InputError) as caught:
            username(self.api())
        printed = "".join(traceback.format_exception(caught.value))
        assert SECRET not in printed and self.token not in printed
        return str(caught.value)


@pytest.fixture
def home(server, pki, k8s_bin, tmp_path, monkeypatch):
    made = Home(shutil.copytree(pki, tmp_path / "kube"), server, k8s_bin)
    monkeypatch.setenv("KUBECONFIG", str(made.config))
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    return made


def username(api):
    return api.call("POST", REVIEWS, REVIEW)["status"]["userInfo"]["username"]


def in_seconds(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))


def together(function):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda _: function(), range(8)))


@pytest.mark.parametrize(
    ("user", "name"),
    [
        ({"tokenFile": "token"}, "admin"),
        ({"tokenFile": "token", "token": "stale"}, "admin"),
        ({"client-certificate": "ann.crt", "client-key": "../kube/ann.key", "token": ""}, "ann"),
        ({"tokenFile": "token", "exec": {"apiVersion": V1BETA1, "command": "false"}}, "admin"),
    ],
)
def test_files_are_found_beside_the_kubeconfig(home, user, name):
    (home.folder / "token").write_bytes(f"{home.token}\r\n".encode())
    home.write(user)
    assert home.identity()["username"] == name


def test_an_embedded_key_is_left_in_no_file(home, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    user = {
        "client-certificate-data": home.data("bob.crt"),
        "client-key-data": home.data("bob.key"),
    }
    home.write(user, NO_AUTHORITY | {"certificate-authority-data": home.data("ca.crt")})
    api = home.api()
    assert username(api) == home.identity()["username"] == "bob"
    assert not list((tmp_path / "temporary").iterdir())


def test_a_bundle_of_authorities_may_hold_other_text(home):
    damaged = "# Zürich\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    others = [(home.folder / name).read_text() for name in ("other-ca.crt", "ann.key", "ca.crt")]
    (home.folder / "bundle").write_text(damaged + "".join(others), "utf-8", newline="\r\n")
    home.write(cluster={"certificate-authority": "bundle"})
    assert home.identity()["username"] == "admin"


def test_impersonation(home):
    extra = {"example.com/reason": ["a, b", "c"]}
    user = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    home.write({"token": home.token, **user})
    groups = ["a", "b", "system:authenticated"]
    assert home.identity() == {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}


def test_each_entry_comes_whole_from_the_first_file_that_has_it(home, tmp_path, monkeypatch):
    home.write({"client-certificate": "ann.crt", "client-key": "ann.key"})
    (tmp_path / "token").write_text(home.token)
    (tmp_path / "first").write_text("users: [{name: u, user: {tokenFile: token}}]\nclusters: null")
    monkeypatch.setenv(
        "KUBECONFIG", os.pathsep.join(["", str(tmp_path / "first"), str(home.config)])
    )
    assert home.identity()["username"] == "admin"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
        lambda text: text.replace(": test", ":\t2024-01-31").encode(),
        lambda text: f"{text}---\ncurrent-context: other\n".encode(),
        lambda text: f"kind: Config\nusers: []\ncurrent-context: a\nkind: Config\n{text}".encode(),
    ],
    ids=["PowerShell", "JSON with tabs", "named by a date", "two documents", "concatenated"],
)
def test_a_kubeconfig_as_people_save_it(home, save):
    home.write()
    home.config.write_bytes(save(home.config.read_text()))
    assert home.identity()["username"] == "admin"


@pytest.mark.parametrize(
    ("user", "cluster", "message"),
    [
        ({"token": SECRET}, {}, "does not accept the credentials"),
        ({"token": f"{SECRET}\nmore"}, {}, "as one line"),
        ({"token": [SECRET]}, {}, "user 'u': token: Input should be a valid string"),
        ({"tokenFile": SECRET}, {}, "cannot read the tokenFile"),
        ({"client-certificate": "ann.crt", "client-key": "bob.key"}, {}, "belong together"),
        ({"client-certificate": "ann.crt", "client-key-data": SECRET}, {}, "client-key-data"),
        ({"auth-provider": {"name": "gcp"}}, {}, "gke-gcloud-auth-plugin"),
        ({"token": SECRET, "as-groups": ["x"]}, {}, "need a user in `as`"),
        (None, {"proxy-url": f"http://me:{SECRET}/@127.0.0.1"}, "proxy-url: must be a URL"),
        (None, {"certificate-authority": "ann.key"}, "not a PEM certificate"),
        (None, {"insecure-skip-tls-verify": True}, "remove insecure-skip-tls-verify"),
        (None, {"certificate-authority": "other-ca.crt"}, "certificate verify failed"),
        (None, {"tls-server-name": "a..b"}, "cluster 'c': tls-server-name"),
        (None, NO_AUTHORITY, "certificate verify failed"),
    ],
)
def test_what_kubectl_refuses_gets_a_message(home, user, cluster, message):
    home.write(user, cluster)
    assert message in home.refusal()


def test_only_insecure_skip_tls_verify_skips_verifying(home, caplog):
    home.write(cluster=NO_AUTHORITY | {"insecure-skip-tls-verify": True})
    assert home.identity()["username"] == "admin"
    assert "the server is not verified" in caplog.text


@pytest.mark.parametrize("version", [V1, V1BETA1])
def test_a_plugin_is_told_what_kubectl_tells_it(home, version):
    user = home.plugin(
        {"token": home.token},
        apiVersion=version,
        args=["get", "a b"],
        env=[{"name": "GREETING", "value": "hello"}],
        interactiveMode="Never",
        provideClusterInfo=True,
    )
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": [1]}}
    home.write(user, {"extensions": [extension]})
    assert home.identity()["username"] == "admin"
    theirs, ours = ([json.loads(request), *rest] for request, *rest in home.runs())
    assert ours == theirs
    assert ours[1:] == [str(Path.cwd()), "get a b", "hello"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"script": "exit 3", "args": [SECRET]}, "plugin failed with exit status 3"),
        ({"script": f"echo '{{token: \"{SECRET}'"}, "plugin gave no ExecCredential"),
        ({"script": f"echo {SECRET}; exit"}, "plugin gave no ExecCredential"),
        ({"script": f"echo '{{apiVersion: {V1}, status: {{}}}}'; exit"}, "kubeconfig's apiVersion"),
        ({}, "must return a token, or a client certificate and its key"),
        ({"command": "absent-plugin", "installHint": "Try brew."}, "not executable. Try brew."),
        ({"command": f"absent-plugin --password {SECRET}"}, "absent-plugin ... is not installed"),
        ({"interactiveMode": "Always"}, "stdin is not a terminal"),
        ({"apiVersion": "client.authentication.k8s.io/v1alpha1"}, "exec.apiVersion: Input should"),
    ],
)
def test_a_plugin_that_fails_ends_the_call(home, fields, message):
    home.write(home.plugin({"clientKeyData": SECRET}, **fields))
    assert message in home.refusal()


def test_a_plugin_can_prompt_while_the_output_is_piped(home):
    script = 'echo "Code?" >&2; read code; [ "$code" = 42 ] || exit 1'
    home.write(home.plugin({"token": home.token}, script=script))
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(b"42\n")
        done = subprocess.run([*KUBEPLACE, "snapshot"], stdin=stdin, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "Code?\n")
    assert json.loads(done.stdout)["kind"] == "List"
    assert json.loads(home.runs()[0][0])["spec"] == {"interactive": True}


@pytest.mark.parametrize("seconds", [30, -30], ids=["soon", "by a wrong clock"])
def test_a_token_is_kept_until_it_expires(home, seconds, monkeypatch):
    first = {"token": home.token, "expirationTimestamp": in_seconds(seconds)}
    home.write(home.plugin(first, home.pair("ann")))
    api = home.api()
    assert together(lambda: username(api)) == ["admin"] * 8
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert together(lambda: username(api)) == ["ann"] * 8
    assert len(home.runs()) == 2


@pytest.mark.parametrize("kind", ["token", "certificate"])
def test_a_401_renews_the_credentials_once_for_all_threads(home, kind):
    refused = {"token": "revoked"} if kind == "token" else home.pair("stranger")
    home.write(home.plugin(refused, home.pair("bob")))
    api = home.api()
    assert together(lambda: username(api)) == ["bob"] * 8
    assert len(home.runs()) == 2


def test_threads_share_a_failure_and_the_next_call_tries_again(home):
    script = '[ -e "$here/mended" ] || { sleep 1; exit 1; }'
    home.write(home.plugin({"token": home.token}, script=script))
    api = home.api()
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(username, api) for _ in range(8)]
    assert all(isinstance(call.exception(), ClusterError) for call in calls)
    (home.folder / "mended").touch()
    assert (username(api), len(home.runs())) == ("admin", 2)


def test_a_call_that_rests_on_fresh_checks_is_not_sent_after_a_slow_login(home, monkeypatch):
    monkeypatch.setattr(session, "_LATE_SECONDS", 0.3)
    with serving(Gateway, home.folder / "server.crt", answer=echo) as gateway:
        user = home.plugin({"token": "t"}, script="sleep 0.4")
        home.write(user, {"server": f"https://{gateway.address}"})
        api = home.api()
        with pytest.raises(ClusterError, match="logging in took too long"):
            api.call("POST", "/late", once=True)
        api.call("POST", "/prompt", once=True)
    assert [request.path for request in gateway.seen] == ["/prompt"]


def test_rotated_files_are_read_again(home, monkeypatch):
    token = home.folder / "token"
    token.write_text("revoked")
    home.write({"tokenFile": "token"})
    api = home.api()
    with pytest.raises(ClusterError):
        username(api)
    token.write_text(home.token)
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)
    assert username(api) == "admin"
    token.write_text("")  # halfway through the next rotation
    assert username(api) == "admin"

    home.write({"client-certificate": "ann.crt", "client-key": "ann.key"})
    api = home.api()
    assert username(api) == "ann"
    for end in ("crt", "key"):
        (home.folder / f"bob.{end}").replace(home.folder / f"ann.{end}")
    assert username(api) == "bob"


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_proxy_with_a_password(home, scheme, monkeypatch):
    pair = home.folder / "server.crt" if scheme == "https" else None
    named = {
        "server": "https://cluster.invalid",
        "tls-server-name": None,
    }  # only the proxy knows it
    with serving(Proxy, pair, login=b"me:p@ss/word", port=home.port) as proxy:
        url = f"{scheme}://me:p%40ss%2Fword@{proxy.address}"
        monkeypatch.setenv("NO_PROXY", "*")  # It has no say over proxy-url.
        home.write(cluster=named | {"proxy-url": url})
        assert home.identity()["username"] == "admin"
        assert proxy.seen == ["cluster.invalid"] * 2

        home.write(cluster=named | {"proxy-url": f"{scheme}://me:{SECRET}@{proxy.address}"})
        assert "cannot reach the cluster" in home.refusal()

        monkeypatch.delenv("NO_PROXY")
        monkeypatch.setenv("HTTPS_PROXY", url.removeprefix("http://"))
        home.write(cluster=named)
        assert home.identity()["username"] == "admin"


@pytest.mark.parametrize(
    ("url", "exceptions", "direct"),
    [
        ("https://a.corp.invalid", "", False),
        ("https://a.corp.invalid", "x, CORP.invalid", True),
        ("https://a.corp.invalid", "*.corp.invalid:443", True),
        ("https://a.corp.invalid", "orp.invalid,corp.invalid:80,.a.corp.invalid", False),
        ("https://a.corp.invalid", "*", True),
        ("https://192.0.2.9:6443", "192.0.2.0/28", True),
        ("https://192.0.2.99:6443", "192.0.2.0/28", False),
        ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("https://127.0.0.1:6443", "", True),
        ("https://localhost:6443", "", True),
    ],
)
def test_no_proxy(url, exceptions, direct, monkeypatch):
    """Only the choice is made: nothing connects."""
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("no_proxy", exceptions)
    assert (environment_proxy(urlsplit(url)) is None) == direct


def echo(request):
    seen = {"path": request.path, "authorization": request.headers["Authorization"]}
    return 200, {"status": {"userInfo": seen}}


def test_a_gateway_with_a_path_prefix_and_an_intermediate_authority(home):
    with serving(Gateway, home.folder / "gateway.crt", answer=echo) as gateway:
        url = f"https://{gateway.address}/k8s/c-1/"
        cluster = {"server": url, "certificate-authority": "intermediate.crt"}
        home.write({"username": "me", "password": "pw"}, cluster)
        seen = home.api().call("POST", REVIEWS, REVIEW)["status"]["userInfo"]
        assert seen == {"path": f"/k8s/c-1{REVIEWS}", "authorization": "Basic bWU6cHc="}

        home.write(cluster=cluster | {"tls-server-name": "other.invalid"})
        assert "mismatch" in home.refusal()


def test_plain_http_gets_no_credentials_but_those_in_its_url(home):
    with serving(Gateway, answer=echo) as gateway:
        home.write(cluster={"server": gateway.address})
        assert home.identity()["authorization"] is None
        home.write(cluster={"server": f"http://me:pw@{gateway.address}"})
        assert home.identity()["authorization"] == "Basic bWU6cHc="
        assert str(connect(None, None)) == f"context test (http://{gateway.address})"


def test_an_oidc_token_is_renewed_from_a_verified_issuer_and_saved_for_kubectl(home):
    def id_token(seconds):
        claims = json.dumps({"exp": int(time.time() + seconds)}).encode()
        return f"e30.{urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"

    def answer(request):
        if request.path.endswith("openid-configuration"):
            return 200, {"token_endpoint": f"https://{request.server.address}/token"}
        if request.path != "/token":
            return echo(request)
        form = dict(parse_qsl(request.body))
        if (form.get("client_id"), form["refresh_token"]) != ("cli", SECRET):
            return 400, {}
        return 200, {"id_token": fresh, "refresh_token": "next"}

    fresh = id_token(120)
    with serving(Gateway, home.folder / "server.crt", answer=answer) as gateway:
        url = f"https://{gateway.address}"
        config = {"idp-issuer-url": url, "client-id": "cli", "refresh-token": SECRET}
        config["id-token"] = id_token(-1)
        user = {"auth-provider": {"name": "oidc", "config": config}}
        home.write(user, {"server": url})
        assert "certificate verify failed" in home.refusal()

        config["idp-certificate-authority-data"] = home.data("ca.crt")
        home.write(user, {"server": url})
        home.config.chmod(0o600)
        home.api().call("GET", "/version")
        assert home.identity()["authorization"] == f"Bearer {fresh}"
    assert "refresh-token: next" in home.config.read_text()
    assert home.config.stat().st_mode & 0o777 == 0o600


def test_our_client_serves_the_typed_api(home):
    home.write()
    with connect(None, None).client as client:
        assert CoreV1Api(client).read_namespace("default").status.phase == "Active"


def test_a_client_of_the_caller_is_used_as_it_is(home, server):
    (home.folder / "token").write_text(f"{home.token}\n")
    cluster = {"certificate-authority": str(server.ca_file), "tls-server-name": ""}
    home.write({"tokenFile": "token"}, cluster)
    assert username(Api(new_client_from_config(str(home.config)))) == "admin"

    settings = Configuration(host=f"https://me:{SECRET}@127.0.0.1:{home.port}")
    api = Api(ApiClient(settings, "Authorization", f"Bearer {SECRET}\nmore"))
    with pytest.raises(ClusterError, match="Authorization header must be one line") as caught:
        username(api)
    assert SECRET not in f"{caught.value} {api.host}"
