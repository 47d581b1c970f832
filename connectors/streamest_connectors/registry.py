"""Which source reads an input, and which codec its messages. Each is imported on first use."""

import importlib
from typing import Any

from streamest_connectors.errors import UserError

# A scheme names a subclass of `Input`. A path without one is a file or a pipe.
SOURCES = {
    "": "streamest_connectors.files.source:FileInput",
    "kafka": "streamest_connectors.kafka.source:TopicInput",
    "mqtt": "streamest_connectors.mqtt.source:MqttInput:mqtt",
    "mqtts": "streamest_connectors.mqtt.source:MqttInput:mqtt",
}

# A key of the `input` table names a subclass of `Codec`. The first that a job gives is chosen.
CODECS = {
    "registry": "streamest_connectors.codecs.framed:RegistryCodec:registry",
    "schema": "streamest_connectors.codecs.schemas:SchemaCodec",
    "": "streamest_connectors.codecs.json:JsonCodec",
}


def scheme_of(path: str) -> str:
    """
    >>> scheme_of("kafka://host/fixes"), scheme_of("fixes.csv")
    ('kafka', '')
    """
    return path.partition("://")[0] if "://" in path else ""


def load(entry: str) -> Any:
    """The class that "module:Class" names. "module:Class:extra" also says what installs it."""
    module, name, *extra = entry.split(":")
    try:
        return getattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        if not extra:
            raise
        raise UserError(
            f"This job needs the package {error.name}. The extra {extra[0]!r} installs it."
        ) from error
