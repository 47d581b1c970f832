"""Plays a sample's messages to a broker, and reads back what its job wrote."""

import json

import polars as pl
from confluent_kafka import TopicCollection

from tests.released.samples import streamest


def run(rig, folder, monkeypatch):
    monkeypatch.setenv("BROKER", rig.servers)
    monkeypatch.chdir(folder)
    streamest("run", "job.toml", "--until-end")


def send(rig, topic, messages):
    """Each message is a partition, a key and a value."""
    for number in sorted({partition for partition, _, _ in messages}):
        keyed = [(key, value) for partition, key, value in messages if partition == number]
        rig.produce(keyed, topic, partition=number)


def read(rig, topic):
    messages = [(it.partition(), it.key(), it.value()) for it in rig.read(topic)]
    return sorted(messages, key=lambda message: message[0])


def as_table(messages):
    rows = [
        {"partition": partition, "message key": key.decode()} | json.loads(value)
        for partition, key, value in messages
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def topic_id(rig, topic):
    found = rig.admin.describe_topics(TopicCollection([topic]))[topic].result().topic_id
    halves = found.get_most_significant_bits(), found.get_least_significant_bits()
    return "".join(f"{half % 2**64:016x}" for half in halves)
