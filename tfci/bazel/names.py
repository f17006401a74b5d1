"""One spelling for a label or a path, which Bazel's commands spell in different ways."""

import re

# What comes before the path in a file's URL. `file:///%workspace%` has a slash too many on every system.
FILE_SCHEME = re.compile(r"file://(?:localhost)?(?:/+(?=/|%workspace%|[A-Za-z]:[/\\]))?")


def as_written(name: str) -> str:
    """Return a name as the user wrote it.

    Bazel holds each byte of a name as a character. Its graphs encode those again, and so do some
    fields of its build events.
    """
    if name.isascii():
        return name
    try:
        return name.encode("latin-1").decode()
    except UnicodeError:  # It was encoded only once.
        return name


def label_key(label: str) -> str:
    """Return what to compare labels by. Bazel starts them with none, one or two `@`."""
    return as_written(label.lstrip("@"))
