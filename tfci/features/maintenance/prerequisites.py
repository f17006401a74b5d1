"""The oldest versions of other programs that tfci works with."""

import re

from tfci.errors import CannotRun
from tfci.util.findings import Finding, Status
from tfci.workspace import git

# git got --diff-merges in 2.31. The others are the oldest that tfci is tested with.
MINIMUM_VERSIONS = {"git": "2.31", "bazel": "7", "docker": "20.10", "podman": "4.3"}


def check_version(check: str, program: str, version: str, description: str) -> Finding:
    """Return a finding that describes a program, and warns if its version is too old."""
    minimum = MINIMUM_VERSIONS[program]
    if _numbers(version) < _numbers(minimum):
        return Finding(check, Status.WARNING, description, fix=f"Upgrade {program} to {minimum} or later.")
    return Finding(check, Status.PASSED, description)


def check_git() -> Finding:
    """Check the host's git. Jobs run without it, so its lack is only a warning."""
    try:
        version = git.version()
    except CannotRun as error:
        fix = f"Install git {MINIMUM_VERSIONS['git']} or later, for triage, bisection and --affected."
        return Finding("git", Status.WARNING, error.message, fix=fix)
    return check_version("git", "git", version, f"git {version}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
