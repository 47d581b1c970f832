"""The Kalman filter and its relatives, on a factored covariance."""
