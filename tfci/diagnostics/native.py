"""Failures of C and C++ tests: googletest's assertions, sanitizers' reports, and fatal checks."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tfci.diagnostics.excerpt import WINDOW, Excerpt, is_project_file, section, shortened

_GTEST_FAILURE = re.compile(r"(?m)^(?:(\S.*):(\d+)|unknown file): Failure$")
_GTEST_END = re.compile(r"(?m)^(?:\[[ A-Z=-]{10}\] |\S.*: Failure$)")
_GTEST_RUN = "[ RUN      ] "
_SANITIZER = re.compile(r"(?m)^(?:==\d+== ?)?(?:ERROR|WARNING): (\w+Sanitizer: .*)")
_SANITIZER_END = re.compile(r"(?m)^SUMMARY: ")
_FRAME = re.compile(r"\s+#\d+ (?:0x\w+ +)?(?:in )?(.*?)(?: (\S+?):(\d+)(?::\d+)?)?(?: \([^()]*\+0x\w+\).*)?$")
_RUNTIME_FRAME = re.compile(r"__(interceptor|asan|tsan|msan|sanitizer|libc)|_start|operator (new|delete)|$")
_ADDRESSES = re.compile(r" at pc 0x.*| \(pc 0x.*| \(pid=\d+\)| (?:on address|at) 0x\w+| \[0x\w+, ?0x\w+\)")
_UNDEFINED_BEHAVIOUR = re.compile(r"(?m)^(\S[^:\n]*):(\d+):\d+: runtime error: .*")
_FATAL = re.compile(
    r"(?m)^.*(?:Assertion `.*' failed\.|Check failed: |terminate called |' panicked at ).*(?:\n  what\(\).*)?"
)
_FATAL_WORDS = ("Assertion `", "Check failed: ", "terminate called ", "' panicked at ")
_FRAMES_SHOWN = (4, 1, 1)  # Of where it happened, and of where the memory was freed or allocated.


def gtest_failures(text: str) -> Iterator[Excerpt]:
    """Yield each failed assertion."""
    if ": Failure" not in text:
        return
    for found in _GTEST_FAILURE.finditer(text):
        lines = [found[0], *section(text, found.end(), _GTEST_END).splitlines()]
        excerpt = _in_running_case(text, found, shortened(lines), found[1], found[2])
        yield replace(excerpt, whole="\n".join(lines))


def sanitizer_reports(text: str) -> Iterator[Excerpt]:
    """Yield each report's finding, with the top of its stacks and without addresses."""
    if "Sanitizer: " not in text:
        return
    for found in _SANITIZER.finditer(text):
        lines = [_without_addresses(found[1])]
        frames: list[re.Match[str]] = []
        stacks = re.split(r"\n\s*\n", section(text, found.end(), _SANITIZER_END).strip())
        for stack, most in zip(stacks, _FRAMES_SHOWN, strict=False):
            lines += [_without_addresses(line) for line in stack.splitlines() if not _FRAME.match(line)]
            shown = _own_frames(stack)[:most]
            lines += [f"    in {f[1]} {f[2]}:{f[3]}" if f[2] else f"    in {f[1]}" for f in shown]
            frames += shown
        place = next((frame for frame in frames if frame[2] and is_project_file(frame[2])), None)
        file, line = (place[2], place[3]) if place else ("", "")
        excerpt = shortened(lines)
        if frames and not place:
            excerpt += "\n(For files and lines, build with --copt=-g --strip=never.)"
        yield _in_running_case(text, found, excerpt, file, line)


def _without_addresses(line: str) -> str:
    return re.sub(r"^0x\w+ is ", "It is ", _ADDRESSES.sub("", line).strip())


def _own_frames(stack: str) -> list[re.Match[str]]:
    """Return a stack's frames down to the test runner's. If the project has some, those start it."""
    frames = []
    for frame in filter(None, map(_FRAME.match, stack.splitlines())):
        if re.match(r"(\w+ )?testing::", frame[1]):
            break
        if not _RUNTIME_FRAME.match(frame[1]):
            frames.append(frame)
    first = next((i for i, frame in enumerate(frames) if frame[2] and is_project_file(frame[2])), 0)
    return frames[first:]


def fatal_checks(text: str) -> Iterator[Excerpt]:
    """Yield each failed `assert` or CHECK, uncaught exception, or panic."""
    if not any(word in text for word in _FATAL_WORDS):
        return
    for found in _FATAL.finditer(text):
        place = re.search(r"(?<![^\s\[])([\w./+-]+\.\w+):(\d+)", found[0])
        file, line = place.groups() if place else ("", "")
        yield _in_running_case(text, found, found[0], file, line)


def undefined_behaviour(text: str) -> Iterator[Excerpt]:
    """Yield each finding of UndefinedBehaviorSanitizer, which by default does not fail a test."""
    if ": runtime error: " not in text:
        return
    for found in _UNDEFINED_BEHAVIOUR.finditer(text):
        yield _in_running_case(text, found, found[0], found[1], found[2])


def _in_running_case(text: str, found: re.Match[str], excerpt: str, file: str, line: str) -> Excerpt:
    """Make an excerpt, with the googletest case that had started and not ended at that point."""
    case = ""
    started = text.rfind(_GTEST_RUN, max(0, found.start() - 16 * WINDOW), found.start())
    if started >= 0:
        name, _, since = text[started + len(_GTEST_RUN) : found.start()].partition("\n")
        if f" ] {name}" not in since:
            case = name
    return Excerpt(excerpt, file or "", int(line) if line else None, case, found.start())
