"""Trying the recognizers on a log, in the order that suits a test or a build."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tfci.diagnostics import recognizers
from tfci.diagnostics.excerpt import Excerpt, leading_place, shortened
from tfci.masking import Masker, without_escapes
from tfci.result import Failure

Recognizer = Callable[[str], Iterator[Excerpt]]

MOST_EXCERPTS = 1000
# What only a failure prints.
_TEST_FAILURES = (
    recognizers.gtest_failures,
    recognizers.sanitizer_reports,
    recognizers.fatal_checks,
    recognizers.unittest_failures,
    recognizers.pytest_failures,
)
# What a test that passes may print too, so these count only if the others find nothing.
_TEST_ERRORS = (
    recognizers.last_traceback,
    recognizers.undefined_behaviour,
    recognizers.compiler_error,
    recognizers.linker_error,
)
_BUILD_ERRORS = (
    recognizers.compiler_error,
    recognizers.linker_error,
    recognizers.fatal_checks,
    recognizers.last_traceback,
)
_BLOCK = 8 << 20
_TOOLCHAIN_OF_TARGET = re.compile(r"^.*While resolving toolchains for target \S+(?: \(\w+\))?: ")
_LONG_LINE = re.compile(r"(?m)^(.{1000}).+")
# Bazel's folders, in front of a path that is otherwise the checkout's own.
_BAZEL_PREFIX = re.compile(
    r"""(?<![^\s"'(])(?:/[^\s"':]{0,1000}?(?:\.runfiles/(?:_main|__main__)|/execroot/[^/\s]+|\.runfiles/[^/\s]+)/"""
    r"""(?!bazel-out/[^\s"':]{0,1000}\.runfiles/)|/proc/self/cwd/|\./(?=[\w./+-]+:\d))"""
)


class Scanner:
    """Finds errors in the output of one run. All that it returns is masked, with the checkout's own paths."""

    def __init__(self, root: Path, masker: Masker) -> None:
        self._root = root
        self._masker = masker

    def clean(self, text: str) -> str:
        """Return plain, masked text with short paths, and with no line too long to search quickly."""
        return _LONG_LINE.sub(r"\1...", self.clean_whole(text))

    def clean_whole(self, text: str) -> str:
        """Return plain, masked text with short paths."""
        text = self._masker.text(without_escapes(text).replace("\r\n", "\n"))
        return _BAZEL_PREFIX.sub("", text.replace(f"{self._root}/", ""))

    def test_log(self, path: str) -> list[Excerpt]:
        """Return the failures in a test's log in order, or else its most likely error, or nothing."""
        failures: list[Excerpt] = []
        error = None
        for text in self._blocks(path):
            found = (one for find in _TEST_FAILURES for one in itertools.islice(find(text), MOST_EXCERPTS))
            failures += sorted(found, key=lambda excerpt: excerpt.position)
            if len(failures) >= MOST_EXCERPTS:
                break
            if not failures:
                error = _first(_TEST_ERRORS, text) or error
        if failures:
            return failures[:MOST_EXCERPTS]
        return [error] if error else []

    def build_log(self, path: str) -> Excerpt | None:
        """Return the first error in the output of an action."""
        return next(filter(None, (_first(_BUILD_ERRORS, text) for text in self._blocks(path))), None)

    def log_blocks(self, path: str) -> Iterator[str]:
        """Yield a whole log, cleaned, in large pieces that end with a line."""
        with open(path, encoding="utf-8", errors="replace") as file:
            while block := file.read(_BLOCK):
                yield self.clean_whole(block + file.readline(_BLOCK))

    def bazel_message(self, message: str) -> Excerpt:
        """Return the essence of one of Bazel's own messages, which may quote an action's output."""
        text = self.clean(message).removeprefix("ERROR: ")
        place = re.match(r"([^\s:]+):(\d+):\d+: ", text)
        # Without the target's name, the message is the same for all that need the toolchain.
        whole = shortened(_TOOLCHAIN_OF_TARGET.sub("", text).splitlines())
        return _first(_BUILD_ERRORS, text) or (
            Excerpt(whole, place[1], int(place[2])) if place else Excerpt(whole)
        )

    def failure(self, failure: Failure) -> Excerpt:
        """Return the essence of a failure in a test's XML."""
        text = self.clean(failure.text if failure.text.strip() else failure.message)
        if excerpt := _first((recognizers.pytest_explanation, recognizers.last_traceback), text):
            return excerpt
        place = leading_place(text)
        file, line = (place[1], int(place[2])) if place else (self.clean(failure.file), failure.line)
        message = self.clean(failure.message)
        if message.strip() not in text:
            text = f"{message}\n{text}"
        return Excerpt(shortened(text.splitlines()), file, line)

    def _blocks(self, path: str) -> Iterator[str]:
        with suppress(OSError):
            for text in self.log_blocks(path):
                yield _LONG_LINE.sub(r"\1...", text)


def _first(in_order: Iterable[Recognizer], text: str) -> Excerpt | None:
    return next((excerpt for recognize in in_order for excerpt in recognize(text)), None)
