"""Asking the build graph which files some targets depend on."""

import re
from collections.abc import Callable, Sequence

from tfci.bazel import arguments
from tfci.bazel.narrowing import flags_without_targets
from tfci.bazel.rc import BazelRc

_AFFECTS_EVERYTHING = re.compile(r"\.bazelrc|\.bazelversion|WORKSPACE.*|MODULE\.bazel|.*\.bzl")
_REPORTING = ("--build_event_", "--profile")


def dependencies_command(rc: BazelRc, argv: Sequence[str], verb: str) -> list[str] | None:
    """Return a cquery for the dependencies of a build or test, with its flags so that analysis is shared."""
    at = argv.index(verb)
    words = argv[at + 1 :]
    patterns = rc.patterns(verb, words)
    if verb == "run":
        patterns = patterns[:1]  # The rest are the program's arguments.
    terms = [
        f'- "{pattern[1:]}"' if arguments.is_negative(pattern) else f'+ "{pattern}"' for pattern in patterns
    ]
    if not terms:
        return None
    parsed = arguments.parse(flags_without_targets(rc, verb, words, new_verb=verb))
    flags = arguments.words_of(flag for flag in parsed if not flag.name.startswith(_REPORTING))
    return [
        *argv[:at],
        "cquery",
        *flags,
        "--keep_going",
        "--noshow_progress",
        f"deps(set() {' '.join(terms)})",
    ]


def file_filter(output: str) -> Callable[[str], bool] | None:
    """Turn the cquery's output into a test of whether a file can matter, or None if it listed nothing."""
    files: set[str] = set()
    for package, name in re.findall(r"(?m)^@{0,2}//([^:\n]*):(.+) \(\w+\)$", output):
        files |= {f"{package}/{file}".lstrip("/") for file in (name, "BUILD", "BUILD.bazel")}
    if not files:
        return None
    return lambda path: path in files or bool(_AFFECTS_EVERYTHING.fullmatch(path))
