"""Checking, comparing, repairing, installing and retagging wheels."""
