"""A real Apicurio Registry on loopback, and a gateway that puts TLS and a login before it."""

import contextlib
import http.client
import ssl
import subprocess
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

from tests.kafka.broker import PASSWORD, POM, USER, free_ports, jars

API = "/apis/ccompat/v6"


def forward(port, method, path, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as link:
        link.request(method, path, body, {"Content-Type": "application/vnd.schemaregistry.v1+json"})
        response = link.getresponse()
        return response.status, response.read()


class Registry:
    """It keeps its schemas in memory."""

    def __init__(self, folder):
        self.folder, (self.port,) = Path(folder), free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}{API}"

    def __enter__(self):
        (archive,) = jars(POM.with_name("registry.xml")).glob("*.tar.gz")
        subprocess.run(["tar", "xzf", archive], cwd=self.folder, check=True)
        (runner,) = self.folder.glob("*-runner.jar")
        options = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        options += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self.port}"]
        with (self.folder / "log").open("w") as log:
            command = ["java", *options, "-jar", runner]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 180
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                log = (self.folder / "log").read_text()
                raise RuntimeError(f"The registry did not start:\n{log[-3000:]}")
            time.sleep(0.2)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with contextlib.suppress(OSError):
            return forward(self.port, "GET", f"{API}/subjects")[0] == 200


class _Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        gateway, login = self.server, b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if gateway.drops(self.path):
            gateway.dropped += 1
            return
        status, answer = 401, b""
        if self.headers.get("Authorization") == f"Basic {login}":
            status, answer = forward(gateway.registry.port, self.command, self.path, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def gateway(registry, folder):
    """It hangs up on each request whose path its `drops` holds for, as in an outage."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    authority.cert_pem.write_to_path(folder / "registry.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forwarder) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.registry, server.drops, server.dropped = registry, lambda path: False, 0
        url = f"https://127.0.0.1:{server.server_port}{API}"
        server.login = {"url": url, "username": USER, "password": PASSWORD}
        server.login |= {"ca_file": "registry.pem", "cert_file": "own.pem"}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
