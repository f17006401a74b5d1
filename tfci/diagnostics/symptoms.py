"""Symptoms: the ways in which a target fails, written down so that two runs can be compared.

A symptom is `KIND:SUBJECT`, a line break, and a text. It loses only what differs between two checkouts
that fail alike. What differs between two runs is found by `comparison.py`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Literal

from tfci.diagnostics.scanner import Scanner
from tfci.result import Case
from tfci.util.files import digest
from tfci.workspace import git

# A failed case, a recognised error, another line of a log, a dependency that did not build, or an exit code.
# Only the repeats of a triage have the last.
SymptomKind = Literal["case", "error", "output", "needs", "exit"]
TIMEOUT = "error:it times out\n"
CUT_SHORT = "error:it stops before its last case\n"
MACHINE = "error:a download or the machine has failed\n"
NETWORK = "error:a server has failed to deliver a download\n"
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

# A file and a line in an error, and the mark that replaces the line's number.
_PLACE = re.compile(
    r"""(?<![\w./+@~-])(?P<file>[\w./+@~-]{1,500})(?::|"?[,:] line |: (?=\d+:))"""
    r"""(?P<line>\d{1,9})\b(?::\d+\b)?"""
)
_MARK = re.compile(r"§[0-9a-f]{6}")
_LARGEST_SOURCE = 4 << 20
_SOURCES_CACHED = 64

# A recognised error, another line, or the place where a runner stopped before its end.
_LogLine = tuple[Literal["error", "output", "stop"], str]

# A line can have megabytes, so no pattern below may scan far from each of its characters.
_FAILED_CHECK = re.compile(r"not ok\b|(?:--- )?FAIL(?:ED)?[: ]|.*\berror: ")
_FATAL = re.compile(
    r"Assertion `.{0,1000}' failed|Check failed: |terminate called |panicked at |\wSanitizer: "
    r"|Segmentation fault"
)
_FAILURE_WORDS = (
    *("fail", "error", "assert", "expected", "panic", "mismatch", "differ", "not ok", "not met", "undefined"),
    *("fatal", "exception", "sanitizer", "segmentation", "abort", "killed", "terminate"),
)
_DIFFERENCE = ("< ", "> ", "@@ ")
_GTEST_RUN = "[ RUN      ]"
# A check that has begun, or has passed.
_PROGRESS = re.compile(
    r"ok \d|\[ RUN      \]|\[       OK \]|\[  SKIPPED \]|=== RUN|(?:--- )?PASS(?:ED)?\b(?!.*FAIL\w{0,9}\W+\d)"
    r"|.* \.\.\. ok$|.* PASSED +\[ *\d+%\]$"
)
# How a runner ends. Its counts change with every test that is added or mended.
_SUMMARY = re.compile(
    r"Ran \d+ tests? in |FAILED \(\w+=\d|(?:=+ )?\d+ (?:failed|passed|errors?)\b.* in [\d.]+s|Tests run: \d"
    r"|\[=+\] \d+ tests? .* ran\.|\[  (?:PASSED|FAILED)  \] \d+ tests?\b|\d+ FAILED TESTS?$|test result: "
    r"|(?:Tests|Test Suites): +\d.* total$|YOU HAVE \d+ DISABLED"
)
_FAILURE_COUNT = re.compile(r"(?i)[1-9]\d{0,9} (?:fail|error)\w*|(?:fail|error)\w{0,9}[:=] ?[1-9]\d*")
_FRAMING = re.compile(
    r"exec \$\{PAGER|Executing tests from |\[[-=]{10}\]|[-=_]+$|running \d+ tests?$|collect\w.* \d+ items?"
    r"|[.FEsx]+$|(?:\S+\.py )?[.FEsxX]+ +\[ *\d+%\]$"
)
_TAP_PLAN = re.compile(r"1\.\.(\d{1,9})$")
# What a runner puts around a check's name: its number, its time, and how far the run has got.
_AROUND_NAME = re.compile(r"(?<=^not ok) \d+(?= \S)| \([\d.]+ ?m?s\)$|(?<! ) +\[ *\d+%\]$")
_COMPILERS_MARGIN = re.compile(r"^\d+ +\|")
_MOST_BARE_WORDS = 2


