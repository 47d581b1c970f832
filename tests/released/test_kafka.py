"""The records of a release's state topic are put on a real broker, and their job resumes."""

import struct
import zlib
from collections import Counter

import msgspec
from confluent_kafka import TopicPartition

from tests.kafka.conftest import cluster as cluster
from tests.kafka.conftest import deadline as deadline
from tests.kafka.rig import Rig
from tests.released import topics
from tests.released.samples import append_rest, assert_same, stored


def with_topic_id(head, old, new):
    """A broker draws each topic's id, so the stored one is the only thing that has to change."""
    content = head[15:].replace(old.encode(), new.encode())
    return head[:11] + struct.pack("<I", zlib.crc32(content)) + content


def restore_input(rig, held):
    """The messages that the job had read, its group's offsets, and the messages to come."""
    source = held["input"]
    rig.create(source, held["partitions"])
    topics.send(rig, source, held["read"] + held["rest"])
    counts = Counter(partition for partition, _, _ in held["read"])
    consumer = rig.consumer(held["group"])
    offsets = [TopicPartition(source, *it) for it in counts.items()]
    consumer.committed(offsets, timeout=60)  # waits until the group has a coordinator
    consumer.commit(offsets=offsets, asynchronous=False)
    consumer.close()
    ids = held["input_id"], topics.topic_id(rig, source)
    held["state"] = [
        (partition, key, with_topic_id(value, *ids) if key == b"head" else value)
        for partition, key, value in held["state"]
    ]


@stored("topics")
def test_it_resumes(sample, cluster, monkeypatch):
    held = msgspec.msgpack.decode((sample / "topics.msgpack").read_bytes())
    rig, folder = Rig(cluster.servers, sample, client=None), sample / "stopped"
    if "input" in held:
        restore_input(rig, held)
    append_rest(sample, folder)
    state = f"{held['group']}.state"
    rig.create(state, held["partitions"], cleanup_policy="compact")
    topics.send(rig, state, held["state"])
    for _ in range(2):  # the second run reads old and new records together, and adds nothing
        topics.run(rig, folder, monkeypatch)
        found = topics.read(rig, held["output"])
        assert_same(topics.as_table(found), topics.as_table(held["expected"]))
