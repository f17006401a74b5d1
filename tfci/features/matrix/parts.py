"""The parts of a merge: reading one from a stranger's output folder, and checking that its files agree."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import StrictBool, TypeAdapter

from tfci.errors import UsageError
from tfci.plan import TESTING_VERBS
from tfci.record import FAILING, NOT_NARROWED, RunRecord
from tfci.report import stored_junit
from tfci.report.junit import JOB_SUITE
from tfci.report.stored_junit import StoredSuite
from tfci.report.text import plain
from tfci.request import MatrixSpec, Shard
from tfci.result import EXCUSED, Result, Target, worst_by_label
from tfci.runs import artifact
from tfci.runs.output_folder import JUNIT, RECORD, RESULT
from tfci.runs.record_file import parse_record
from tfci.util import documents
from tfci.util.units import format_names

ProblemKind = Literal["missing", "doubled", "stale", "cancelled", "refused", "damaged"]
_LONGEST_TIME = 1e9  # Seconds.


@dataclass(frozen=True)
class Problem:
    """Why a merge cannot pass, whatever its tests did. The field names are keys of `result.json`."""

    kind: ProblemKind
    message: str
    cell: str | None = None
    shard: int | None = None


@dataclass
class Judgement:
    """A triage's verdict on one failure."""

    label: str
    verdict: str
    evidence: str


@dataclass
class Triage:
    """The document that `run --triage` adds to a result."""

    base: str | None
    cleared: StrictBool
    tests: list[Judgement]
    obstacles: list[str]


@dataclass(eq=False)
class Part:
    """A run that was given to a merge. Without a `fault`, it has ended, and its files agree."""

    name: str  # Its folder, as the user knows it.
    folder: Path
    record: RunRecord
    result: Result | None = None
    triage: Triage | None = None
    suites: list[StoredSuite] = field(default_factory=list)  # One for each of `targets`.
    fault: tuple[ProblemKind, str] | None = None
    argument: int = 0  # Which one named it.
    is_copy: bool = False  # It lies inside another run's folder, so an argument may name it too.
    matrix: MatrixSpec | None = None  # Its own, or that of the earlier merge.
    inherited: list[Problem] = field(default_factory=list)  # Those of the earlier merge that still hold.

    @property
    def shard(self) -> Shard:
        """Its share of the job. A run that was not split is its only shard."""
        return self.record.shard or Shard(1, 1)

    @property
    def belongs(self) -> bool:
        """Whether it is an attempt at its place, so that it can replace another or be replaced."""
        return self.fault is None or self.fault[0] not in ("stale", "refused")

    @property
    def copy_name(self) -> str:
        """The subfolder in which a merge keeps its reports."""
        return f"shard-{self.shard.index}"

    @property
    def targets(self) -> list[Target]:
        return [*self.result.build_failures, *self.result.tests] if self.result else []

    @property
    def is_cleared(self) -> bool:
        return self.record.verdict == "failed" and bool(self.triage and self.triage.cleared)

    @property
    def narrowed_base(self) -> str | None:
        """The base since which it ran only what a change affects, if it did."""
        affected = self.result.affected if self.result else None
        return None if affected is None or affected.everything else affected.base or ""

    @property
    def ended_ns(self) -> int:
        # A run's length includes its selection, which came before its start.
        before = self.result.steps[0].start if self.result and self.result.steps else 0
        return self.record.started_ns + int(1e9 * max(0, self.record.seconds - before))


def read_part(name: str, folder: Path, result: Result | None, document: dict[str, Any]) -> Part:
    """Return the run in a folder, whose result is None if it is unreadable. Raise if its record is too."""
    path = folder / RECORD
    if not path.exists():
        raise UsageError(f"It has no {RECORD}.")
    with documents.refusing_damage(RECORD, ""):
        record = parse_record(path.read_bytes(), RECORD)
    part = Part(name, folder, record, matrix=record.matrix)
    if record.kind != "run" or record.scope not in (*NOT_NARROWED, "shard") or (result and result.only):
        part.fault = "refused", "It ran only some targets, as with --only or --failed."
    elif record.verdict in ("running", "interrupted"):
        part.fault = "cancelled", "It never ended." if record.verdict == "running" else "It was interrupted."
    elif result is None:
        part.fault = "damaged", f"Its {RESULT} is missing, or cannot be read."
    else:
        try:
            _complete(part, result, document)
        except UsageError as error:
            part.fault = "damaged", error.message.replace(f"{folder}{os.sep}", "")
    return part