class Places:
    """Makes the places in an error hold for any commit. A place outside the checkout keeps its number.

    A line's number moves when its file is edited, but without it two failed `assertTrue`s look alike. So the
    number gives way to a mark, which is a hash of what stands on that line.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lines_of = lru_cache(_SOURCES_CACHED)(self._read_lines)

    def marked(self, text: str, package: str) -> str:
        """Return a text from a target of some package, with a mark in place of each line and column."""
        return _PLACE.sub(lambda place: self._marked_place(place, package), text)

    def _marked_place(self, place: re.Match[str], package: str) -> str:
        lines, number = self._lines_of(place["file"], package), int(place["line"])
        if not 0 < number <= len(lines):
            return place[0]
        line = lines[number - 1]
        return f"{place['file']}§{digest(b'%d %s' % (lines[:number].count(line), line))[:6]}"

    def _read_lines(self, name: str, package: str) -> list[bytes]:
        if name.startswith("/") or ".." in name or name.isdecimal():
            return []
        # A shell test runs under its target's name.
        paths = [self._root / name, self._root / f"{name}.sh"]
        # Java and Go leave out the folder.
        if "/" not in name:
            paths.insert(0, self._root / package / name)
        if re.fullmatch(r"[\w-]+\.[A-Za-z]+", name) and len(found := self._tracked_by_name[name]) == 1:
            paths.append(self._root / found[0])
        for path in paths:
            try:
                if path.is_file() and path.stat().st_size <= _LARGEST_SOURCE:
                    return [b"".join(line.split()) for line in path.read_bytes().split(b"\n")]
            except OSError:
                continue
        return []

    @cached_property
    def _tracked_by_name(self) -> defaultdict[str, list[str]]:
        by_name = defaultdict(list)
        for path in git.run(self._root, "ls-files", "-z").stdout.split("\0"):
            by_name[PurePosixPath(path).name].append(path)
        return by_name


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
        self._add_lines(_test_lines(self._lines(path), has_cases=has_cases, has_report=has_report))

    def add_build_log(self, path: str) -> None:
        """Add the output of an action that failed."""
        has_errors = any("error: " in line for line in self._lines(path))
        self._add_lines(_action_lines(self._lines(path), has_errors=has_errors))

    def note_machine_faults(self) -> None:
        """Add a symptom if what keeps a target from building is no fault of its code."""
        is_repository = self._label.startswith("//external:")
        if is_repository or any(_OF_THE_MACHINE.search(one.partition("\n")[2]) for one in self._counts):
            self.add_whole(MACHINE)

    def _add_lines(self, lines: Iterable[_LogLine]) -> None:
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
    return _without_marks(symptom.partition("\n")[2])


def _without_marks(text: str) -> str:
    return _MARK.sub("", text)


def _test_lines(lines: Iterable[str], *, has_cases: bool, has_report: bool) -> Iterator[_LogLine]:
    """Yield what counts in a test's log.

    A line counts unless it is known to say nothing of the failure, as one about a check that passed. With a
    report of the failed cases, only what speaks of a failure or follows the runner's summary counts.
    """
    previous = unfinished = ""
    has_ended, planned, checks = False, None, 0
    for line in lines:
        checks += line.startswith(("ok ", "not ok "))
        if plan := _TAP_PLAN.match(line):
            planned = int(plan[1])
        elif _SUMMARY.match(line):
            has_ended, unfinished = True, ""
            if not has_cases:
                yield from (("output", count) for count in _FAILURE_COUNT.findall(line))
        elif _PROGRESS.match(line):
            has_ended, unfinished = False, line
        elif not _FRAMING.match(line) and (has_ended or not has_report or speaks_of_failure(line)):
            is_error = _FATAL.search(line) or (_FAILED_CHECK.match(line) and not has_cases)
            # A bare "FAILED" is about the line before it.
            is_bare = not has_cases and len(line.split()) <= _MOST_BARE_WORDS and speaks_of_failure(line)
            text = _AROUND_NAME.sub("", line)
            yield ("error" if is_error else "output"), f"{previous} {text}" if is_bare else text
        previous = line
    if unfinished.startswith(_GTEST_RUN) or (planned is not None and checks < planned):
        yield "stop", _AROUND_NAME.sub("", unfinished)
    elif unfinished and planned is None and not has_report:
        yield "output", _AROUND_NAME.sub("", unfinished)  # It may have stopped there without a word.


def _action_lines(lines: Iterable[str], *, has_errors: bool) -> Iterator[_LogLine]:
    """Yield what counts in an action's output. Beside a compiler's errors, its warnings come and go."""
    for line in lines:
        if _FAILED_CHECK.match(line):
            yield "error", _COMPILERS_MARGIN.sub("", line)
        elif not has_errors:
            yield "output", line
        elif speaks_of_failure(line) and "warning: " not in line:
            yield "output", _COMPILERS_MARGIN.sub("", line)


def speaks_of_failure(line: str) -> bool:
    """Return whether a line has a word that failures use, or is a part of a diff."""
    lower = line.lower()
    return line.startswith(_DIFFERENCE) or any(word in lower for word in _FAILURE_WORDS)
