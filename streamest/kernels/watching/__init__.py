"""What watches over keys as their rows are applied: ticks, and the detectors of events."""
