import contextlib
import socket

import pytest

from tests.kafka.broker import PASSWORD, USER
from tests.kafka.rig import CLIENTS, Rig, messages
from tests.pipeline.jobs import Watcher, finish, readings, start, wait_for, write_job


@pytest.fixture
def secure_job(rig, cluster, monkeypatch):
    def write(pairing="kafka-kafka", secret=PASSWORD, **changes):
        monkeypatch.setenv("KAFKA_PASSWORD", secret)
        login = {"sasl": "PLAIN", "username": USER, "password": "${KAFKA_PASSWORD}"}
        rig.servers = f"127.0.0.1:{cluster.secure_ports[0]}"
        rig.job(pairing, kafka=login | (changes or {"ca_file": cluster.certificate}))

    rig.create(rig.source)
    rig.produce(messages(readings(20)))
    return write


def test_a_login_over_tls_works_and_is_stored_nowhere(rig, secure_job):
    for pairing in ("kafka-kafka", "kafka-file"):
        secure_job(pairing)
        assert PASSWORD not in rig.run()
        assert rig.count() == 20
    stored = [path.read_bytes() for path in rig.folder.rglob("*") if path.is_file()]
    stored += [message.value() for message in rig.read(f"{rig.group}.state")]
    assert not any(PASSWORD.encode() in data for data in stored)


def test_a_wrong_password_is_named_and_not_shown(rig, secure_job):
    secure_job(secret="hunter2")
    message = finish(rig.start(), status=2)
    assert "refused the login" in message and "hunter2" not in message
    assert len(message.splitlines()) == 1


@pytest.mark.parametrize("change", [{"timeout": 2}, {"ca_file": "absent.pem"}])
def test_a_broker_that_cannot_be_trusted_is_named(rig, secure_job, change):
    """A login asks for TLS even where the job does not."""
    secure_job(**change)
    assert "ca_file'" in rig.run(status=2)


def test_no_broker_is_a_clear_error(tmp_path):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        processes = []
        for client in CLIENTS:
            for port in (closed.getsockname()[1], silent.getsockname()[1]):
                settings = {"input": f"kafka://127.0.0.1:{port}/a", "kafka": {"client": client}}
                processes.append(start("run", write_job(tmp_path, f"{client}{port}", **settings)))
        for process in processes:
            assert "No Kafka broker answered at 127.0.0.1" in finish(process, status=1)


def test_metrics_show_the_lag_and_health_shows_an_outage(mortal_cluster, tmp_path_factory):
    cluster = mortal_cluster
    with contextlib.ExitStack() as stack:
        watchers = []
        for client, pairing in zip(CLIENTS, ("kafka-file", "kafka-kafka"), strict=True):
            rig = stack.enter_context(Rig(cluster.servers, tmp_path_factory.mktemp("job"), client))
            rig.prepare(pairing, rows=6000)
            watcher = Watcher(rig.start("--metrics", 0, faults={"pause": 0.01}))
            assert wait_for(lambda: watcher.metrics().get("input_lag_messages")) <= 6000  # noqa: B023
            watchers.append(watcher)
        wait_for(lambda: not any(it.metrics()["input_lag_messages"] for it in watchers))
        cluster.kill(0)
        try:
            wait_for(lambda: all(it.health() == (503, "outage") for it in watchers))
        finally:
            cluster.start(0)
        wait_for(lambda: all(it.health() == (200, "ok") for it in watchers))
