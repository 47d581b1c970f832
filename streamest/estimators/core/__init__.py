"""What all estimators share: the way from samples and frames to the kernels."""
