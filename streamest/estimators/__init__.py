"""The river-facing classes and the keyed bank: thin shells over the kernels."""
