"""The filter on a plain covariance, for signals with many parts.

No update of a factor can add a full-rank Q in O(d²). Their F is banded, so a plain covariance can.
"""
