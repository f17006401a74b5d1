"""Telling people and pipelines what happened."""
