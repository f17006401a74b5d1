"""The recognizers, each of which yields an Excerpt for one tool's errors in a text."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tfci.diagnostics.excerpt import WINDOW, Excerpt, is_project_file, section, shortened

# Compilers and linkers

# gcc, clang and javac write FILE:LINE, and nvcc and MSVC write FILE(LINE).
_COMPILER_ERROR = re.compile(r"(?m)^([^\s:(][^:(\n]*)[:(](\d+)(?::\d+|\))?: (?:fatal )?error\b.*")
_COMPILER_PLACE = re.compile(r"(?:In file included from |\s+from )?([^\s:][^:\n]*):(\d+)[:,]")
_NEXT_DIAGNOSTIC = re.compile(r"(?m)^\S.*?(?:: (?:error|fatal error|warning)\b|: In (?!file))")
_SOURCE_QUOTE = re.compile(r"\s*(\d+\s*)?\|")
_LINKER_ERROR = re.compile(
    r"(?m)^.*(?:undefined reference to|undefined symbol|multiple definition of|duplicate symbol"
    r"|cannot find -l|unable to find library|Undefined symbols for).*(?:\n(?:>>>|  ).*){0,2}"
)
_LINKER_WORDS = ("ndefined ", "multiple definition", "duplicate symbol", "cannot find -l", "unable to find")
_MOST_SYMBOLS = 4
_MOST_NOTES = 2


def compiler_error(text: str) -> Iterator[Excerpt]:
    """Yield the first error. One inside a library's template comes with the project's line that led to it."""
    error = _COMPILER_ERROR.search(text) if "error" in text else None
    if error is None or _LINKER_ERROR.match(error[0]):
        return
    before = text[max(0, error.start() - WINDOW) : error.start()].splitlines()
    after = section(text, error.end(), _NEXT_DIAGNOSTIC).splitlines()[1:]
    lines = [error[0], *_quoted_source(after)]

    # gcc tells where a template was used before the error, and clang in a note after it.
    origin = _origin(before, is_in_project=is_project_file(error[1]))
    notes = [index for index, line in enumerate(after) if _is_useful_note(line)]
    for index in notes[:_MOST_NOTES]:
        lines += [after[index], *_quoted_source(after[index + 1 :])]
    lines = [*origin, *lines]
    place = _COMPILER_PLACE.match(next(filter(_is_in_project, lines), ""))
    file, line = (place[1], place[2]) if place else (error[1], error[2])
    yield Excerpt(shortened(lines), file, int(line))


def _origin(before: list[str], *, is_in_project: bool) -> list[str]:
    """Return the project's line among those that introduce an error, if that adds something."""
    for line in reversed(before):
        if re.search(r": (warning|note): ", line) and "required" not in line:
            break  # That is an earlier diagnostic.
        if _is_in_project(line) and ("required from" in line or not is_in_project):
            return [line.strip()]
    return []


def _is_useful_note(line: str) -> bool:
    return ": note: " in line and _is_in_project(line) and "is reported only once" not in line


def _is_in_project(line: str) -> bool:
    place = _COMPILER_PLACE.match(line)
    return place is not None and is_project_file(place[1])


def _quoted_source(lines: list[str]) -> list[str]:
    """Return the source that a diagnostic quotes: gcc's numbered lines, or a line with a caret below it."""
    if len(lines) > 1 and not _SOURCE_QUOTE.match(lines[0]) and re.fullmatch(r"[\s~]*\^[\s~]*", lines[1]):
        return lines[:2]
    quoted = []
    for line in lines[:4]:
        if not _SOURCE_QUOTE.match(line):
            break
        quoted.append(line)
    return quoted


def linker_error(text: str) -> Iterator[Excerpt]:
    """Yield the first few symbols or libraries that a linker complains of."""
    if not any(word in text for word in _LINKER_WORDS):
        return
    by_complaint: dict[str, str] = {}
    for found in _LINKER_ERROR.finditer(text):
        # The object's path says no more than the source's name that follows it.
        lines = re.sub(r"bazel-out/\S+\.o:(?=[\w./-]+:)", "", found[0])
        by_complaint.setdefault(found[0].partition("\n")[0].rpartition(": ")[2], lines)
    complaints = list(by_complaint.values())
    if len(complaints) > _MOST_SYMBOLS:
        complaints[_MOST_SYMBOLS:] = [f"... ({len(complaints) - _MOST_SYMBOLS:,} more)"]
    if complaints:
        yield Excerpt(shortened("\n".join(complaints).splitlines()))


# C and C++ tests: googletest, sanitizers and fatal checks

