"""Failures of unittest and pytest, and the tracebacks of Python and Starlark."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tfci.diagnostics.excerpt import WINDOW, Excerpt, is_project_file, section, shortened

_TRACEBACK = "Traceback (most recent call last):"
_FRAME = re.compile(r'\s+File "(.+?)", line (\d+)')
_UNITTEST_FAILURE = re.compile(r"(?m)^={70}\n(?:FAIL|ERROR): (\S+) \(([\w.]+)\)(.*)")
_UNITTEST_END = re.compile(r"(?m)^(?:={70}$|-{70}\nRan \d)")
_PYTEST_REPORT = re.compile(r"(?m)^=+ (?:FAILURES|ERRORS) =+$")
_PYTEST_FAILURE = re.compile(r"(?m)^_+ (?:ERROR at \w+ of )?(?!_ )(.+?) _+$")
_PYTEST_END = re.compile(r"(?m)^(?:_+ (?!_ ).+ _+|-+ Captured .* -+|=+ .* =+)$")
_PYTEST_PLACE = re.compile(r"(?m)^(\S+\.py):(\d+):")
_FRAMES_SHOWN = 3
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
        if frame := _FRAME.match(line):
            frames.append((frame, [line.strip()]))
        elif frames and line.strip(" \t^~"):
            frames[-1][1].append(f"  {line.strip()}")
    shown = ([frame for frame in frames if is_project_file(frame[0][1])] or frames)[-_FRAMES_SHOWN:]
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
