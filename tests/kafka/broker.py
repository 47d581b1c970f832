"""A real Apache Kafka broker on loopback. `python -m tests.kafka.broker` runs one until Ctrl-C."""

import contextlib
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
USER, PASSWORD = "tester", "correct-horse-battery"
LIMITED_USER = "limited"  # it may do only what a test allows it
STORE_PASSWORD = "test-only"


def missing_tools():
    return [tool for tool in ("java", "keytool", "mvn") if not shutil.which(tool)]


def jars(pom=POM):
    """The folder of a project's jars, which Maven fetches the first time."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamest"
    folder = cache / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=cache))
        fetch = ["mvn", "-q", "-B", "-f", pom, "dependency:copy-dependencies"]
        subprocess.run(
            [*fetch, "-DincludeScope=runtime", f"-DoutputDirectory={partial}"], check=True
        )
        partial.rename(folder)
    return folder


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


class Cluster:
    """One or more nodes. Each has a plain listener and one for SASL over TLS."""

    def __init__(self, folder, nodes=1, port=None, sweep_ms=250):
        self.folder, self.sweep_ms = Path(folder), sweep_ms
        ports = free_ports(3 * nodes)
        self.ports, self.secure_ports, self.controller_ports = ports[::3], ports[1::3], ports[2::3]
        self.ports[0] = port or self.ports[0]
        self.servers = ",".join(f"127.0.0.1:{port}" for port in self.ports)
        self.certificate = self.folder / "broker.pem"
        self.processes = {}

    def __enter__(self):
        self._make_certificate()
        cluster_id = "A" + urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]
        nodes = range(len(self.ports))
        for node in nodes:
            path = self.folder / f"{node}.properties"
            path.write_text("".join(f"{k}={v}\n" for k, v in self._properties(node).items()))
            command = self._java("kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", path)
            subprocess.run(command, check=True, capture_output=True)
        try:
            self.start(*nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in list(self.processes):
            self.kill(node)

    def start(self, *nodes):
        for node in nodes:
            with (self.folder / f"{node}.log").open("w") as log:
                command = self._java("kafka.Kafka", self.folder / f"{node}.properties")
                self.processes[node] = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + 180
        for node in nodes:
            log = self.folder / f"{node}.log"
            while "Kafka Server started" not in log.read_text():
                if self.processes[node].poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The broker did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.1)

    def kill(self, node):
        process = self.processes.pop(node)
        process.kill()
        process.wait()

    def _java(self, *arguments):
        quick_start = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        return ["java", "-Xmx768m", *quick_start, "-cp", f"{jars()}/*", *arguments]

    def _make_certificate(self):
        store = ["-keystore", self.folder / "broker.p12", "-storepass", STORE_PASSWORD]
        for action in (
            ["-genkeypair", "-keyalg", "EC", "-dname", "CN=test", "-ext", "SAN=IP:127.0.0.1"],
            ["-exportcert", "-rfc", "-file", self.certificate],
        ):
            subprocess.run(
                ["keytool", *action, "-alias", "b", *store], check=True, capture_output=True
            )

    def _properties(self, node):
        nodes = len(self.ports)
        clients = (
            f"PLAINTEXT://127.0.0.1:{self.ports[node]},"
            f"SASL_SSL://127.0.0.1:{self.secure_ports[node]}"
        )
        voters = (f"{n}@127.0.0.1:{port}" for n, port in enumerate(self.controller_ports))
        return {
            "process.roles": "broker,controller",
            "node.id": node,
            "log.dirs": (self.folder / f"data-{node}").as_posix(),
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{clients},CONTROLLER://127.0.0.1:{self.controller_ports[node]}",
            "advertised.listeners": clients,
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL"
            ),
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                "org.apache.kafka.common.security.plain.PlainLoginModule required "
                f'user_{USER}="{PASSWORD}" user_{LIMITED_USER}="{PASSWORD}";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER}",
            "ssl.keystore.location": (self.folder / "broker.p12").as_posix(),
            "ssl.keystore.password": STORE_PASSWORD,
            "ssl.keystore.type": "PKCS12",
            "auto.create.topics.enable": "false",
            "default.replication.factor": nodes,
            "min.insync.replicas": min(nodes, 2),
            "offsets.topic.replication.factor": nodes,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": nodes,
            "transaction.state.log.min.isr": min(nodes, 2),
            "transaction.state.log.num.partitions": 3,
            # Short waits, so that a killed worker or node is noticed within a test's patience.
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": self.sweep_ms,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
        }


def main():
    if missing := missing_tools():
        sys.exit(f"The broker needs Java 17 and Maven. Not found: {', '.join(missing)}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    port = int(sys.argv[1]) if sys.argv[1:] else 9092
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder, port=port) as cluster,
    ):
        print(f"Kafka is at {cluster.servers}. Ctrl-C stops it and deletes its data.", flush=True)
        cluster.processes[0].wait()


if __name__ == "__main__":
    main()