_GTEST_FAILURE = re.compile(r"(?m)^(?:(\S.*):(\d+)|unknown file): Failure$")
_GTEST_END = re.compile(r"(?m)^(?:\[[ A-Z=-]{10}\] |\S.*: Failure$)")
_GTEST_RUN = "[ RUN      ] "
_SANITIZER = re.compile(r"(?m)^(?:==\d+== ?)?(?:ERROR|WARNING): (\w+Sanitizer: .*)")
_SANITIZER_END = re.compile(r"(?m)^SUMMARY: ")
_NATIVE_FRAME = re.compile(
    r"\s+#\d+ (?:0x\w+ +)?(?:in )?(.*?)(?: (\S+?):(\d+)(?::\d+)?)?(?: \([^()]*\+0x\w+\).*)?$"
)
_RUNTIME_FRAME = re.compile(r"__(interceptor|asan|tsan|msan|sanitizer|libc)|_start|operator (new|delete)|$")
_ADDRESSES = re.compile(r" at pc 0x.*| \(pc 0x.*| \(pid=\d+\)| (?:on address|at) 0x\w+| \[0x\w+, ?0x\w+\)")
_UNDEFINED_BEHAVIOUR = re.compile(r"(?m)^(\S[^:\n]*):(\d+):\d+: runtime error: .*")
_FATAL = re.compile(
    r"(?m)^.*(?:Assertion `.*' failed\.|Check failed: |terminate called |' panicked at ).*(?:\n  what\(\).*)?"
)
_FATAL_WORDS = ("Assertion `", "Check failed: ", "terminate called ", "' panicked at ")
_NATIVE_FRAMES_SHOWN = (4, 1, 1)  # Of where it happened, and of where the memory was freed or allocated.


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
        for stack, most in zip(stacks, _NATIVE_FRAMES_SHOWN, strict=False):
            lines += [
                _without_addresses(line) for line in stack.splitlines() if not _NATIVE_FRAME.match(line)
            ]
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
    for frame in filter(None, map(_NATIVE_FRAME.match, stack.splitlines())):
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


# unittest and pytest, and the tracebacks of Python and Starlark

_TRACEBACK = "Traceback (most recent call last):"
_PYTHON_FRAME = re.compile(r'\s+File "(.+?)", line (\d+)')
_UNITTEST_FAILURE = re.compile(r"(?m)^={70}\n(?:FAIL|ERROR): (\S+) \(([\w.]+)\)(.*)")
_UNITTEST_END = re.compile(r"(?m)^(?:={70}$|-{70}\nRan \d)")
_PYTEST_REPORT = re.compile(r"(?m)^=+ (?:FAILURES|ERRORS) =+$")
_PYTEST_FAILURE = re.compile(r"(?m)^_+ (?:ERROR at \w+ of )?(?!_ )(.+?) _+$")
_PYTEST_END = re.compile(r"(?m)^(?:_+ (?!_ ).+ _+|-+ Captured .* -+|=+ .* =+)$")
_PYTEST_PLACE = re.compile(r"(?m)^(\S+\.py):(\d+):")
_PYTHON_FRAMES_SHOWN = 3
_MESSAGE_LINES = 6


def last_traceback(text: str) -> Iterator[Excerpt]:
    """Yield the innermost frames of the last traceback, with the start of its message."""
    start = text.rfind(_TRACEBACK)
    if start < 0:
        return
    lines = text[start : start + WINDOW].splitlines()[1:]
    end = next((index for index, line in enumerate(lines) if line[:1].strip()), len(lines))
    frames: list[tuple[re.Match[str], list[str]]] = []
    for line in lines[:end]:
        if frame := _PYTHON_FRAME.match(line):
            frames.append((frame, [line.strip()]))
        elif frames and line.strip(" \t^~"):
            frames[-1][1].append(f"  {line.strip()}")
    shown = ([frame for frame in frames if is_project_file(frame[0][1])] or frames)[-_PYTHON_FRAMES_SHOWN:]
    message = shortened(lines[end:], _MESSAGE_LINES)
    excerpt = "\n".join([*(line for _, quoted in shown for line in quoted[:2]), message])
    yield Excerpt(excerpt, shown[-1][0][1], int(shown[-1][0][2])) if shown else Excerpt(excerpt)


def unittest_failures(text: str) -> Iterator[Excerpt]:
    """Yield each case in the list that unittest or absltest prints at its end."""
    if "=" * 70 not in text:
        return
    for found in _UNITTEST_FAILURE.finditer(text):
        method, holder, parameters = found.groups()
        name = holder.removeprefix("__main__.").removesuffix(f".{method}")
        body = section(text, found.end(), _UNITTEST_END)
        excerpt = next(last_traceback(body), Excerpt(shortened(body.replace("-" * 70, "").splitlines())))
        yield replace(excerpt, case=f"{name}.{method}{parameters}", position=found.start(), whole=body)


def pytest_failures(text: str) -> Iterator[Excerpt]:
    """Yield each case in pytest's sections of failures and errors."""
    if " FAILURES =" not in text and " ERRORS =" not in text:
        return
    report = _PYTEST_REPORT.search(text)
    if report is None:
        return
    for found in _PYTEST_FAILURE.finditer(text, report.end()):
        body = section(text, found.end(), _PYTEST_END)
        excerpt = next(pytest_explanation(body), Excerpt(shortened(body.splitlines())))
        yield replace(excerpt, case=found[1], position=found.start(), whole=body)


def pytest_explanation(body: str) -> Iterator[Excerpt]:
    """Yield the place, the statement and the `E` lines of pytest's account of one failure."""
    lines = body.splitlines()
    explanation = [line for line in lines if line.startswith("E   ")]
    places = list(_PYTEST_PLACE.finditer(body))
    if not (explanation and places):
        return
    place = ([place for place in places if is_project_file(place[1])] or places)[-1]
    statement = [line for line in body[: place.start()].splitlines() if line.startswith(">   ")][-1:]
    yield Excerpt(shortened([f"{place[1]}:{place[2]}", *statement, *explanation]), place[1], int(place[2]))
