"""A very small TensorFlow."""

from ._core import add, bzip2_version

__all__ = ["add", "bzip2_version"]
