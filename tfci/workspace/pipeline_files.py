"""The files with which a pipeline sets up a machine before tfci starts."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.workspace import git

_PIPELINES = (
    *(".github/workflows/*", ".github/actions/*", "*.gitlab-ci.yml", ".gitlab/ci/*"),
    *(".buildkite/*", "*Jenkinsfile*", ".circleci/*", "*azure-pipelines.yml"),
)
_DOCKERFILES = ("*Dockerfile*", "*.dockerfile", "*Containerfile*")
# A comment, a filter of paths or a cache's key names a file, but does nothing with it.
_ONLY_NAMES = re.compile(r"""\s*(?:#|paths(?:-ignore)?:|.*hashFiles\(|- ["']?(?!\./)\S+\s*$)""")


def is_dockerfile(name: str) -> bool:
    return _matches(name, _DOCKERFILES)


def first_used(top: Path, names: Sequence[str]) -> str:
    """Return the first of some paths that defines a pipeline, or that a command in a pipeline names."""
    words: set[str] = set()
    for line in git.run(top, "grep", "-hI", "-e", ".", "--", *_PIPELINES).stdout.splitlines():
        if not _ONLY_NAMES.match(line):
            words.update(word.removeprefix("./") for word in re.findall(r"[\w./+-]+", line))
    return next((name for name in names if name in words or _matches(name, _PIPELINES)), "")


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)
