"""Symptoms: the ways in which a target fails, written down so that two runs can be compared.

A symptom is `KIND:SUBJECT`, a line break, and a text. It loses only what differs between two checkouts
that fail alike. What differs between two runs is found by `comparison.py`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from tfci.diagnostics.places import Places, without_marks
from tfci.diagnostics.scanner import Scanner
from tfci.result import Case

# A failed case, a recognised error, another line of a log, or a dependency that did not build.
Kind = Literal["case", "error", "output", "needs"]
TIMEOUT = "error:it times out\n"
CUT_SHORT = "error:it stops before its last case\n"
INCOMPLETE = "error:its report or its log is damaged, missing or too long\n"
# Of one run of one target.
MOST_SYMPTOMS, MOST_CHARACTERS = 20_000, 2 << 20

_OF_THIS_CHECKOUT = re.compile(
    r"""(?<![^\s"'(=])/[^\s"':]{0,500}?/[0-9a-f]{32}/"""  # Bazel's output base.
    r"|\b0x0*[5-7f][0-9a-f]{11}\b|\+0x[0-9a-f]+\b|BuildId: [0-9a-f]+"  # Pointers, and places in a binary.
    r"|^ *\d+ +\||^\?[ ^+-]*$",  # A compiler's margin, and difflib's hints.
    re.MULTILINE,
)
_TIME_TAKEN = re.compile(r"(?:\(|\bin )[\d.]+ ?m?s(?: total)?\)?$")
_FAILED_CHECK = re.compile(r"not ok\b|(?:--- )?FAIL(?:ED)?[: ]|.*\berror: ")
_FAILURE_WORDS = (
    *("fail", "error", "assert", "expected", "panic", "mismatch", "differ", "not ok", "undefined"),
    *("fatal", "exception", "sanitizer", "segmentation", "abort", "killed", "terminate"),
)
_GTEST_RUN = "[ RUN      ]"
# A check that has begun, or has passed.
_PROGRESS = re.compile(
    r"ok \d|\[ RUN      \]|\[       OK \]|\[  SKIPPED \]|=== RUN|(?:--- )?PASS(?:ED)?\b"
    r"|.* \.\.\. ok$|.* PASSED +\[ *\d+%\]$"
)
# How a runner ends. Its counts change with every test that is added or mended.
_SUMMARY = re.compile(
    r"1\.\.\d+$|Ran \d+ tests? in |FAILED \(\w+=\d|=+ \d+ \w+.* in [\d.]+s.*=$|\[=+\] \d+ tests? .* ran\."
    r"|\[  (?:PASSED|FAILED)  \] \d+ tests?\b|\d+ FAILED TESTS?$|Tests run: \d|test result: "
)
_FRAMING = re.compile(r"exec \$\{PAGER|Executing tests from |\[[-=]{10}\]|[-=_]+$")


class RunSymptoms:
    """Collects the symptoms of one run of a target, masked."""

    def __init__(self, scanner: Scanner, places: Places, hostname: str) -> None:
        self._scanner, self._places, self._hostname = scanner, places, hostname
        self._counts: Counter[str] = Counter()
        self._characters = 0
        self._is_complete = True

    @property
    def counts(self) -> Counter[str]:
        """How often each was seen. A part of them must not be taken for all, so then there is only one."""
        return self._counts if self._is_complete and self._counts else Counter([INCOMPLETE])

    def mark_incomplete(self, _cause: str = "") -> None:
        self._is_complete = False

    def add(self, kind: Kind, subject: str = "", text: str = "") -> None:
        """Add a symptom, whose subject and text are already clean."""
        if not self._is_complete:
            return
        if self._hostname:
            text = text.replace(self._hostname, "…")
        text = self._places.marked(_OF_THIS_CHECKOUT.sub("…", text))
        subject = _OF_THIS_CHECKOUT.sub("…", subject).replace("\n", " ")
        self.add_whole(f"{kind}:{subject}\n{' '.join(text.split())}")

    def add_whole(self, symptom: str) -> None:
        if symptom not in self._counts:
            self._characters += len(symptom)
        self._counts[symptom] += 1
        if len(self._counts) > MOST_SYMPTOMS or self._characters > MOST_CHARACTERS:
            self.mark_incomplete()

    def add_case(self, case: Case) -> None:
        """Add each failure of a case."""
        for failure in case.failures or case.flaky_failures:
            if failure.is_cut or not self._is_complete:
                self.mark_incomplete()
                return
            place = f"{failure.file}:{failure.line}" if failure.line else failure.file
            parts = [part for part in (place, failure.type, failure.message) if part not in failure.text]
            clean = self._scanner.clean_whole
            self.add(
                "case", clean("\t".join(map(str, case.identity))), clean("\n".join([*parts, failure.text]))
            )

    def add_log(self, path: str, *, whole: bool) -> None:
        """Add a log's lines, or only those that speak of a failure. Lines of checks that pass never count."""
        unfinished = ""
        for line in self._lines(path):
            if _SUMMARY.match(line):
                unfinished = ""
            elif _PROGRESS.match(line):
                unfinished = line
            elif (whole or _speaks_of_failure(line)) and not _FRAMING.match(line):
                is_error = whole and _FAILED_CHECK.match(line)
                self.add("error" if is_error else "output", text=_TIME_TAKEN.sub("", line))
        if unfinished.startswith(_GTEST_RUN):
            self.add_whole(CUT_SHORT)
        if unfinished and (whole or unfinished.startswith(_GTEST_RUN)):
            self.add("output", text=_TIME_TAKEN.sub("", unfinished))

    def add_build_log(self, path: str) -> None:
        """Add an action's output. Of a compiler's, only the errors count, since warnings come and go."""
        has_errors = any("error: " in line for line in self._lines(path))
        for line in self._lines(path):
            if _FAILED_CHECK.match(line):
                self.add("error", text=line)
            elif not has_errors or (_speaks_of_failure(line) and "warning: " not in line):
                self.add("output", text=line)

    def _lines(self, path: str) -> Iterator[str]:
        try:
            for block in self._scanner.log_blocks(path):
                for line in filter(None, map(str.strip, block.splitlines())):
                    if not self._is_complete:
                        return
                    yield line
        except OSError:
            self.mark_incomplete()


def _speaks_of_failure(line: str) -> bool:
    lower = line.lower()
    return any(word in lower for word in _FAILURE_WORDS)


def kind_of(symptom: str) -> str:
    return symptom.partition(":")[0]


def head_of(symptom: str) -> str:
    """Return the kind and the subject. Two symptoms are the same only if these are equal."""
    return symptom.partition("\n")[0]


def subject_of(symptom: str) -> str:
    """Return the subject as people know it: of a case's identity, only the name."""
    return head_of(symptom).partition(":")[2].partition("\t")[0]


def text_of(symptom: str) -> str:
    return without_marks(symptom.partition("\n")[2])
