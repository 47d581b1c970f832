"""The `[rls]` and `[nonlinear]` tables."""
