"""The journal of a bisection: a line of JSON for what is hunted, then one for each thing learnt."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from tfci.answer import Probe
from tfci.bisect.search import DEFAULT_CONFIDENCE
from tfci.errors import UsageError
from tfci.files import write_atomically

FORMAT = 1


@dataclass(frozen=True)
class Hunt:
    """All that decides whether a commit is good or bad."""

    good: str
    bad: str
    job: str
    script: str
    arguments: tuple[str, ...]
    mode: str
    symptom: Literal["test", "build"]
    match: str
    profiles: tuple[str, ...]
    overrides: tuple[str, ...]


@dataclass(frozen=True)
class Search:
    """How it is searched for. This may change on a resume."""

    flaky: bool = False
    confidence: float = DEFAULT_CONFIDENCE
    max_probes: int = 400


@dataclass
class Journal:
    path: Path
    hunt: Hunt
    is_masked: bool  # a secret was left out of the hunt
    search: Search = field(default_factory=Search)
    relevant: list[str] | None = None
    probes: list[Probe] = field(default_factory=list)
    finished: bool = False

    @classmethod
    def start(cls, path: Path, hunt: Hunt, *, is_masked: bool) -> "Journal":
        write_atomically(path, _line({"format": FORMAT, "hunt": hunt, "masked": is_masked}), durable=True)
        return cls(path, hunt, is_masked)

    @classmethod
    def open(cls, path: Path) -> "Journal":
        try:
            *lines, _torn = path.read_bytes().split(b"\n")
            head, *records = map(json.loads, lines)
            if head["format"] != FORMAT:
                raise UsageError(f"{path} has format {head['format']}, from a later tfci.", "Upgrade tfci.")
            journal = cls(path, TypeAdapter(Hunt).validate_python(head["hunt"]), bool(head["masked"]))
            for record in records:
                journal._take(record)
        except FileNotFoundError:
            raise UsageError("There is no bisection to resume in this checkout.") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise UsageError(f"{path} is damaged.", "Start again, without --resume.") from None
        return journal

    def add(self, **record: Any) -> None:
        line = _line(record)
        with self.path.open("r+b") as file:
            # A kill can leave half a line.
            file.truncate(end := file.read().rfind(b"\n") + 1)
            file.seek(end)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._take(json.loads(line))

    def _take(self, record: dict[str, Any]) -> None:
        self.finished = "verdict" in record
        if "probe" in record:
            self.probes.append(_PROBE.validate_python(record["probe"]))
            self.search = replace(self.search, flaky=self.search.flaky or self.probes[-1].flaky)
        elif "search" in record:
            self.search = TypeAdapter(Search).validate_python(record["search"])
        elif "relevant" in record:
            self.relevant = [str(commit) for commit in record["relevant"]]


_PROBE = TypeAdapter(Probe)


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record, default=asdict).encode() + b"\n"
