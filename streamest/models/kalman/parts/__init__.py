"""Parts that add to the trend of a named motion: seasons, wander and regressors."""
