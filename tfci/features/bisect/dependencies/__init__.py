"""Going on from a culprit that changes a pin, into the commits of that dependency."""
