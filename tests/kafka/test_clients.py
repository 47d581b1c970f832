"""What kafka-python 3.0 gets wrong on a real broker, each beside the guard against it.

When a test of the bare library fails, the library has been mended and its guard may go.
"""

import contextlib
import signal
import threading
import time

import pytest
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.structs import ConsumerGroupMetadata

from streamest.errors import UserError
from streamest_connectors.base import Outage
from streamest_connectors.kafka.client import connect
from streamest_connectors.kafka.options import KafkaOptions
from tests.kafka.rig import Rig
from tests.pipeline.jobs import wait_for

TOO_LARGE = b"v" * 5000
HASTY = {"request_timeout_ms": 5000, "max_block_ms": 5000, "delivery_timeout_ms": 6000}


@pytest.fixture
def client(rig):
    rig.create(rig.source, 2, max_message_bytes=1000)
    with contextlib.closing(connect(rig.servers, KafkaOptions(client=rig.client))) as client:
        yield client


@pytest.fixture
def member(rig, client):
    with contextlib.closing(client.member(rig.group, [rig.source])) as member:
        yield member


@pytest.fixture
def bare(cluster, tmp_path):
    """A rig, and the library's own producer in an open transaction."""
    with Rig(cluster.servers, tmp_path, "kafka-python") as rig:
        rig.create(rig.source, 2, max_message_bytes=1000)
        producer = KafkaProducer(
            bootstrap_servers=rig.servers, transactional_id=rig.source, **HASTY
        )
        producer.init_transactions()
        producer.begin_transaction()
        yield rig, producer
        producer.close(timeout=1)


@contextlib.contextmanager
def transaction(client, topic, value=b"v", seconds=30):
    with contextlib.closing(client.writer(topic, seconds, 16_384)) as writer:
        writer.begin()
        writer.send(topic, [(0, 0, b"k", value, None)])
        writer.flush()
        yield writer


@contextlib.contextmanager
def frozen(cluster):
    cluster.processes[0].send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        cluster.processes[0].send_signal(signal.SIGCONT)


def offset_five(rig, partition=0):
    return {TopicPartition(rig.source, partition): OffsetAndMetadata(5)}


def test_the_bare_library_commits_offsets_without_their_output(bare):
    rig, producer = bare
    rig.create(rig.target)
    producer.send(rig.target, b"v").get(60)
    rig.delete(rig.target)
    sent = producer.send(rig.target, b"v")
    wait_for(lambda: sent.is_done)
    producer.send_offsets_to_transaction(offset_five(rig), rig.group)
    producer.commit_transaction()
    assert sent.failed() and rig.committed() == 5


def test_a_failed_send_is_an_error(rig, client):
    with pytest.raises(UserError, match="larger"), transaction(client, rig.source, TOO_LARGE):
        pass


def test_the_bare_library_sends_refused_offsets_again_after_an_abort(bare):
    rig, producer = bare
    stale = ConsumerGroupMetadata(rig.group, 7, "gone")
    with pytest.raises(errors.KafkaError):
        producer.send_offsets_to_transaction(offset_five(rig, 0), stale)
    producer.abort_transaction()
    producer.begin_transaction()
    producer.send_offsets_to_transaction(offset_five(rig, 1), rig.group)
    producer.commit_transaction()
    assert rig.committed() == 5 + 5


def test_aborted_offsets_stay_aborted(rig, client, member):
    wait_for(member.join)
    with transaction(client, rig.source) as writer:
        writer.send_offsets({(rig.source, 0): 5}, member.generation())
    with transaction(client, rig.source) as writer:
        writer.commit()
    assert member.committed([(rig.source, 0)]) == {}


def test_the_bare_library_discards_a_join_that_ends_between_polls(bare):
    rig, _ = bare
    consumer = KafkaConsumer(rig.source, bootstrap_servers=rig.servers, group_id=rig.group)
    wait_for(lambda: consumer.poll(timeout_ms=0) or consumer.group_metadata().generation_id >= 5)
    assert not consumer.assignment()
    consumer.close(autocommit=False, timeout_ms=1000)


def test_a_busy_member_still_joins(member):
    assert wait_for(lambda: time.sleep(0.3) or member.join()) == [0, 1]


def test_the_bare_library_waits_for_a_commit_past_all_its_timeouts(cluster, bare):
    rig, producer = bare
    producer.send(rig.source, b"v").get(60)
    commit = threading.Thread(target=producer.commit_transaction, daemon=True)
    cluster.kill(0)
    try:
        time.sleep(0.5)
        commit.start()
        commit.join(8)
        assert commit.is_alive()
    finally:
        cluster.start(0)


def test_a_commit_gives_up_on_a_frozen_broker(rig, cluster, client):
    with (
        transaction(client, rig.source, seconds=3) as writer,
        frozen(cluster),
        pytest.raises(Outage),
    ):
        writer.commit()


def test_the_broker_refuses_offsets_from_an_assignment_that_has_ended(rig, client, member):
    wait_for(member.join)
    stale = member.generation()
    with contextlib.closing(client.member(rig.group, [rig.source])) as newcomer:
        joining = threading.Thread(target=wait_for, args=[lambda: newcomer.join() is not None])
        joining.start()
        wait_for(member.revoked)
        wait_for(lambda: member.join() is not None)
        joining.join()
        with transaction(client, rig.source) as writer, pytest.raises(Outage):
            writer.send_offsets({(rig.source, 0): 5}, stale)
    assert rig.committed() == 0