def _complete(part: Part, result: Result, document: dict[str, Any]) -> None:
    """Add its result, triage and suites to a part. Raise unless they agree with its record."""
    folder, record = part.folder, part.record
    if what := next(_disagreements(result, record), ""):
        raise UsageError(f"Its {RESULT} and its record do not agree on {what}.")
    if not all(abs(seconds) < _LONGEST_TIME for seconds in _times(result)):
        raise UsageError(f"Its {RESULT} has a time that no run takes.")
    if lacking := _without_results(record):
        raise UsageError(f"It has no result for {format_names(lacking)}, which it was to run.")
    triage = _triage_in(document, result)
    suites = _suites_of(folder, result)
    artifact.drop_outside_paths(result, folder)
    part.result, part.triage, part.suites = result, triage, suites


def _disagreements(result: Result, record: RunRecord) -> Iterator[str]:
    invocation = record.invocation
    tests = {label: test.status for label, test in worst_by_label(result.tests).items()}
    agreements = {
        "the run's ID": result.id == record.id,
        "the verdict": result.verdict == record.verdict
        and (result.exit_code == 0) == (result.verdict == "passed"),
        "the shard": result.shard == record.shard and (record.scope == "shard") == bool(record.shard),
        "the commit": result.commit == record.tree.commit,
        "the job": (result.job, len(result.profiles)) == (invocation.job, len(invocation.profiles)),
        "the steps": [step.status for step in result.steps] == [step.status for step in record.steps],
        "the tests": tests == {label: test.status for label, test in record.tests.items()},
        "what did not build": {one.label for one in result.build_failures} == record.build_failures.keys(),
        "what failed": result.verdict != "passed" or not any(step.left_open for step in record.steps),
    }
    return (what for what, agrees in agreements.items() if not agrees)


def _times(result: Result) -> Iterator[float]:
    yield result.seconds
    yield from (seconds for step in result.steps for seconds in (step.start, step.seconds))
    yield from (target.seconds for target in (*result.tests, *result.build_failures))


def _without_results(record: RunRecord) -> list[str]:
    """Return the tests of a shard's passed steps of which it tells nothing."""
    if record.invocation.mode == "build":
        return []
    steps = (step for step in record.steps if step.verb in TESTING_VERBS and step.status == "passed")
    return [label for step in steps for label in step.asked.tests if label not in record.tests]


def _triage_in(document: dict[str, Any], result: Result) -> Triage | None:
    if "triage" not in document:
        return None
    with documents.refusing_damage(f"The triage in its {RESULT}", ""):
        triage = TypeAdapter(Triage).validate_python(document["triage"])
    excused = {test.label for test in triage.tests if test.verdict in EXCUSED}
    failures = {target.label for target in result.failures}
    is_excused = bool(failures) and failures <= excused and not triage.obstacles
    if triage.cleared and result.verdict != "passed" and not is_excused:
        raise UsageError("Its triage says that it is cleared, but does not excuse all that failed.")
    return triage


def _suites_of(folder: Path, result: Result) -> list[StoredSuite]:
    """Return the suite of each of a result's targets."""
    if not os.path.lexists(folder / JUNIT):
        raise UsageError(f"It has no {JUNIT}.")
    artifact.check_file(folder / JUNIT, artifact.MOST_DOCUMENT_BYTES)
    try:
        suites = stored_junit.suites_in(folder / JUNIT)
    except ValueError as error:
        raise UsageError(f"Its {JUNIT} is cut short, or is not tfci's: {error}.") from None
    expected = [(plain(one.label), one.status in FAILING) for one in (*result.build_failures, *result.tests)]
    count = len(expected)
    is_red = result.verdict != "passed" and not result.failures
    if is_red or not expected:
        expected.append((JOB_SUITE, is_red))
    if [(suite.name, suite.is_red) for suite in suites] != expected:
        raise UsageError(f"Its {JUNIT} and its {RESULT} do not agree on the tests.")
    return suites[:count]
