import json

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.kafka.rig import messages
from tests.pipeline.jobs import TRACKING, finish, readings, refusal, streamest, wait_for


def fill(rig, partitions=2, pairing="kafka-kafka"):
    rig.create(rig.source, partitions)
    rig.produce(messages(readings(40)))
    return rig.job(pairing)


def test_a_missing_topic(rig):
    rig.job()
    assert f"{rig.source!r} does not exist" in rig.run(status=2)


def test_no_key_on_several_partitions(rig):
    fill(rig)
    rig.job(key=None)
    assert "2 partitions and the job has no 'key'" in rig.run(status=2)


def test_a_job_key_that_does_not_follow_the_message_key(rig):
    rig.create(rig.source, 2)
    rig.produce(((f"m{n}", it) for n, (_, it) in enumerate(messages(readings(40)))), partition=0)
    assert "does not follow the message key" in refusal("check", rig.job())
    assert "does not follow the message key" in rig.run(status=2)
    assert rig.count() == 0
    rig.job(kafka={"check_keys": False})
    assert "40 ok" in rig.run()


def test_messages_without_keys_on_several_partitions(rig):
    rig.create(rig.source, 2)
    rig.produce(((None, value) for _, value in messages(readings(1200))))
    rig.job()
    assert "has no message key" in rig.run(status=2)


def test_keys_on_two_partitions_even_across_runs(rig):
    rig.create(rig.source, 2)
    job, feed = rig.job(), messages(readings(81, keys=1))
    rig.produce(feed[:40], partition=0)
    rig.run()
    rig.produce(feed[40:41], partition=1)
    assert "'s0' is on partitions 0 and 1" in rig.run()
    rig.produce(feed[41:], partition=1)
    assert "'s0' is on partitions" in rig.run(status=2)
    assert "'s0' is on partitions" in refusal("check", job)
    assert rig.count() == 40


def test_topics_that_are_not_co_partitioned(rig):
    fill(rig)
    rig.create(f"{rig.source}-b", 3)
    rig.job(input=rig.url(rig.source, f"{rig.source}-b"))
    assert "same number of partitions" in rig.run(status=2)


@pytest.mark.parametrize("pairing", ["kafka-kafka", "kafka-file"])
def test_a_changed_partition_count_while_running_and_after(rig, pairing):
    fill(rig, pairing=pairing)
    process = rig.start(faults={})
    wait_for(lambda: rig.count() == 40)
    rig.admin.create_partitions([NewPartitions(rig.source, 3)])[rig.source].result()
    assert "from 2 to 3" in finish(process, status=2)
    assert "from 2 to 3" in rig.run(status=2)
    assert "40 ok" in rig.run("--restart")


def test_a_state_topic_that_is_not_compacted(rig):
    fill(rig)
    rig.create(f"{rig.group}.state", 2, cleanup_policy="compact,delete")
    assert "cleanup.policy=compact,delete" in rig.run(status=2)


def test_a_lost_state_topic(rig):
    fill(rig)
    rig.run()
    rig.delete(f"{rig.group}.state")
    assert "the state was lost" in rig.run(status=2)


def test_offsets_that_were_moved(rig):
    fill(rig, partitions=1)
    rig.run()
    consumer = rig.consumer(rig.group)
    consumer.commit(offsets=[TopicPartition(rig.source, 0, 3)], asynchronous=False)
    consumer.close()
    assert "they were moved" in rig.run(status=2)


def test_expired_offsets_lose_nothing_since_the_state_has_them(rig):
    fill(rig)
    rig.run()
    rig.admin.delete_consumer_groups([rig.group])[rig.group].result()
    rig.produce(messages(readings(80)[40:]))
    assert "offsets have expired" in rig.run()
    assert rig.outcome() == rig.undisturbed()


@pytest.mark.parametrize("pairing", ["kafka-kafka", "kafka-file"])
def test_offsets_out_of_range_and_a_replaced_topic(rig, pairing):
    fill(rig, 1, pairing)
    rig.run()
    rig.produce(messages(readings(80)[40:]))
    (deletion,) = rig.admin.delete_records([TopicPartition(rig.source, 0, 50)]).values()
    deletion.result()
    assert "offset 40 of partition 0" in rig.run(status=2)
    rig.delete(rig.source)
    fill(rig, 1, pairing)
    assert "deleted or replaced" in rig.run(status=2)


def test_a_changed_model_needs_a_restart_and_a_restart_an_idle_group(rig):
    job = fill(rig)
    process = rig.start()
    wait_for(lambda: rig.count() == 40)
    assert "Stop them before --restart" in rig.run("--restart", status=2)
    process.terminate()
    assert "Stopped on request" in finish(process)
    rig.job(kalman=TRACKING | {"drift": 2})
    assert "model changed" in rig.run(status=2)
    assert "The job is sound. Tried 40 rows" in streamest("check", job).stdout
    assert "40 ok" in rig.run("--restart")


def test_a_send_that_fails_commits_no_offset(rig):
    """kafka-python would commit this transaction, without its output."""
    rig.create(rig.source)
    rig.create(rig.target, max_message_bytes=1000)
    rig.produce([("a", json.dumps({"id": "a", "t": 0, "x": 1, "y": 1, "note": "n" * 5000}))])
    rig.job(keep=["note"])
    assert "larger than the topic allows" in rig.run(status=2)
    assert (rig.committed(), rig.count()) == (0, 0)
