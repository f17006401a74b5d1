"""Errors of compilers and linkers."""

import re
from collections.abc import Iterator

from tfci.diagnostics.excerpt import WINDOW, Excerpt, is_project_file, section, shortened

# gcc, clang and javac write FILE:LINE, and nvcc and MSVC write FILE(LINE).
_ERROR = re.compile(r"(?m)^([^\s:(][^:(\n]*)[:(](\d+)(?::\d+|\))?: (?:fatal )?error\b.*")
_PLACE = re.compile(r"(?:In file included from |\s+from )?([^\s:][^:\n]*):(\d+)[:,]")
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
    error = _ERROR.search(text) if "error" in text else None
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
    place = _PLACE.match(next(filter(_is_in_project, lines), ""))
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
    place = _PLACE.match(line)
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
