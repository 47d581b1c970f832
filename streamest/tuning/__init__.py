"""Learns a model's settings from a log."""
