"""Saying of each failure of a red run whether it is new, already failing or flaky."""
