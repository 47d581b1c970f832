"""Compiled arithmetic on flat arrays. Kernels know no names, frames or I/O."""
