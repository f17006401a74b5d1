"""Versions, wheel checks, storage and package indexes."""
