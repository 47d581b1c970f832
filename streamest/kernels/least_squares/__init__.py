"""Recursive least squares on a triangular factor, linear and nonlinear."""
