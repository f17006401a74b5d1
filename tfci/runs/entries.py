"""The rows of the history's index. Their field names are stored, as columns and as keys."""

import json
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tfci.jobs import inherited
from tfci.jobs.fingerprint import is_destination
from tfci.result import (
    Result,
    Scope,
    Target,
    TargetStatus,
    worst_by_label,
)
from tfci.tree import digest

# A probe belongs to a bisection, and a trial to the run that was triaged.
RunKind = Literal["run", "bisection", "probe", "trial"]

_MOST_SYMPTOM_CHARACTERS = 64 << 10  # Of one test.


class Entry(NamedTuple):
    """One run, or one bisection."""

    id: str
    kind: RunKind
    folder: str  # Below the history's folder of runs. Its first part is the ID of the entry that owns it.
    started_ns: int
    started: str
    job: str
    verdict: str
    checkout: str
    seconds: float = 0.0
    profiles: str = ""
    commit: str | None = None
    dirty: bool = False
    failures: int = 0
    tree: str = ""
    series: str = ""  # Runs that were asked for in the same words, apart from their targets, share one.
    scope: Scope = "whole"
    fingerprint: str = ""
    image: str = ""
    matrix: int = 0  # The start of the matrix that it is a cell of.
    size: int = 0
    variables: str = ""  # A hash of those that Bazel passed on. Earlier releases recorded none.
    bazel: str = ""  # Its version.

    @property
    def owner(self) -> str:
        return self.folder.partition("/")[0]

    @property
    def inputs(self) -> tuple[str, str, str, str]:
        """All that its results depended on, apart from the code."""
        return self.fingerprint, self.variables, self.image, self.bazel

    @property
    def conditions(self) -> tuple[str, ...] | None:
        """The code and the inputs, if all are known. If they are the same, only chance tells runs apart."""
        is_known = self.tree and self.variables and self.scope != "unrelated"
        return (self.tree, *self.inputs) if is_known else None

    def is_comparable(self, other: "Entry") -> bool:
        """Return whether both runs are known to have had the same inputs."""
        return bool(self.variables) and self.inputs == other.inputs


class Outcome(NamedTuple):
    """What one run saw of one test."""

    label: str
    status: TargetStatus
    seconds: float  # The mean of its runs.
    runs: int  # 0 for a cached result.
    failed_runs: int
    symptoms: dict[str, int] | None  # None if it failed, and they are not known.


def entry_of(result: Result, checkout: str, kind: RunKind = "run", folder: str = "") -> Entry:
    """Return the entry for a result, which is masked."""
    entry = Entry(
        result.id,
        kind,
        folder or result.id,
        started_ns=0,
        started=result.started,
        job=storable(result.job),
        verdict=result.verdict,
        checkout=checkout,
        seconds=result.seconds,
        profiles=storable(",".join(result.profiles)),
        commit=result.commit,
        dirty=result.dirty,
        failures=len(result.failures),
        series=series_of(result),
        scope="part" if result.only else "whole",
        image=result.image.identity if result.image else "",
    )
    if internal := result.internal:
        return entry._replace(
            started_ns=internal.started_ns,
            tree=internal.tree.id,
            scope=internal.scope,
            fingerprint=internal.fingerprint,
            matrix=internal.matrix.started_ns if internal.matrix else 0,
            variables="" if internal.variables is None else inherited.digest_of(internal.variables),
            bazel=internal.bazel_version,
        )
    return entry


def series_of(result: Result) -> str:
    """Return the key of a run's series: a hash of its job, arguments, mode, profiles and overrides."""
    mode = result.internal.mode if result.internal else result.rerun_mode
    overrides = [override for override in result.overrides if not is_destination(override)]
    words = [result.job, result.arguments, mode, result.profiles, overrides]
    # A pass of what a change affects must not stand for a pass of the whole job.
    if result.internal and result.internal.affected_base is not None:
        words.append(result.internal.affected_base)
    return digest(json.dumps(words).encode())


def outcomes_of(tests: Iterable[Target]) -> list[Outcome]:
    """Return an outcome for each label. Of a test that several steps ran, the worst stands."""
    return [_outcome_of(test) for test in worst_by_label(tests).values()]


def _outcome_of(test: Target) -> Outcome:
    symptoms = test.symptoms
    is_usable = 0 < sum(map(len, symptoms)) <= _MOST_SYMPTOM_CHARACTERS
    known = symptoms if is_usable or test.status == "passed" else None
    seconds = test.seconds / (test.runs or 1)
    return Outcome(storable(test.label), test.status, seconds, test.runs, test.failed_runs, known)


def storable(text: str) -> str:
    """Replace what SQLite cannot hold, such as the bytes of a file name that is not UTF-8."""
    return text.encode(errors="replace").decode()
