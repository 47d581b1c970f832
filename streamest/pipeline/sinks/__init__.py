"""Outputs. Each makes its rows, the state and the input position durable together."""
