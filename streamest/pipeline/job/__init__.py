"""A job: its file, its settings, and where it reads and writes."""
