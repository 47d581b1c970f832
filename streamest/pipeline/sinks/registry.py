"""Which sink writes an output. Each is imported on first use."""

# A scheme names a subclass of `Output`, as "module:Class" or "module:Class:extra".
SINKS = {
    "": "streamest.pipeline.sinks.files:FileOutput",
    "-": "streamest.pipeline.sinks.stdout:StdoutOutput",
    "kafka": "streamest.pipeline.sinks.kafka:TopicOutput",
    "mqtt": "streamest.pipeline.sinks.mqtt:MqttOutput:mqtt",
    "mqtts": "streamest.pipeline.sinks.mqtt:MqttOutput:mqtt",
    "postgresql": "streamest.pipeline.sinks.database.postgresql:PostgresqlOutput:postgres",
    "postgres": "streamest.pipeline.sinks.database.postgresql:PostgresqlOutput:postgres",
    "sqlite": "streamest.pipeline.sinks.database.sqlite:SqliteOutput",
}
