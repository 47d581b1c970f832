"""A job in a plain kafka-python loop: consumer.py JOB SERVERS INPUT OUTPUT STATES [--until-idle]"""

import json
import sys
from pathlib import Path

from kafka import KafkaConsumer, KafkaProducer

from streamest import Bank

job, servers, input_topic, output_topic, states = sys.argv[1:6]
bank = Bank(job, state=states if Path(states).exists() else None)
producer = KafkaProducer(bootstrap_servers=servers)
consumer = KafkaConsumer(
    input_topic,
    bootstrap_servers=servers,
    group_id=f"{input_topic}-to-{output_topic}",
    auto_offset_reset="earliest",
    enable_auto_commit=False,
    isolation_level="read_committed",
)

while True:
    batches = consumer.poll(timeout_ms=1000, max_records=10_000)
    sent = []
    for message in (message for batch in batches.values() for message in batch):
        try:
            fields = json.loads(message.value)
        except (TypeError, ValueError):
            fields = None  # which the bank rejects
        row = bank.learn_one(fields)
        sent.append(producer.send(output_topic, json.dumps(row).encode(), message.key))
    if sent:
        for future in sent:
            future.get(timeout=60)
        bank.save(states)
        consumer.commit()
    elif "--until-idle" in sys.argv and (assigned := list(consumer.assignment())):
        ends = consumer.end_offsets(assigned)
        if all(consumer.position(partition) >= ends[partition] for partition in assigned):
            break
consumer.close()
producer.close()
