"""The river regressors: recursive least squares, linear and nonlinear."""
