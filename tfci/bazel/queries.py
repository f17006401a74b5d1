"""Asking the build graph what some targets depend on."""

import re
from collections.abc import Callable, Sequence

from tfci.bazel import arguments
from tfci.bazel.narrowing import flags_without_targets
from tfci.bazel.rc import BazelRc
from tfci.plan import CommandLine

_BUILD_FILE = re.compile(
    r".*(BUILD|WORKSPACE|MODULE|\.bazel|bazelrc).*|.*\.(bzl|scl)|platform_mappings|prelude_bazel"
)
_REPORTING = (
    "--build_event_",
    "--profile",
    "--experimental_profile_",
    "--bes_",
    "--execution_log",
    "--invocation_id",
)


def is_build_file(path: str) -> bool:
    """Return whether Bazel may read a file to find out what to build, and not only as an action's input."""
    return bool(_BUILD_FILE.fullmatch(path.rpartition("/")[2]))


def without_reporting(words: Sequence[str]) -> list[str]:
    """Return a build's flags, apart from those that would report a query as if it were that build."""
    flags = arguments.parse(arguments.without_targets(words))
    return arguments.words_of(flag for flag in flags if not flag.name.startswith(_REPORTING))


def dependencies_of(patterns: Sequence[str]) -> str:
    """Return the query for all that some target patterns depend on."""
    if not any(map(arguments.is_negative, patterns)):
        return f"deps({set_of(patterns)})"  # A long sum overflows Bazel's stack.
    terms = (
        f"- {_quoted(one[1:])}" if arguments.is_negative(one) else f"+ {_quoted(one)}" for one in patterns
    )
    return f"deps(set() {' '.join(terms)})"


def set_of(patterns: Sequence[str]) -> str:
    return f"set({' '.join(map(_quoted, patterns))})"


def _quoted(pattern: str) -> str:
    return f"'{pattern}'" if '"' in pattern else f'"{pattern}"'


def dependencies_command(rc: BazelRc, line: CommandLine) -> list[str] | None:
    """Return a cquery for the dependencies of a build or test, with its flags so that analysis is shared."""
    verb, words = line.verb, line.words
    patterns = rc.patterns(verb, words)
    if verb == "run":
        patterns = patterns[:1]  # The rest are the program's arguments.
    if not patterns:
        return None
    flags = without_reporting(flags_without_targets(rc, verb, words, new_verb=verb))
    flags += ["--keep_going", "--noshow_progress"]
    return ["bazel", *line.startup, "cquery", *flags, dependencies_of(patterns)]


def file_filter(output: str) -> Callable[[str], bool] | None:
    """Turn the cquery's output into a test of whether a file can matter, or None if it listed nothing."""
    files: set[str] = set()
    for package, name in re.findall(r"(?m)^@{0,2}//([^:\n]*):(.+) \(\w+\)$", output):
        files |= {f"{package}/{file}".lstrip("/") for file in (name, "BUILD", "BUILD.bazel")}
    if not files:
        return None
    # Of all build files, only a package's own says which targets it is for.
    return lambda path: path in files or (is_build_file(path) and "BUILD" not in path.rpartition("/")[2])
