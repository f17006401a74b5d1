"""Running one job for each combination of profiles."""
