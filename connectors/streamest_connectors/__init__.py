"""Files, pipes and Kafka: bytes to batches and back, with no knowledge of estimation."""
