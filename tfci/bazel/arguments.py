"""Telling flags from target patterns on a Bazel command line."""

from collections.abc import Iterator, Sequence

_TAKES_A_LABEL = {
    "--aspects",
    "--crosstool_top",
    "--extra_execution_platforms",
    "--extra_toolchains",
    "--host_platform",
    "--platforms",
    "--run_under",
}
_TAKES_ANYTHING = ("opt", "_arg", "_filter", "_filters")
_TAKES_NO_VALUE = ("--no", "-k", "-s", "--keep_going", "--verbose_failures", "--build_tests_only")


def is_negative(word: str) -> bool:
    """Return whether a word is a target pattern that subtracts, such as `-//slow/...`."""
    return word.startswith(("-//", "-@", "-:")) or (word[:1] == "-" and word[1:2] != "-" and "/" in word)


def _is_value(flag: str, word: str) -> bool:
    if "=" in flag or flag.startswith(_TAKES_NO_VALUE):
        return False
    if flag in _TAKES_A_LABEL or flag.endswith(_TAKES_ANYTHING):
        return True
    return not (word.startswith(("-", "//", "@", ":")) or word.endswith("..."))


def split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split words into flags and patterns. A flag's separate value stays a separate word."""
    flags: list[str] = []
    patterns: list[str] = []
    flag = ""  # The previous word, if it was a flag.
    for index, word in enumerate(words):
        if word == "--":
            return flags, [*patterns, *words[index + 1 :]]
        if flag and _is_value(flag, word):
            flags.append(word)
            flag = ""
        elif word.startswith("-") and not is_negative(word):
            flags.append(word)
            flag = word
        else:
            patterns.append(word)
            flag = ""
    return flags, patterns


def joined(flags: Sequence[str], name: str) -> Iterator[str]:
    """Yield the flags, with `name value` joined into `name=value`."""
    words = iter(flags)
    for word in words:
        yield f"{name}={next(words, '')}" if word == name else word


def values(flags: Sequence[str], name: str) -> list[str]:
    """Return each value that a flag is given, in order."""
    return [word.partition("=")[2] for word in joined(flags, name) if word.startswith(f"{name}=")]


def add_flags(words: Sequence[str], flags: Sequence[str]) -> tuple[str, ...]:
    """Add flags last, so that they win, but before any `--`."""
    end = words.index("--") if "--" in words else len(words)
    return (*words[:end], *flags, *words[end:])


def from_package(words: Sequence[str], package: str) -> tuple[str, ...]:
    """Make the patterns that are relative to a package absolute, since tfci runs Bazel at the root."""
    if not package:
        return tuple(words)

    def absolute(pattern: str) -> str:
        sign, body = ("-", pattern[1:]) if pattern.startswith("-") else ("", pattern)
        if body.startswith(("//", "@")):
            return pattern
        separator = "" if body.startswith(":") else "/"
        return f"{sign}//{package}{separator}{body}"

    patterns = split(words)[1]
    return tuple(absolute(word) if word in patterns else word for word in words)


def protect_negatives(words: Sequence[str]) -> tuple[str, ...]:
    """Move the patterns behind `--` if one is negative, since Bazel would read it as a flag."""
    head = words[: words.index("--")] if "--" in words else words
    if not any(map(is_negative, split(head)[1])):
        return tuple(words)
    flags, patterns = split(words)
    return (*flags, "--", *patterns)
