"""Containerized Bazel builds, releases and bisection from validated profiles.

The public surface is the `tfci` command, its JSON and its file formats. Every Python module is internal.
"""
