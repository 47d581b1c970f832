"""What kernels are written in: the compiler, pointers, plans and vector lanes."""
