"""The Kalman filter in river's roles."""
