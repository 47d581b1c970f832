"""Pictures of a job's estimates, and of whether its model fits. Needs the `plot` extra."""
