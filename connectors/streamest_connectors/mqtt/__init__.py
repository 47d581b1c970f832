"""MQTT, through paho-mqtt."""
