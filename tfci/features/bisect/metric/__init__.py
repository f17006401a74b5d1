"""Bisecting a number: reading it from a run, and finding the commits at which it changes."""
