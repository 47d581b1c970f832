"""Topics and a job for one test. It talks to the broker without any of streamest's code."""

import json
import logging
import tomllib
import uuid
from collections import defaultdict

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.pipeline.jobs import readings, start, streamest, untidy_csv, wait_for, write_job

CLIENTS = ("kafka-python", "confluent")
PAIRINGS = ("file-kafka", "kafka-file", "kafka-kafka")

logging.getLogger("rig").addHandler(logging.NullHandler())  # it complains of every killed broker


def by_key(lines):
    grouped = defaultdict(list)
    for line in lines:
        grouped[json.loads(line).get("id")].append(line)
    return dict(grouped)


def messages(frame):
    lines = frame.write_ndjson().encode().splitlines()
    return list(zip(frame["id"], lines, strict=True))


class Rig:
    def __init__(self, servers, folder, client):
        self.servers, self.folder, self.client = servers, folder, client
        name = uuid.uuid4().hex[:8]
        self.source, self.target = f"in-{name}", f"out-{name}"
        self.group = f"streamest-{self.source}-to-{self.target}"
        self.config = {"bootstrap.servers": servers, "logger": logging.getLogger("rig")}
        self.admin = AdminClient(self.config)
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def url(self, *topics):
        return f"kafka://{self.servers}/{','.join(topics)}"

    def job(self, pairing="kafka-kafka", kafka=None, **settings):
        source, target = pairing.split("-")
        places = {
            "input": self.url(self.source) if source == "kafka" else "in.csv",
            "output": self.url(self.target) if target == "kafka" else "out.jsonl",
            "kafka": {"client": self.client, "timeout": 2} | (kafka or {}),
        }
        self.writes_file = target == "file"
        self.path = write_job(self.folder, **places | settings)
        return self.path

    def prepare(self, pairing, rows, keys=20, partitions=3):
        """A job whose input has some unusable rows. Returns what an undisturbed run gives."""
        if pairing.startswith("file"):
            (self.folder / "in.csv").write_text(untidy_csv(rows, keys))
        else:
            clean = messages(readings(rows, keys))
            self.create(self.source, partitions)
            self.produce((key, b"{" if n % 50 == 49 else it) for n, (key, it) in enumerate(clean))
        return self.undisturbed(pairing)

    def undisturbed(self, pairing="kafka-kafka"):
        job = self.job(pairing, output={"path": "-", "format": "jsonl"})
        result = streamest("run", job, "--until-end", "--quiet")
        self.job(pairing)
        return by_key(result.stdout_bytes.splitlines()), sorted(result.stderr_bytes.splitlines())

    def run(self, *options, status=0):
        told = streamest("run", self.path, "--until-end", *options, status=status).stderr
        if not status:
            self.await_transactions()
        return told

    def start(self, *options, **how):
        self.processes.append(start("run", self.path, *options, **how))
        return self.processes[-1]

    def outcome(self):
        """The committed estimates by key, and the rejects."""
        if self.writes_file:
            paths = (self.folder / "out.jsonl", self.folder / "out.jsonl.rejects.jsonl")
            rows, rejects = (p.read_bytes().splitlines() if p.exists() else [] for p in paths)
        else:
            topics = (self.target, f"{self.target}.rejects")
            rows, rejects = ([message.value() for message in self.read(name)] for name in topics)
        return by_key(rows), sorted(rejects)

    def await_transactions(self, *others):
        """A killed worker's transaction hides all that follows it, until the broker aborts it."""
        topics = (self.target, f"{self.target}.rejects", f"{self.group}.state", *others)
        wanted = [TopicPartition(it, n) for it in topics for n in range(self.partitions(it))]

        def ends(level):
            latest = dict.fromkeys(wanted, OffsetSpec.latest())
            found = self.admin.list_offsets(latest, isolation_level=level)
            return {(at.topic, at.partition): it.result().offset for at, it in found.items()}

        levels = IsolationLevel.READ_COMMITTED, IsolationLevel.READ_UNCOMMITTED
        wait_for(lambda: not wanted or ends(levels[0]) == ends(levels[1]))

    def estimates(self):
        return [json.loads(message.value()) for message in self.read(self.target)]

    def rejects(self):
        return [json.loads(message.value()) for message in self.read(f"{self.target}.rejects")]

    def replay(self, frame):
        """The outcome of the job's estimates, were these rows read from a CSV file."""
        frame.write_csv(self.folder / "replay.csv")
        table = dict.fromkeys(["key", "kalman"]) | tomllib.loads(self.path.read_text())
        table |= {"input": "replay.csv", "output": {"path": "-", "format": "jsonl"}, "events": None}
        result = streamest("run", write_job(self.folder, "replay.toml", **table), "--quiet")
        return by_key(result.stdout_bytes.splitlines())

    def count(self):
        return sum(map(len, self.outcome()[0].values()))

    def create(self, topic, partitions=1, **config):
        config = {name.replace("_", "."): value for name, value in config.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
        wait_for(lambda: self.partitions(topic))

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_for(lambda: not self.partitions(topic))

    def partitions(self, topic):
        return len(self.admin.list_topics(topic, timeout=30).topics[topic].partitions)

    def produce(self, keyed_values, topic=None, codec="none", **fields):
        failures = []
        settings = {"partitioner": "murmur2_random", "enable.idempotence": True}
        settings["queue.buffering.max.messages"] = 10**7
        settings["compression.type"] = codec
        producer = Producer(
            self.config | settings | {"on_delivery": lambda e, _: failures.append(e)}
        )
        producer.list_topics(topic or self.source, timeout=30)
        for key, value in keyed_values:
            producer.produce(topic or self.source, value, key, **fields)
        assert producer.flush(60) == 0 and not any(failures)

    def consumer(self, group="rig"):
        settings = {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
        return Consumer(self.config | settings | {"fetch.wait.max.ms": 10})

    def read(self, topic):
        """The committed messages, as far as the first open transaction."""
        consumer, found, unfinished = self.consumer(), [], set(range(self.partitions(topic)))
        consumer.assign([TopicPartition(topic, number, 0) for number in unfinished])
        while unfinished:
            message = consumer.poll(60)
            if not message.error():
                found.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(message.partition())
            else:
                raise KafkaException(message.error())
        consumer.close()
        return found

    def committed(self):
        """The sum of the group's offsets."""
        consumer = self.consumer(self.group)
        wanted = [TopicPartition(self.source, n) for n in range(self.partitions(self.source))]
        total = sum(max(0, at.offset) for at in consumer.committed(wanted, timeout=60))
        consumer.close()
        return total
