"""Symptoms: the ways in which a target fails, written down so that two runs can be compared.

A symptom is `KIND:SUBJECT`, a line break, and a text. It loses only what differs between two checkouts
that fail alike. What differs between two runs is found by `comparison.py`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from tfci.diagnostics import log_lines
from tfci.diagnostics.places import Places, without_marks
from tfci.diagnostics.scanner import Scanner
from tfci.result import Case

# A failed case, a recognised error, another line of a log, a dependency that did not build, or an exit code.
# Only the repeats of a triage have the last.
SymptomKind = Literal["case", "error", "output", "needs", "exit"]
TIMEOUT = "error:it times out\n"
CUT_SHORT = "error:it stops before its last case\n"
MACHINE = "error:a download or the machine has failed\n"
INCOMPLETE = "error:its report or its log is damaged, missing or too long\n"
# Of one run of one target.
MOST_SYMPTOMS, MOST_CHARACTERS = 20_000, 2 << 20

_OF_THIS_CHECKOUT = re.compile(
    r"""(?<![^\s"'(=])/[^\s"':]{0,500}?/[0-9a-f]{32}/"""  # Bazel's output base.
    r"|\b0x0*[5-7f][0-9a-f]{11}\b|\+0x[0-9a-f]+\b|BuildId: [0-9a-f]+"  # Pointers, and places in a binary.
    r"|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{9} [+-]\d{4}"  # A file's time, as `diff -u` prints it.
    r"|^\?[ ^+-]*$",  # difflib's hints.
    re.MULTILINE,
)
# In an error of a build, these say that the code was never put to the test.
_OF_THE_MACHINE = re.compile(
    r"(?i)no such package '@|\b(?:fetch of|fetching|downloading|failed to fetch)\b"
    r"|\bKilled\b|No space left|out of memory|memory exhausted|Cannot allocate memory"
)


class RunSymptoms:
    """Collects the symptoms of one run of a target, masked."""

    def __init__(self, scanner: Scanner, places: Places, hostname: str, label: str) -> None:
        self._scanner, self._places, self._hostname, self._label = scanner, places, hostname, label
        self._counts: Counter[str] = Counter()
        self._characters = 0
        self._is_complete = True

    @property
    def counts(self) -> Counter[str]:
        """How often each was seen. A part of them must not be taken for all, so then there is only one."""
        return self._counts if self._is_complete and self._counts else Counter([INCOMPLETE])

    def mark_incomplete(self, _cause: str = "") -> None:
        self._is_complete = False

    def add(self, kind: SymptomKind, subject: str = "", text: str = "") -> None:
        """Add a symptom, whose subject and text are already clean."""
        if not self._is_complete:
            return
        if self._hostname:
            text = text.replace(self._hostname, "…")
        text = self._places.marked(
            _OF_THIS_CHECKOUT.sub("…", text), self._label.lstrip("/").partition(":")[0]
        )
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

    def add_log(self, path: str, *, has_cases: bool = False, has_report: bool = False) -> None:
        """Add the lines of a test's log. `has_report` says that its failed cases are from its XML."""
        self._add_lines(log_lines.of_test(self._lines(path), has_cases=has_cases, has_report=has_report))

    def add_build_log(self, path: str) -> None:
        """Add the output of an action that failed."""
        has_errors = any("error: " in line for line in self._lines(path))
        self._add_lines(log_lines.of_action(self._lines(path), has_errors=has_errors))

    def note_machine_faults(self) -> None:
        """Add a symptom if what keeps a target from building is no fault of its code."""
        is_repository = self._label.startswith("//external:")
        if is_repository or any(_OF_THE_MACHINE.search(one.partition("\n")[2]) for one in self._counts):
            self.add_whole(MACHINE)

    def _add_lines(self, lines: Iterable[log_lines.LogLine]) -> None:
        for kind, text in lines:
            if kind == "stop":
                self.add_whole(CUT_SHORT)
                self.add("output", text=text)
            else:
                self.add(kind, text=text)

    def _lines(self, path: str) -> Iterator[str]:
        try:
            for block in self._scanner.log_blocks(path):
                for line in filter(None, map(str.strip, block.splitlines())):
                    if not self._is_complete:
                        return
                    yield line
        except OSError:
            self.mark_incomplete()


def exit_symptom(code: int) -> str:
    return f"exit:{code}\n"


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
