"""The job file, the run loop and checkpoints."""
