"""What the commands do with a job."""
