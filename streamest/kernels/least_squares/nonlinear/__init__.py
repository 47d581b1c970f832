"""Recursive Gauss-Newton: each row is linearised, and then learned like a linear one."""
