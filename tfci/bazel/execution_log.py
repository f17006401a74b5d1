"""Reading the exit codes of tests from Bazel's execution log. Its build events do not have them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfci.bazel.names import label_key

FLAG = "--execution_log_json_file"
_FIELDS = ('  "mnemonic": ', '  "exitCode": ', '  "targetLabel": ')


def failed_tests(path: Path) -> Iterator[tuple[str, int]]:
    """Yield the key of the label, and the exit code, of each test's process that failed."""
    fields: dict[str, Any] = {}
    # The log is a row of indented JSON objects, each with all the inputs of its process.
    with path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if line.startswith(_FIELDS):
                fields |= json.loads(f"{{{line.strip().rstrip(',')}}}")
            elif line.startswith("}"):
                if fields.get("mnemonic") == "TestRunner" and fields.get("exitCode"):
                    yield label_key(fields.get("targetLabel", "")), fields["exitCode"]
                fields = {}
