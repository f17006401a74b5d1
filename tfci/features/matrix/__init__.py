"""Running one job for each combination of profiles, and merging runs that were made apart."""
