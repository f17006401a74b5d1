"""The journal of a bisection: a line of JSON for its spec, then one for each thing that it learns."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from tfci.errors import UsageError
from tfci.features.bisect.search.model import BisectVerdict, Probe
from tfci.features.bisect.spec import BisectSpec, PackageVersions, ProbeTargets, SearchOptions, Symptom
from tfci.masking import UNMASKED
from tfci.request import Mode, NamedJob, Request, Script, ShellCommand
from tfci.util import documents
from tfci.util.files import write_atomically

FORMAT = 1
_PROBE = TypeAdapter(Probe)
# What a journal has in place of a job's name.
_STORED_SCRIPT, _STORED_COMMAND = "--script", "--command"
_REQUEST_KEYS = ("job", "script", "arguments", "mode", "image")


@dataclass(frozen=True)
class StoredSpec:
    """A BisectSpec as the journal holds it. The field names are its keys."""

    good: str
    bad: str
    job: str = field(metadata=UNMASKED)
    script: str
    arguments: tuple[str, ...]
    mode: Mode = field(metadata=UNMASKED)
    symptom: Symptom = field(metadata=UNMASKED)
    match: str
    profiles: tuple[str, ...] = field(metadata=UNMASKED)
    overrides: tuple[str, ...]
    targets: ProbeTargets | None = None
    is_fix: bool = False
    overlay: tuple[str, ...] = field(default=(), metadata=UNMASKED)
    steps_back: bool = False
    branch: str = ""
    notes: tuple[str, ...] = field(default=(), metadata=UNMASKED)
    load_error: str = ""
    metric: str = ""
    package: PackageVersions | None = field(default=None, metadata=UNMASKED)
    image: str = ""

    @classmethod
    def of(cls, spec: BisectSpec) -> Self:
        request = spec.request
        job, script = request.job.name, ""
        if isinstance(request.job, Script):
            job, script = _STORED_SCRIPT, request.job.name
        elif isinstance(request.job, ShellCommand):
            job = _STORED_COMMAND
        shared = {name: value for name, value in vars(spec).items() if name != "request"}
        return cls(
            job=job, script=script, arguments=request.words, mode=request.mode, image=request.image, **shared
        )

    def load(self) -> BisectSpec:
        if self.job == _STORED_SCRIPT:
            request = Request(Script(self.script), self.arguments, self.mode)
        elif self.job == _STORED_COMMAND:
            request = Request(ShellCommand(" ".join(self.arguments)))
        else:
            request = Request(NamedJob(self.job), self.arguments, self.mode)
        shared = {name: value for name, value in vars(self).items() if name not in _REQUEST_KEYS}
        return BisectSpec(request=replace(request, image=self.image), **shared)


@dataclass
class Journal:
    """A journal file and what it holds. Each addition is on the disk before the method returns."""

    path: Path
    spec: StoredSpec
    is_masked: bool  # A secret was left out of the spec.
    options: SearchOptions = field(default_factory=SearchOptions)
    relevant: list[str] | None = None  # The commits that touch the targets' dependencies, once known.
    flaky_tests: list[str] | None = None  # Those that the history has seen flake, once known.
    probes: list[Probe] = field(default_factory=list)
    # Inside a bump: the commits that were probed with its parent, and the probes that check the answer.
    with_parent: set[str] = field(default_factory=set)
    controls: list[Probe] = field(default_factory=list)
    finished: bool = False

    @classmethod
    def create(cls, path: Path, spec: StoredSpec, *, is_masked: bool) -> Self:
        write_atomically(path, _line({"format": FORMAT, "hunt": spec, "masked": is_masked}), durable=True)
        return cls(path, spec, is_masked)

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            *lines, _incomplete = path.read_bytes().split(b"\n")
        except FileNotFoundError:
            raise UsageError(
                "There is no bisection to resume in this checkout.", "Start one, without --resume."
            ) from None
        with documents.refusing_damage(path, "Start again, without --resume."):
            head = documents.parse(lines[0], path, FORMAT)
            journal = cls(path, TypeAdapter(StoredSpec).validate_python(head["hunt"]), bool(head["masked"]))
            for line in lines[1:]:
                journal._apply(json.loads(line))
        return journal

    def use_options(self, options: SearchOptions) -> None:
        if options != self.options:
            self._append({"search": options})

    def add_relevant(self, commits: list[str]) -> None:
        self._append({"relevant": commits})

    def add_flaky_tests(self, labels: list[str]) -> None:
        self._append({"flaky_tests": labels})

    def add_probe(self, probe: Probe, *, with_parent: bool = False) -> None:
        self._append({"probe": probe, "with_parent": True} if with_parent else {"probe": probe})

    def add_control(self, probe: Probe) -> None:
        self._append({"control": probe})

    def add_verdict(self, verdict: BisectVerdict) -> None:
        self._append({"verdict": verdict})

    def _append(self, record: dict[str, Any]) -> None:
        line = _line(record)
        with self.path.open("r+b") as file:
            # A kill can leave half a line.
            end = file.read().rfind(b"\n") + 1
            file.truncate(end)
            file.seek(end)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._apply(json.loads(line))

    def _apply(self, record: dict[str, Any]) -> None:
        self.finished = "verdict" in record
        if "probe" in record:
            probe = _PROBE.validate_python(record["probe"])
            self.probes.append(probe)
            if record.get("with_parent"):
                self.with_parent.add(probe.commit)
            if probe.flaky and not probe.is_narrowed:
                self.options = replace(self.options, flaky=True)
        elif "control" in record:
            self.controls.append(_PROBE.validate_python(record["control"]))
        elif "search" in record:
            self.options = TypeAdapter(SearchOptions).validate_python(record["search"])
        elif "relevant" in record:
            self.relevant = [str(commit) for commit in record["relevant"]]
        elif "flaky_tests" in record:
            self.flaky_tests = [str(label) for label in record["flaky_tests"]]


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record, default=asdict).encode() + b"\n"
