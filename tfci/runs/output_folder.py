"""The names of the files in a run's output folder, and the format of its `result.json`."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tfci.errors import UsageError
from tfci.result import Result, Timing
from tfci.util import documents

FORMAT = 1
LOG = "script.log"
RESULT = "result.json"
RECORD = "tfci-record.json"
ENTRY_FILE = "entry.json"  # In the history of 0.2.0.
JUNIT = "junit.xml"
PAGE = "index.html"
SPONGE = "Bazel_Test_and_Build_Results/sponge_log.xml"
TARGET_LOGS = "logs"
COVERAGE = "coverage.lcov"
TRIAGE = "triage"
REPORTS = (RESULT, RECORD, JUNIT, LOG, PAGE, COVERAGE)
LEFT_OUT = ".left-out.txt"  # It follows the name of a file that a note stands for.
_HEAD_BYTES = 64
# GitHub refuses a whole artifact for one such name, and Windows cannot unpack it.
_REFUSED_IN_NAME = re.compile(r'[\x00-\x1f\x7f"*:<>?\\|\ud800-\udfff]|[. ]\Z')
_DEVICE_NAME = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)")
_LONGEST_NAME_BYTES = 200


def portable_name(name: str) -> str:
    """Return a relative path in a form that every CI host and file system takes."""
    parts = []
    for part in name.split("/"):
        end = _REFUSED_IN_NAME.sub("_", part).encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
        parts.append(f"_{end}" if _DEVICE_NAME.match(end) else end)
    return "/".join(parts)


def left_out_note(original: str) -> bytes:
    """Return the text that takes the place of a file which may not be uploaded."""
    return os.fsencode(
        "tfci left this file out, because it holds a secret.\n"
        f"On the machine that ran the job, it is {original}\n"
    )


def trace_name(number: int) -> str:
    """Return a name for the masked copy of one of Bazel's traces, counted from 1."""
    return f"tfci-trace{f'-{number}' if number > 1 else ''}.json.gz"


def is_trace(name: str) -> bool:
    """Return whether a file's name is one of those."""
    return re.fullmatch(r"tfci-trace(-[0-9]+)?\.json\.gz", name) is not None


def cell_name(profiles: Iterable[str]) -> str:
    """Return the name of the folder for a matrix's combination of profiles."""
    return "-".join(re.sub(r"[^\w.]+", "_", profile) for profile in profiles)


def relative_path(path: str, folder: Path) -> str:
    """Make a path relative if it is inside the folder, which is often moved as a pipeline's artifact."""
    if path.startswith(f"{folder}{os.sep}"):
        return Path(path).relative_to(folder).as_posix()
    return path


def result_json(result: Result, folder: Path) -> str:
    """Return the text of result.json."""

    def public_fields(record: Any) -> dict[str, Any]:
        data = {name: getattr(record, name) for name in _public_names(record.__class__)}
        for name in ("log", "path"):
            if data.get(name):
                data[name] = relative_path(data[name], folder)
        if data.get("outputs"):
            data["outputs"] = [relative_path(path, folder) for path in data["outputs"]]
        return data

    def text_of(value: Any) -> str:
        # One line for each item of a list. With `indent`, json takes several times as long.
        if isinstance(value, list) and value:
            return "[\n  " + ",\n  ".join(map(encode, value)) + "\n ]"
        return encode(value)

    encode = json.JSONEncoder(default=public_fields).encode
    document = {"format": FORMAT, "id": result.id, **public_fields(result)}
    return "{\n" + ",\n".join(f' "{key}": {text_of(value)}' for key, value in document.items()) + "\n}\n"


def with_triage(result: bytes, triage: dict[str, Any]) -> bytes:
    """Return the text of a result.json with a triage's document added."""
    return b'%s,\n "triage": %s\n}\n' % (result.removesuffix(b"\n}\n"), json.dumps(triage).encode())


def with_timing(result: bytes, timing: Timing) -> bytes:
    """Return the text of a result.json with another timing."""
    line = b' "timing": %s' % json.dumps(asdict(timing)).encode()
    return re.sub(rb'(?m)^ "timing": \{.*\}(?=,?$)', lambda _: line, result, count=1)


@cache
def _public_names(record_type: type) -> list[str]:
    return [field.name for field in fields(record_type) if not field.metadata.get("private")]


def is_inside(path: Path | str, folder: Path) -> bool:
    """Return whether a path stays in a folder, wherever its links and its `..` lead."""
    try:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
    except ValueError:  # No file can have that name.
        return False


def run_id_in(folder: Path) -> str | None:
    """Return the ID in a folder's result.json, without reading it all. The first release wrote none."""
    if not os.path.isfile(folder / RESULT):  # Opening a pipe would wait for ever.
        return None
    try:
        with (folder / RESULT).open("rb") as file:
            found = re.search(rb'"id": "(\w+)"', file.read(_HEAD_BYTES))
    except OSError:
        return None
    return found[1].decode() if found else None


def read_result(folder: Path) -> Result:
    """Read and validate a folder's result.json. Its paths come back absolute."""
    return read_whole_result(folder)[0]


def read_whole_result(folder: Path) -> tuple[Result, dict[str, Any]]:
    """Return the same, and the document, which also has what a triage, a matrix or a merge has added."""
    path = folder / RESULT
    if not path.exists():
        raise UsageError(f"There is no last run: {path} does not exist.")
    data = path.read_bytes() if path.is_file() else b""
    with documents.refusing_damage(path, "Run the whole job again."):
        document = documents.parse(data, path, FORMAT)
        # A record is only ever read from its own file.
        result = _adapter().validate_python(document | {"record": None, "charts": []})
        if result.rerun_step < 0:
            raise ValueError("it names a step that it does not have")
    if result.timing and result.timing.is_plausible:
        result.timing.traces = list(filter(is_trace, result.timing.traces))
    else:
        result.timing = None
    for target in (*result.tests, *result.build_failures):
        if target.log:
            target.log = str(folder / target.log)
        target.outputs = [str(folder / output) for output in target.outputs]
    for artifact in result.artifacts:
        artifact.path = str(folder / artifact.path)
    return result, document


@cache
def _adapter() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
