"""The names of the files in a run's output folder, and the format of its `result.json`."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tfci.errors import UsageError
from tfci.result import Result

FORMAT = 1
LOG = "script.log"
RESULT = "result.json"
JUNIT = "junit.xml"
PAGE = "index.html"
SPONGE = "Bazel_Test_and_Build_Results/sponge_log.xml"
TARGET_LOGS = "logs"
COVERAGE = "coverage.lcov"


def relative_path(path: str, folder: Path) -> str:
    """Make a path relative if it is inside the folder, which is often moved as a pipeline's artifact."""
    if Path(path).is_relative_to(folder):
        return Path(path).relative_to(folder).as_posix()
    return path


def result_json(result: Result, folder: Path) -> str:
    """Return the text of result.json."""

    def public_fields(record: Any) -> dict[str, Any]:
        data = {f.name: getattr(record, f.name) for f in fields(record) if not f.metadata.get("private")}
        for name in ("log", "path"):
            if data.get(name):
                data[name] = relative_path(data[name], folder)
        if data.get("outputs"):
            data["outputs"] = [relative_path(path, folder) for path in data["outputs"]]
        return data

    return json.dumps({"format": FORMAT, **public_fields(result)}, default=public_fields, indent=1) + "\n"


def read_result(folder: Path) -> Result:
    """Read and validate a folder's result.json. Its paths come back absolute."""
    path = folder / RESULT
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise UsageError(f"{path} has format {document['format']}, from a later tfci.", "Upgrade tfci.")
        result = TypeAdapter(Result).validate_python(document)
        if result.rerun_step < 0:
            raise ValueError("rerun_step is negative")
    except FileNotFoundError:
        raise UsageError(f"There is no last run: {path} does not exist.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{path} is damaged.", "Run the whole job again.") from None
    for target in (*result.tests, *result.build_failures):
        if target.log:
            target.log = str(folder / target.log)
        target.outputs = [str(folder / output) for output in target.outputs]
    for artifact in result.artifacts:
        artifact.path = str(folder / artifact.path)
    return result
