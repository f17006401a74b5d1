"""Copying the logs and outputs of what failed to the output folder, before Bazel overwrites them."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfci.masking import Masker, files, without_escapes
from tfci.result import Target
from tfci.runs.output_folder import LEFT_OUT, TARGET_LOGS, left_out_note, portable_name
from tfci.runs.owned_files import OwnedFiles
from tfci.util.files import read_tail

_TAIL_BYTES = 16 * 1024
_LONGEST_NAME = 60  # In characters, each of which may take four of a name's 255 bytes.


class KeptFiles:
    """The copies of one run. No two targets get the same name."""

    def __init__(self, files: OwnedFiles, masker: Masker) -> None:
        self._files = files
        self._folder = files.folder / TARGET_LOGS
        self._masker = masker
        self._taken: set[str] = set()

    def keep(self, target: Target) -> bool:
        """Copy a target's logs and undeclared outputs, masked. Return False if a log is missing."""
        if target.log is None:
            return True
        failed = [attempt for attempt in target.attempts if not attempt.passed]
        logs = dict.fromkeys([attempt.log for attempt in failed] or [target.log])
        sources = [log for log in logs if os.path.isfile(log)]
        target.log = next(iter(sources), None)
        if not sources:
            return False
        stem = self._stem_for(target.label)
        with contextlib.suppress(OSError):  # Bazel's own copy is still a log.
            copy = Path(f"{stem}.log")
            with self._files.writing(copy):
                self._copy_masked(sources, copy)
            target.log = str(copy)
            target.log_tail = without_escapes(read_tail(copy, _TAIL_BYTES).decode(errors="replace"))
            for attempt in failed:
                folder = Path(f"{stem}.outputs")
                if len(failed) > 1:
                    folder /= f"shard_{attempt.shard}_run_{attempt.run}"
                for name, source in attempt.outputs.items():
                    if os.path.isfile(source) and ".." not in Path(name).parts:
                        target.outputs.append(str(self._keep_output(Path(source), folder, name)))
        return True

    def _keep_output(self, source: Path, folder: Path, name: str) -> Path:
        """Copy an undeclared output, and return the copy. If it cannot be masked, that is only a note."""
        wanted = folder / portable_name(self._masker.distinctive().text(name))
        copy = Path(self._free_name(str(wanted.with_suffix("")), wanted.suffix))
        copy.parent.mkdir(parents=True, exist_ok=True)
        with self._files.writing(copy):
            if not files.find_secret(source, self._masker):
                return shutil.copyfile(source, copy)
            if files.copy_masked(source, copy, self._masker):
                return copy
        with self._files.writing(copy.with_name(copy.name + LEFT_OUT)) as note:
            note.write_bytes(left_out_note(self._masker.distinctive().text(str(source))))
        return note

    def _stem_for(self, label: str) -> str:
        parts = [part[:_LONGEST_NAME] for part in re.split(r"[^\w.+-]+", label) if part.strip(".")]
        plain = str(self._folder / portable_name("/".join(parts) or "target"))
        return self._free_name(plain, ".log").removesuffix(".log")

    def _free_name(self, stem: str, suffix: str) -> str:
        """Reserve a path that no file has, with a number after its stem if need be."""
        numbered = (f"{stem}~{number}{suffix}" for number in itertools.count(2))
        name = next(filter(self._is_free, itertools.chain([stem + suffix], numbered)))
        self._taken.add(name.casefold())
        return name

    def _is_free(self, name: str) -> bool:
        # Some file systems ignore case.
        return name.casefold() not in self._taken and not os.path.lexists(name)

    def _copy_masked(self, sources: list[str], copy: Path) -> None:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as file:
            files.write_masked(_chunks_of(sources), file, self._masker)


def _chunks_of(paths: list[str]) -> Iterator[bytes]:
    for path in paths:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                yield chunk
