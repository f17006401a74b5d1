"""Why Bazel executed actions: what is kept of each build, and the comparison of two."""
