"""Writes tfci/bazel/flags.txt from the Bazel programs that are named: flag_table.py BAZEL...

Name one for each supported version. `scripts/test` installs them as ~/.cache/tfci-dev/bazel*/path/bazel.
"""

import base64
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import empty_pb2, unknown_fields

TABLE = Path(__file__).resolve().parent.parent / "tfci/bazel/flags.txt"
# Field numbers of FlagCollection and FlagInfo, in Bazel's bazel_flags.proto.
FLAG_INFOS = 1
NAME, COMMANDS, ABBREVIATION, REQUIRES_VALUE, OLD_NAME = 1, 4, 5, 10, 11


def fields(message: bytes) -> dict[int, list[Any]]:
    """Decode a protobuf message without its schema, into the values of each field number."""
    decoded = defaultdict(list)
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        decoded[field.field_number].append(field.data)
    return decoded


def flags(listing: str) -> Iterator[tuple[str, bool, set[str]]]:
    """Yield each spelling in a listing of flags, whether it takes a value, and its commands."""
    for info in map(fields, fields(base64.b64decode(listing))[FLAG_INFOS]):
        spellings = [f"--{name.decode()}" for name in (*info[NAME], *info[OLD_NAME])]
        spellings += [f"-{letter.decode()}" for letter in info[ABBREVIATION]]
        for spelling in spellings:
            yield spelling, any(info[REQUIRES_VALUE]), {command.decode() for command in info[COMMANDS]}


def ask(bazel: str, *words: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        startup = [] if words == ("--version",) else ["--batch", f"--output_user_root={folder}"]
        return subprocess.check_output([bazel, *startup, *words], cwd=folder, text=True)


def main(programs: list[str]) -> str | None:
    if not programs:
        return __doc__
    takes_value: dict[str, bool] = {}
    commands: dict[str, set[str]] = defaultdict(set)
    refused_by: dict[str, set[str]] = defaultdict(set)
    for bazel in programs:
        listed = list(flags(ask(bazel, "help", "flags-as-proto")))
        every_command = set().union(*(accepted_by for _, _, accepted_by in listed))
        for spelling, value, accepted_by in listed:
            if takes_value.setdefault(spelling, value) != value:
                return f"The versions disagree on whether {spelling} takes a value."
            commands[spelling] |= accepted_by
            refused_by[spelling] |= every_command - accepted_by

    sections = defaultdict(list)
    for spelling in sorted(commands):
        sections[" ".join(sorted(commands[spelling] - refused_by[spelling]))].append(
            f"{spelling}=" if takes_value[spelling] else spelling
        )
    versions = ", ".join(ask(bazel, "--version").split()[1].rstrip("-") for bazel in programs)
    lines = [
        f"# Written by scripts/flag_table.py from Bazel {versions}.",
        "# A heading lists the commands that accept the flags below it, in each version that has both.",
        "# A flag that ends in = takes a value.",
    ]
    for heading, spellings in sorted(sections.items()):
        lines += [f"[{heading}]", *spellings]
    TABLE.write_text("\n".join(lines) + "\n")
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
