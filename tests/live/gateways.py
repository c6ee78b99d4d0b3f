"""What stands between a user and a cluster, on loopback: certificates, proxies and a gateway."""

import json
import select
import socket
import ssl
import subprocess
import threading
from base64 import b64decode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler

AUTHORITY = "basicConstraints=critical,CA:TRUE"


def openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


def issue(folder, name, extension, issuer=None, subject=None):
    """Write NAME.crt and NAME.key. As in older clusters, they carry no key identifiers."""
    key, request, settings = (folder / f"{name}.{end}" for end in ("key", "csr", "ext"))
    settings.write_text(f"{extension}\nsubjectKeyIdentifier=none\nauthorityKeyIdentifier=none\n")
    openssl("ecparam", "-genkey", "-name", "prime256v1", "-out", key)
    openssl("req", "-new", "-key", key, "-subj", subject or f"/CN={name}", "-out", request)
    signer = ["-signkey", key]
    if issuer:
        signer = ["-CA", folder / f"{issuer}.crt", "-CAkey", folder / f"{issuer}.key"]
    files = ["-in", request, "-extfile", settings, "-out", folder / f"{name}.crt"]
    openssl("x509", "-req", "-days", 1, *signer, *files)


@contextmanager
def serving(handler, pair=None, **attributes):
    """Yield a running server. With `pair`, the path of a certificate, it speaks TLS."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, seen=[], handle_error=lambda *_: None)
        if pair:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(pair, pair.with_suffix(".key"))
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Gateway(BaseHTTPRequestHandler):
    """Answers with the status and the JSON that `server.answer(request)` returns."""

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.seen.append(self)
        status, answer = self.server.answer(self)
        self.send_response(status)
        self.send_header("Content-Length", str(len(json.dumps(answer))))
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Proxy(StreamRequestHandler):
    """An HTTP and SOCKS5 proxy that asks for `server.login`. Every name leads to `server.port`."""

    def handle(self):
        admitted = self._socks() if self.rfile.peek(1)[:1] == b"\5" else self._connect()
        if admitted:
            with (
                socket.create_connection(("127.0.0.1", self.server.port)) as far,
                suppress(OSError),
            ):
                other = {self.connection: far, far: self.connection}
                while True:
                    for end in select.select(other, [], [])[0]:
                        if not (data := end.recv(65536)):
                            return
                        other[end].sendall(data)

    def _connect(self):
        self.server.seen.append(self.rfile.readline().split()[1].decode().partition(":")[0])
        headers = dict(line.split(b": ") for line in iter(self.rfile.readline, b"\r\n"))
        login = b64decode(headers.get(b"Proxy-Authorization", b"").removeprefix(b"Basic "))
        admitted = login == self.server.login
        self.wfile.write(b"HTTP/1.1 %s\r\n\r\n" % (b"200 OK" if admitted else b"407 Log in"))
        return admitted

    def _socks(self):
        def field(skipped):
            return self.rfile.read(self.rfile.read(skipped + 1)[-1])

        field(1)  # the methods on offer
        self.wfile.write(b"\5\2")
        admitted = field(1) + b":" + field(0) == self.server.login
        self.wfile.write(b"\1\0" if admitted else b"\1\1")
        if admitted:
            self.server.seen.append(field(4).decode())
            self.rfile.read(2)  # the port
            self.wfile.write(b"\5\0\0\1" + bytes(6))
        return admitted
