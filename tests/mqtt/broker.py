"""A real Mosquitto broker on loopback, and a client of it."""

import contextlib
import os
import shutil
import socket
import subprocess

from paho.mqtt.client import CallbackAPIVersion, Client

from tests.databases.server import PASSWORD, Server, free_port
from tests.pipeline.jobs import wait_for

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


class Mosquitto(Server):
    """Unless it has other settings, it keeps long queues, and keeps them over a restart."""

    def __init__(self, *settings):
        super().__init__()
        self.url, self.command = f"mqtt://127.0.0.1:{self.port}", [MOSQUITTO, "-c", "settings"]
        self.settings = [
            *(settings or ["persistence true", "max_queued_messages 1000000"]),
            f"listener {self.port} 127.0.0.1",
            "allow_anonymous true",
        ]

    def prepare(self):
        self.put("settings", "".join(f"{line}\n" for line in self.settings))

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextlib.contextmanager
    def client(self, name=""):
        client = Client(CallbackAPIVersion.VERSION2, name, clean_session=not name)
        client.reconnect_delay_set(0.05, 0.05)
        client.on_socket_open = lambda _, __, connection: connection.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )
        client.connect("127.0.0.1", self.port)
        try:
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def publish(self, messages, qos=1, retain=False):
        """Pairs of a topic and a payload. It returns once the broker has them all."""
        with self.client() as client:
            client.loop_start()
            wait_for(client.is_connected)
            for topic, payload in messages:
                last = client.publish(topic, payload, qos, retain)
            last.wait_for_publish(60)

    @contextlib.contextmanager
    def listening(self, *filters):
        """A list of topics and payloads, which grows as they come."""
        heard, subscribed = [], []
        with self.client(f"listener {filters}") as client:
            client.on_message = lambda _, __, it: heard.append((it.topic, it.payload))
            client.on_subscribe = lambda *_: subscribed.append(True)
            client.subscribe([(it, 1) for it in filters])
            client.loop_start()
            wait_for(lambda: subscribed)
            yield heard


class GuardedMosquitto(Mosquitto):
    """Beside the open port, one needs a login, one TLS too, and one a client's certificate.

    The user `job` may read all topics, and write those under allowed/.
    """

    def __init__(self):
        super().__init__("per_listener_settings true", "max_packet_size 2000")
        self.ports = {name: free_port() for name in ("login", "tls", "certificate")}
        login = ["password_file passwords", "acl_file rights"]
        tls = ["cafile cert.pem", "certfile cert.pem", "keyfile key.pem"]
        needs = {
            "login": login,
            "tls": login + tls,
            "certificate": [*tls, "require_certificate true", "allow_anonymous true"],
        }
        for name, port in self.ports.items():
            self.settings += [f"listener {port} 127.0.0.1", *needs[name]]

    def prepare(self):
        super().prepare()
        self.put("rights", "user job\ntopic read #\ntopic write allowed/#\n")
        for command in (
            f"mosquitto_passwd -b -c passwords job {PASSWORD}",
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 2 "
            "-subj /CN=test -addext subjectAltName=IP:127.0.0.1",
            f"openssl rsa -in key.pem -aes128 -passout pass:{PASSWORD} -out locked.pem",
        ):
            subprocess.run(
                command.split(), cwd=self.folder, check=True, capture_output=True, **self.user
            )
