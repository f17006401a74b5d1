"""The algorithms of a bisection: pure functions from the probes so far to the next probe, or a verdict."""
