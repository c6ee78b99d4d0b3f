"""Finding a cluster, and the answers that a healthy control plane cannot be made to give."""

import json
import os
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from kubernetes.client import ApiClient, Configuration
from kubernetes.config import incluster_config
from urllib3 import Timeout

from kubeplace.optimizer import InputError
from kubeplace.optimizer.kube import client as transport
from kubeplace.optimizer.kube.client import Api
from kubeplace.optimizer.kube.kubeconfig import connect
from kubeplace.optimizer.kube.snapshot import live_snapshot, snapshot

SILENCE = None


def kubeconfig(path, name):
    """Write a kubeconfig that is only ever read, never connected to."""
    document = {
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
        "contexts": [{"name": name, "context": {"cluster": name}}],
        "current-context": name,
    }
    path.write_text(json.dumps(document))
    return path


def test_of_several_kubeconfigs_the_first_names_the_context(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [tmp_path / "absent", tmp_path / "empty"]
    files += [kubeconfig(tmp_path / name, name) for name in ("staging", "production")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))

    assert str(connect(None, None)) == "context staging (https://staging.invalid)"
    assert str(connect(None, "production")) == "context production (https://production.invalid)"
    with pytest.raises(InputError, match=r"no context 'prod'.*staging, production"):
        connect(None, "prod")


def test_no_cluster_suggests_a_path():
    with pytest.raises(InputError, match=r"no cluster is configured.*give a PATH"):
        live_snapshot(None, None)


@pytest.mark.parametrize(
    "text",
    [
        "token: [hunter2",
        "- hunter2",
        "contexts: [hunter2]",
        "\0",
        "token: *hunter2",
        "token: !hunter2 a",
        "token: !!int hunter2",
        pytest.param("[" * 100_000, id="nested deeply"),
    ],
)
def test_a_broken_kubeconfig_is_not_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match="not a valid kubeconfig") as caught:
        connect(tmp_path / "config", None)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_in_a_pod_its_service_account_is_used(world, tmp_path, monkeypatch):
    world.nodes("a")
    token = json.loads(world.kubeconfig.read_text())["users"][0]["user"]["token"]
    (tmp_path / "token").write_text("expired")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(world.api.ca_file))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(world.api.port))

    client = connect(None, None).client
    with pytest.raises(InputError, match="does not accept the credentials"):
        snapshot(client)
    (tmp_path / "token").write_text(token)  # as the kubelet rotates it
    assert [node.name for node in snapshot(client).nodes] == ["a"]

    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "empty"))
    assert connect(None, None).context == "in-cluster"
    # A misspelt --kubeconfig must not fall through to the pod's own cluster.
    with pytest.raises(InputError, match="no such file"):
        live_snapshot(tmp_path / "absent", None)


@pytest.fixture
def scripted():
    """Return a function that lists names from a server which gives these answers in turn."""
    script, tokens, over = [], [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            tokens.append(parse_qs(urlsplit(self.path).query).get("continue", [""])[0])
            answer = script.pop(0)
            if answer is SILENCE:
                over.wait()
                return
            self.send_response(answer[0])
            self.end_headers()
            self.wfile.write(json.dumps(answer[1]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        api = Api(ApiClient(Configuration(host=f"http://127.0.0.1:{server.server_port}")))

        def names(*answers):
            script.extend(answers)
            return [item["metadata"]["name"] for item in api.items("/api/v1/nodes")], tokens

        yield names
        over.set()
        server.shutdown()


def page(names, token=""):
    return 200, {
        "items": [{"metadata": {"name": n}} for n in names],
        "metadata": {"continue": token},
    }


def test_busy_failing_and_silent_servers_are_tried_again(scripted, monkeypatch):
    monkeypatch.setattr(transport, "_TIMEOUT", Timeout(connect=5, read=0.5))
    names, _ = scripted((429, {}), page("ab", "1"), (503, {}), SILENCE, page("c"))
    assert names == list("abc")


def test_an_expired_token_is_replaced_by_the_one_on_offer(scripted):
    expired = 410, {"metadata": {"continue": "2"}}
    assert scripted(page("ab", "1"), expired, page("c")) == (list("abc"), ["", "1", "2"])


def test_without_an_offer_the_list_starts_over(scripted):
    found = scripted(page("ab", "1"), (410, {"metadata": {}}), page("abc"))
    assert found == (list("abc"), ["", "1", ""])


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([(401, {})], "does not accept the credentials"),
        ([(200, "<html>")], "not as a Kubernetes API server"),
        ([(200, {})], "with a list"),
        ([(410, {"message": "expired"})] * 4, "HTTP 410: expired"),
    ],
)
def test_a_list_is_never_silently_short(scripted, answers, message):
    with pytest.raises(InputError, match=message):
        scripted(*answers)
