"""Versions, wheels, storage and package indexes."""
