"""An entry sums up a run's record, so that thousands of runs can be searched without opening their files."""

from collections.abc import Sequence
from typing import NamedTuple

from tfci.jobs import inherited
from tfci.record import EXHAUSTIVE, RunKind, RunRecord, Scope


class Entry(NamedTuple):
    """One run, or one bisection. The field names are the columns of the index."""

    id: str
    kind: RunKind
    folder: str  # Below the history's folder of runs. Its first part is the ID of the entry that owns it.
    started_ns: int
    started: str
    job: str
    verdict: str  # "damaged" if its record cannot be read.
    project: str = ""
    origin: str = ""
    seconds: float = 0.0
    profiles: str = ""
    commit: str | None = None
    dirty: bool = False
    failures: int = 0
    has_lasting_failures: bool = False
    tree: str = ""
    invocation_key: str = ""
    scope: Scope = "whole"
    fingerprint: str = ""
    variables: str = ""  # A hash of those that Bazel passed on, if they are known.
    image: str = ""
    bazel: str = ""  # Its version.
    matrix: int = 0  # The start of the matrix that it is a cell of.
    size: int = 0

    @property
    def owner(self) -> str:
        return self.folder.partition("/")[0]

    @property
    def is_red(self) -> bool:
        """Whether it did not pass. A run that was stopped or killed is red too."""
        return self.verdict != "passed"

    @property
    def has_ended(self) -> bool:
        """Whether its record is whole."""
        return self.verdict not in ("running", "damaged")

    @property
    def is_at_base(self) -> bool:
        """Whether it is a trial in tfci's worktree, where a test may fail for lack of an untracked file."""
        return self.kind == "trial" and self.folder.rpartition("/")[2].startswith("base-")

    @property
    def inputs(self) -> tuple[str, str, str, str]:
        """All that its results depended on, apart from the code."""
        return self.fingerprint, self.variables, self.image, self.bazel

    @property
    def conditions(self) -> tuple[str, ...] | None:
        """The code and the inputs, if all are known. If they are the same, only chance tells runs apart."""
        is_known = self.tree and self.variables and self.scope != "unrelated" and self.kind != "import"
        return (self.tree, *self.inputs) if is_known else None

    def is_comparable(self, other: "Entry") -> bool:
        """Return whether both runs are known to have had the same inputs."""
        return bool(self.variables) and self.inputs == other.inputs


def entry_of(record: RunRecord, folder: str = "") -> Entry:
    """Return the entry for a record."""
    inputs = record.inputs
    entry = Entry(
        record.id,
        record.kind,
        folder or record.id,
        record.started_ns,
        record.started,
        record.invocation.job,
        record.verdict,
        record.project,
        record.origin,
        record.seconds,
        profiles=",".join(record.invocation.profiles),
        commit=record.tree.commit,
        dirty=record.dirty,
        failures=len(record.build_failures) + len(record.failing_tests),
        has_lasting_failures=record.has_lasting_failures,
        tree=record.tree.id,
        invocation_key=record.invocation_key,
        scope=record.scope,
        fingerprint=inputs.fingerprint,
        variables="" if inputs.variables is None else inherited.digest_of(inputs.variables),
        image=inputs.image,
        bazel=inputs.bazel_version,
        matrix=record.matrix.started_ns if record.matrix else 0,
    )
    return Entry._make(storable(value) if isinstance(value, str) else value for value in entry)


def runs_of_jobs(entries: Sequence[Entry]) -> list[Entry]:
    """Return the runs that can open or close a failure."""
    runs = (entry for entry in entries if entry.kind in ("run", "import"))
    return [run for run in runs if run.scope != "unrelated" and run.verdict != "damaged"]


def since_exhaustive_run(run: Entry, runs: Sequence[Entry]) -> list[Entry]:
    """Return the runs of a run's invocation, newest first, back to the last that had all that was open."""
    found = []
    for entry in (entry for entry in runs if entry.invocation_key == run.invocation_key):
        found.append(entry)
        if entry.scope in EXHAUSTIVE:
            break
    return found


def storable(text: str) -> str:
    """Replace what SQLite cannot hold, such as the bytes of a file name that is not UTF-8."""
    return text.encode(errors="replace").decode()
