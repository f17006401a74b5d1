"""How many cores a build can use."""

import contextlib
import math
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

# A cgroup's quota and period, in version 2 and in version 1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def on_host() -> int:
    """Return the cores of this process. A runner that is itself a container may have only a quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):
            words = " ".join(
                Path("/sys/fs/cgroup", name).read_text(encoding="utf-8") for name in names
            ).split()
            quota, period = map(int, words)
            if quota > 0 and period > 0:
                count = min(count, math.ceil(quota / period))
    return count


def in_container(arguments: Sequence[str]) -> int:
    """Return the cores of a container that is started with these arguments of `docker run`."""
    count = on_host()
    words = [part for word in arguments for part in word.split("=", 1)]
    for flag, value in pairwise(words):
        with contextlib.suppress(ValueError, OverflowError):
            if flag == "--cpus" and float(value) > 0:
                count = min(count, math.ceil(float(value)))
            elif flag == "--cpuset-cpus":
                ranges = (part.split("-") for part in value.split(","))
                count = min(count, sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges))
    return max(count, 1)
