"""Files, globs and pipes as a source."""
