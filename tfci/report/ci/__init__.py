"""The CI hosts that fold a job's log. Each has a module, which is imported only on that host."""

import os
from functools import cache

from tfci.report.ci.host import NO_HOST, CiHost


@cache
def host_of(_fd: int) -> CiHost:
    """Return the host that reads a file descriptor. Each stream has its own, for its unfinished line."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from tfci.report.ci.github import GitHub

        return GitHub()
    if os.environ.get("GITLAB_CI") == "true":
        from tfci.report.ci.gitlab import GitLab

        return GitLab()
    if os.environ.get("BUILDKITE") == "true":
        from tfci.report.ci.buildkite import Buildkite

        return Buildkite()
    return NO_HOST
