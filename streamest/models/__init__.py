"""Motions, measurements and expressions, turned into what the kernels need."""
