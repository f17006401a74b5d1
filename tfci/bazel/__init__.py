"""What tfci knows of Bazel: exit codes, build events, rc files and queries."""
