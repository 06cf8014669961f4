"""Linear Gaussian models, which the Kalman filter solves exactly."""
