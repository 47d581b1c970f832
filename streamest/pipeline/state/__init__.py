"""A job's states, in memory and in store."""
