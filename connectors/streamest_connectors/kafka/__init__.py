"""Kafka topics as inputs and outputs, on kafka-python or confluent-kafka."""
