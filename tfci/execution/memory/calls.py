"""Giving a step fewer jobs, or a part of its targets. The plan and its fingerprint stay as they are."""

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.narrowing import narrow
from tfci.execution.memory.policy import Call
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


def command_for(
    config: Config,
    step: Command,
    call: Call,
    flags: Sequence[str],
    *,
    left_out: Collection[str],
    has_tests: bool,
    folder: Path,
) -> Command:
    """Return the command for a call. `has_tests` is about the targets of a call that has only some."""
    assert step.bazel
    line = step.line
    if call.only:
        verb = "build" if line.verb == "test" and not has_tests else line.verb
        line = narrow(config.rc, line, call.only, verb=verb, folder=folder)
        # It may be only a dependency of what the filters let through.
        flags = [*flags, "--nobuild_tests_only", "--build_tag_filters="]
    elif negatives := [f"-{label}" for label in dict.fromkeys([*call.without, *left_out])]:
        patterns = config.target_patterns(line.verb, line.words)
        line = narrow(config.rc, line, [*patterns, *negatives], verb=line.verb, folder=folder)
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
