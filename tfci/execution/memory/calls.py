"""Giving a step fewer jobs, or a part of its targets. The plan and its fingerprint stay as they are."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.narrowing import narrow, reads_rc_copy
from tfci.plan import Command
from tfci.profiles.config import Config

_AMOUNT = re.compile(r"(auto|HOST_CPUS)(?:([*-])([\d.]+))?")


def full_width(in_force: Sequence[str], cores: int) -> int:
    """Return how many local actions Bazel runs at once, with some flags."""
    cpus, jobs = str(cores), "auto"
    for flag in arguments.parse(in_force):
        if flag.name in ("--jobs", "-j"):
            jobs = flag.value
        elif flag.name == "--local_cpu_resources":
            cpus = flag.value
        elif flag.name == "--local_resources" and flag.value.startswith("cpu="):
            cpus = flag.value.removeprefix("cpu=")
    # With a number of their own, tests do not wait for a core.
    local = max(_amount(cpus, cores), _test_jobs(in_force, cores))
    return max(1, min(_amount(jobs, cores), local))


def width_flags(in_force: Sequence[str], jobs: int, cores: int) -> list[str]:
    """Return the flags that let only so many local actions run at once, if the step's own allow more."""
    if jobs >= full_width(in_force, cores):
        return []
    if not arguments.last_value(in_force, "--remote_executor"):
        return [f"--jobs={jobs}"]
    # --jobs would hold back the remote workers too.
    cpus = full_width([*in_force, "--local_test_jobs=0"], cores)
    flags = [f"--local_resources=cpu={min(jobs, cpus)}"]
    return [*flags, f"--local_test_jobs={jobs}"] if _test_jobs(in_force, cores) > jobs else flags


def patterns_of(config: Config, step: Command, fill: Callable[[str], str]) -> list[str]:
    """Return a step's target patterns, or none if they are in a place that tfci cannot see."""
    assert step.bazel
    line, root = step.line, config.checkout.root
    words = list(map(fill, line.words))
    if reads_rc_copy(line):
        flags, patterns = (
            words,
            arguments.words_of(one for one in arguments.parse(words) if one.kind == "pattern"),
        )
    else:
        flags, patterns = config.rc.flags_in_force(line.verb, words), config.rc.patterns(line.verb, words)
    file = arguments.last_value(flags, arguments.PATTERN_FILE)
    if not file:
        return patterns
    # A container has a file of its own at any other path.
    is_shared = (root / file) in step.bazel.files or (root / file).resolve().is_relative_to(root.resolve())
    return config.patterns_in_file(file) if is_shared or step.where == "host" else []


def command_for(
    config: Config, step: Command, flags: Sequence[str], *, targets: Sequence[str], verb: str, folder: Path
) -> Command:
    """Return a step with further flags, and with other targets if there are any."""
    assert step.bazel
    line = narrow(config.rc, step.line, targets, verb=verb, folder=folder) if targets else step.line
    line = replace(line, words=arguments.add_flags(line.words, flags))
    return replace(step, argv=line.argv, bazel=replace(step.bazel, verb=line.verb, files=line.files))


def _test_jobs(in_force: Sequence[str], cores: int) -> int:
    value = arguments.last_value(in_force, "--local_test_jobs")
    return 0 if value in ("", "auto") else _amount(value, cores)


def _amount(value: str, cores: int) -> int:
    """Read a number as Bazel does, such as `4`, `auto` or `HOST_CPUS*.5`."""
    with contextlib.suppress(ValueError, OverflowError):
        found = _AMOUNT.fullmatch(value)
        if not found:
            return int(float(value))
        if found[2]:
            return round(cores * float(found[3]) if found[2] == "*" else cores - float(found[3]))
    return cores
