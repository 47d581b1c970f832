"""The `[kalman]` table: a motion, its measurements, and the options of the filter."""
