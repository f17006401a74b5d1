"""Writing a run's record to its folder, and reading it back."""

import contextlib
import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from tfci.errors import TfciError, UsageError
from tfci.record import MemoryLesson, RunRecord
from tfci.runs import output_folder
from tfci.util import documents

FORMAT = 1
RUN_ID = re.compile(r"[0-9a-f]{8}")
_STEP_ID = re.compile(r"[a-z]+-[0-9]{1,6}")
_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_IMAGE = re.compile(r"(\w[\w.:/-]*@sha256:[0-9a-f]{64})?")
_REF = re.compile(r"(refs/[a-z-]+/[0-9]+/[a-z]+)?")
_LABEL = re.compile(r"(@[\w@.~+-]*)?//[!-~]*")
_MOST_JOBS = 5000  # As for Bazel.
_HEAD_BYTES = 64
_LARGEST_NUMBER = 1 << 62  # The index has 64 bits for one.


def record_json(record: RunRecord) -> bytes:
    """Return the content of a record's file."""
    document = {"format": FORMAT, "verdict": record.verdict, "memory": record.memory, **vars(record)}
    return json.dumps(document, default=vars, separators=(",", ":")).encode() + b"\n"


def verdict_in(folder: Path) -> str | None:
    """Return the verdict of the run in a folder, if it has one. Every run asks, so only the start is read."""
    with contextlib.suppress(OSError), (folder / output_folder.RECORD).open("rb") as file:
        if found := re.match(rb'\{"format":1,"verdict":"([\w-]+)"', file.read(_HEAD_BYTES)):
            return found[1].decode()
    with contextlib.suppress(UsageError, OSError):
        if record := read_record(folder):
            return record.verdict
    return None


def has_lessons(data: bytes) -> bool:
    """Return whether a record has lessons about memory, from only the start of its file."""
    return b'"memory":[{' in data[:_HEAD_BYTES]


def has_lessons_in(folder: Path) -> bool:
    with contextlib.suppress(OSError), (folder / output_folder.RECORD).open("rb") as file:
        return has_lessons(file.read(_HEAD_BYTES))
    return False


def read_record(folder: Path) -> RunRecord | None:
    """Return the record of the run in a folder, or None if its result is of no run, as a refusal's is.

    Raise UsageError if the folder has no result, or a damaged one.
    """
    path = folder / output_folder.RECORD
    with documents.refusing_damage(path, "Run the whole job again."):
        if path.is_file():
            record = parse_record(path.read_bytes(), path)
            # An earlier release may have used the folder since, and left this file there.
            has_result = (folder / output_folder.RESULT).exists()
            if not has_result or output_folder.run_id_in(folder) == record.id:
                return record
    return record_from_result(folder)


def parse_record(data: bytes, name: object, *, later: type[TfciError] = UsageError) -> RunRecord:
    """Return the record in a file's content. Call this inside `refusing_damage`."""
    return _checked(_adapter().validate_python(documents.parse(data, name, FORMAT, error=later)))


def record_from_result(folder: Path) -> RunRecord | None:
    """Return as much of a record as a folder's other files give."""
    from tfci.runs import upgrade

    with documents.refusing_damage(folder / output_folder.RESULT, "Run the whole job again."):
        upgraded = upgrade.record_of(folder)
        return upgraded and _checked(upgraded)


@cache
def _adapter() -> TypeAdapter[RunRecord]:
    return TypeAdapter(RunRecord)


def _checked(record: RunRecord) -> RunRecord:
    """Raise ValueError unless all that becomes a path, a command or a row has the form that tfci gives it."""
    invocation, steps = record.invocation, record.steps
    words = [invocation.job, *invocation.arguments, *invocation.profiles, *invocation.overrides]
    words += (label for step in steps for label in (*step.asked.labels, *step.failed.labels))
    numbers = [record.started_ns, record.seconds, record.matrix.started_ns if record.matrix else 0]
    numbers += (
        number
        for test in record.tests.values()
        for number in (test.runs, test.failed_runs, 1000 * test.seconds)
    )
    is_valid = (
        all(map(RUN_ID.fullmatch, (record.id, *record.parts)))
        and (record.tree.commit is None or _COMMIT.fullmatch(record.tree.commit))
        and re.fullmatch(r"([0-9]{8})?", invocation.nightly_date)
        and not (invocation.affected_base or "").startswith("-")
        and all(_STEP_ID.fullmatch(step.id) for step in steps)
        and not any("\0" in word for word in words)
        and all(abs(number) < _LARGEST_NUMBER for number in numbers)
    )
    if not is_valid:
        raise ValueError("tfci writes no such record")
    # A run can do without these, and a mask may have spoilt them.
    return replace(
        record,
        invocation=invocation if _IMAGE.fullmatch(invocation.image) else replace(invocation, image=""),
        memory=list(filter(_is_usable, record.memory)),
        image=record.image if _IMAGE.fullmatch(record.image) else "",
        pull_request_ref=record.pull_request_ref if _REF.fullmatch(record.pull_request_ref) else "",
    )


def _is_usable(lesson: MemoryLesson) -> bool:
    has_jobs = 1 <= lesson.large_jobs <= lesson.jobs <= _MOST_JOBS
    return has_jobs and all(map(_LABEL.fullmatch, lesson.large))
