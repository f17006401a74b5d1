"""Showing a bisection: its progress, its answer, and what --dry-run would search."""
