"""Online Kalman filters and recursive least squares for sensor streams."""
