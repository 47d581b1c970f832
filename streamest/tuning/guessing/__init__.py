"""Finds which columns of a log hold the time, the key, a position and the readings."""
