"""Helpers that know nothing of builds."""
