"""The Kalman filter in river's roles."""

import functools

from streamest.moved import find

# Where pickles from release 0.1.0 look for it.
__getattr__ = functools.partial(find, {"KalmanFilter": "estimators.kalman.filter"})
