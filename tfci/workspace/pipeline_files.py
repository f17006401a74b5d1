"""The files with which a pipeline sets up a machine, and calls tfci."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.workspace import git

_PIPELINES = (
    *(".github/workflows/*", ".github/actions/*", "*.gitlab-ci.y*ml", ".gitlab/*.y*ml", ".buildkite/*"),
    *("buildkite*.y*ml", "*Jenkinsfile*", ".circleci/*", ".kokoro/*", ".travis.yml", "*-pipelines.y*ml"),
    "cloudbuild*.y*ml",
)
_DOCKERFILES = ("*Dockerfile*", "*.dockerfile", "*Containerfile*")
_SCRIPTS = (
    "*.sh",
    "*.bash",
    "*.bat",
    "*.ps1",
    "*.yml",
    "*.yaml",
    "*.groovy",
    "Makefile",
    "*requirements*.txt",
)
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
_PROGRAM = re.compile(r"""(?m)(?:^|[:;&|('"]|- |-m |sudo )\s*(?=([a-z]+)\b)""")
# A comment, a filter of paths or a cache's key names a file, but does nothing with it.
_ONLY_NAMES = re.compile(
    r"(?m)^\s*#.*|hashFiles\([^)]*\)|^[ -]*(?:paths|paths-ignore|changes|files):.*(?:\n *- \S+ *$)*"
)


def is_dockerfile(name: str) -> bool:
    return _matches(name, _DOCKERFILES)


def first_used(top: Path, names: Sequence[str], environ: Mapping[str, str]) -> str:
    """Return the first of some paths that defines a pipeline, calls tfci, or is named by a file that does.

    The scripts that those name are read in turn. A pipeline that is defined elsewhere may run any script.
    """
    globs = (*_PIPELINES, *filter(None, [environ.get("CI_CONFIG_PATH")]))
    callers = _files_with(top, _CALLS_TFCI, ["."])
    pipelines = _files_with(top, ".", globs)
    files = {*pipelines, *(name for name in callers if not _matches(name, _SETTINGS))}
    if running := environ.get("GITHUB_WORKFLOW_REF"):  # Another workflow has another machine.
        files = {one for one in files if not one.startswith(".github/workflows/") or f"/{one}@" in running}
    # A script need not have a suffix.
    scripts = {*_files_with(top, ".", _SCRIPTS), *_files_with(top, "^#!", [".", ":!*.*"])}
    words: set[str] = set()
    unread = set(files)
    while unread:
        words.update(word for file in unread for word in _paths_in(top / file))
        unread = set(_named_by(words, scripts)) - files
        files |= unread
    named = set(_named_by(words, names))
    if not pipelines:
        runnable = (name for name in names if name in scripts or name.endswith(".py"))
        named.update(name for name in runnable if not _is_in_build_file(top, name))
    used = (name for name in names if name in named or name in files or _matches(name, globs))
    return next((name for name in used if not name.endswith(_PROSE)), "")


def _named_by(words: set[str], names: Iterable[str]) -> Iterator[str]:
    # A path in a command may start with a variable, or from a folder that the command has gone to.
    endings = {ending for word in words for ending in _endings(word)}
    globs = [word.lstrip("./") for word in words if "*" in word and "/" in word and _matches(word, _SCRIPTS)]
    for name in names:
        folder, _, last = name.rpartition("/")
        is_action = last in ("action.yml", "action.yaml") and f"./{folder}" in words
        is_from_its_folder = any(
            f"./{one}" in words or (one in words and ("/" in one or _matches(one, _SCRIPTS)))
            for one in _endings(name)
        )
        if is_action or name in endings or is_from_its_folder or _matches(name, globs):
            yield name


def _is_in_build_file(top: Path, name: str) -> bool:
    """Return whether the BUILD file of a script's package has its name or its stem, or globs it."""
    path = Path(name)
    mention = rf"""["'/:]{re.escape(path.stem)}["'.]|\*{re.escape(path.suffix)}["']"""
    for folder in path.parents:
        for file in (top / folder / "BUILD.bazel", top / folder / "BUILD"):
            if file.is_file():
                return bool(re.search(mention, file.read_text(encoding="utf-8", errors="replace")))
    return False


def _files_with(top: Path, pattern: str, globs: Sequence[str]) -> list[str]:
    names = git.run(top, "grep", "-lIzE", "-e", pattern, "--", *globs).stdout.split("\0")[:-1]
    return [name for name in names if not name.endswith(_PROSE)]


def _paths_in(file: Path) -> Iterator[str]:
    text = _ONLY_NAMES.sub("", file.read_text(encoding="utf-8", errors="replace"))
    words = re.findall(r"[\w./*+-]+", text)
    # A Makefile names all the sources too.
    yield from (word for word in words if file.name != "Makefile" or _matches(word, _SCRIPTS))
    for program in _PROGRAM.findall(text):
        yield from _READ_BY.get(program, ())


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)
