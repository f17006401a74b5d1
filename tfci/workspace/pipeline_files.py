"""The files with which a pipeline sets up a machine, and calls tfci."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.workspace import git

_PIPELINES = (
    *(".github/workflows/*", ".github/actions/*", "*.gitlab-ci.y*ml", ".gitlab/*.y*ml", ".buildkite/*"),
    *("buildkite*.y*ml", "*Jenkinsfile*", ".circleci/*", ".kokoro/*", ".travis.yml", "*-pipelines.y*ml"),
    "cloudbuild*.y*ml",
)
_DOCKERFILES = ("*Dockerfile*", "*.dockerfile", "*Containerfile*")
_SCRIPTS = ("*.sh", "*.bash", "*.bat", "*.ps1", "*.yml", "*.yaml", "Makefile", "*requirements*.txt")
_PROSE = (".md", ".rst")
# tfci reads these itself, for each side. They mention it in comments.
_SETTINGS = ("*.toml", "*ignore", "*bazelrc")
_CALLS_TFCI = r"\btfci\b.*\b(run|matrix|triage)\b|\bTFCI(_[A-Z_]+)?[=:]"
# What a program reads without being told to.
_READ_BY = {
    "make": ("Makefile",),
    "npm": ("package.json", "package-lock.json"),
    "yarn": ("package.json", "yarn.lock"),
    "pnpm": ("package.json", "pnpm-lock.yaml"),
    "pip": ("pyproject.toml", "setup.py", "setup.cfg"),
    "uv": ("pyproject.toml", "uv.lock"),
    "poetry": ("pyproject.toml", "poetry.lock"),
}
# A comment, a filter of paths or a cache's key names a file, but does nothing with it.
_ONLY_NAMES = re.compile(
    r"(?m)^\s*#.*|hashFiles\([^)]*\)|^[ -]*(?:paths|paths-ignore|changes|files):.*(?:\n *- \S+ *$)*"
)


def is_dockerfile(name: str) -> bool:
    return _matches(name, _DOCKERFILES)


def first_used(top: Path, names: Sequence[str], environ: Mapping[str, str]) -> str:
    """Return the first of some paths that defines a pipeline, calls tfci, or is named by a file that does.

    The scripts that those name are read in turn.
    """
    globs = (*_PIPELINES, *filter(None, [environ.get("CI_CONFIG_PATH")]))
    callers = _files_with(top, _CALLS_TFCI, ["."])
    files = {*_files_with(top, ".", globs), *(name for name in callers if not _matches(name, _SETTINGS))}
    scripts = _files_with(top, ".", _SCRIPTS)
    words: set[str] = set()
    unread = set(files)
    while unread:
        words.update(word for file in unread for word in _paths_in((top / file).read_text(errors="replace")))
        unread = set(_named_by(words, scripts)) - files
        files |= unread
    named = set(_named_by(words, names))
    used = (name for name in names if name in named or name in files or _matches(name, globs))
    return next((name for name in used if not name.endswith(_PROSE)), "")


def _named_by(words: set[str], names: Sequence[str]) -> Iterator[str]:
    # A path in a command may start with a variable, or from a folder that the command has gone to.
    endings = {ending for word in words for ending in _endings(word)}
    for name in names:
        folder, _, last = name.rpartition("/")
        is_action = last in ("action.yml", "action.yaml") and folder in words
        if is_action or name in endings or any(one in words for one in _endings(name) if "." in one):
            yield name


def _files_with(top: Path, pattern: str, globs: Sequence[str]) -> list[str]:
    names = git.run(top, "grep", "-lIzE", "-e", pattern, "--", *globs).stdout.split("\0")[:-1]
    return [name for name in names if not name.endswith(_PROSE)]


def _paths_in(text: str) -> Iterator[str]:
    for word in re.findall(r"[\w./+-]+", _ONLY_NAMES.sub("", text)):
        yield word.removeprefix("./")
        yield from _READ_BY.get(word, ())


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)
