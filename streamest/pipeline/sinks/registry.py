"""Which sink writes an output. Each is imported on first use."""

# A scheme names a subclass of `Output`, as "module:Class" or "module:Class:extra".
SINKS = {
    "": "streamest.pipeline.sinks.files:FileOutput",
    "-": "streamest.pipeline.sinks.stdout:StdoutOutput",
    "kafka": "streamest.pipeline.sinks.kafka:TopicOutput",
}
