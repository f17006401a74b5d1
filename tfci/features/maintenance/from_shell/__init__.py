"""`tfci init --from-shell`: converting TensorFlow's shell CI, so that its scripts can go."""
