"""Finding the parts of a merge in folders and zips, and in the output folders of matrices and merges."""

import contextlib
import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tfci.errors import UsageError
from tfci.features.matrix.parts import Part, Problem, read_part
from tfci.masking import Masker
from tfci.result import Result
from tfci.runs import artifact, output_folder
from tfci.runs.output_folder import RECORD, RESULT
from tfci.util import documents
from tfci.util.files import remove_tree
from tfci.workspace.checkout import Checkout

_OWN_FOLDERS = (output_folder.TARGET_LOGS, output_folder.TRIAGE)


@dataclass
class Found:
    """What some arguments hold."""

    parts: list[Part] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # Of what cannot be told to be any one part.
    folders: set[Path] = field(default_factory=set)  # All that hold a run, or what is left of one.


@contextlib.contextmanager
def parts_in(arguments: Sequence[str], checkout: Checkout, output: Path, masker: Masker) -> Iterator[Found]:
    """Yield the parts that some arguments name. Their zips stay unpacked until the block ends."""
    with contextlib.ExitStack() as stack:
        search = _Search(checkout, output, stack)
        for number, argument in enumerate(arguments):
            search.add(number, argument)
        found = search.found
        if not arguments:
            found.problems.append(Problem("missing", "Every part is missing, since no folder was named."))
        found.problems = [replace(one, message=masker.text(one.message)) for one in found.problems]
        for part in found.parts:
            part.name = masker.text(part.name)
        # An earlier merge may lie beside the parts that it copied.
        in_place_last = sorted(found.parts, key=lambda part: part.folder.name == part.copy_name)
        copies = {part.record.id: part for part in in_place_last if part.is_copy}
        found.parts = [part for part in found.parts if not part.is_copy]
        originals = {part.record.id for part in found.parts}
        found.parts += (part for run_id, part in copies.items() if run_id not in originals)
        yield found


def names_in(argument: str) -> list[str]:
    """Return the paths that an argument names. A shell hands on a pattern that it does not expand."""
    return [argument] if os.path.exists(argument) else sorted(glob.glob(argument))


class _Search:
    def __init__(self, checkout: Checkout, output: Path, stack: contextlib.ExitStack) -> None:
        self.found = Found()
        self._checkout, self._output, self._stack = checkout, output, stack

    def add(self, number: int, argument: str) -> None:
        """Add all that an argument holds."""
        found, parts = self.found, []
        known = len(found.problems)
        names = names_in(argument)
        for name in names:
            parts += self._in_path(name, Path(name).resolve(), artifact.DEEPEST_RESULT)
        for part in parts:
            part.argument = number
        found.parts += parts
        if not parts and len(found.problems) == known:
            reason = "It holds no run." if names else "There is no such file or folder."
            found.problems.append(Problem("missing", f"{argument} is missing. {reason}"))

    def _in_path(self, name: str, path: Path, depth: int, *, is_unpacked: bool = False) -> list[Part]:
        try:
            if path.is_file() and path.name in (RESULT, RECORD):
                return self._in_output_folder(name, path.parent, depth)
            if path.is_file():
                folder = artifact.unpack_reports(path, self._checkout)
                self._stack.callback(remove_tree, folder)
                return self._in_path(name, folder, artifact.DEEPEST_RESULT, is_unpacked=True)
            if os.path.lexists(path / RESULT) or os.path.lexists(path / RECORD):
                return self._in_output_folder(name, path, depth)
            return self._below(name, path, depth, with_zips=not is_unpacked)
        except UsageError as error:
            reason = error.message.replace(f"{path}{os.sep}", "").replace(str(path), "It")
        except OSError as error:
            reason = f"It cannot be read: {error.strerror}."
        self.found.problems.append(Problem("damaged", f"{name} is damaged. {reason}"))
        return []

    def _below(self, name: str, folder: Path, depth: int, *, with_zips: bool) -> list[Part]:
        parts = []
        for inner in sorted(folder.iterdir()) if depth else ():
            if inner.is_symlink() or (inner == self._output and _is_merged(inner)):
                continue
            if inner.is_dir() or (with_zips and inner.suffix.lower() == ".zip"):
                parts += self._in_path(
                    os.path.join(name, inner.name), inner, depth - 1, is_unpacked=not with_zips
                )
        return parts

    def _in_output_folder(self, name: str, folder: Path, depth: int) -> list[Part]:
        result: Result | None = None
        document: dict[str, Any] = {}
        self.found.folders.add(folder)
        artifact.check_documents(folder)
        with contextlib.suppress(UsageError):
            result, document = output_folder.read_whole_result(folder)
        if "shards" in document:
            self.found.folders.remove(folder)
            return self._in_merged(name, folder, document, depth)
        if result is None or result.steps or os.path.lexists(folder / RECORD):
            part = read_part(name, folder, result, document)
            # An earlier run there is only left over, as a matrix's cell is in a checkout that is used again.
            inside = self._inside_run(name, folder, depth)
            return [part, *(one for one in inside if one.record.started_ns > part.record.started_ns)]
        if "cells" not in document:
            self.found.problems.append(Problem("refused", f"{name} holds no run. {result.message[:500]}"))
            return []
        self.found.folders.remove(folder)
        cells = (cell for cell in artifact.cell_folders(folder) if depth and cell.is_dir())
        return [
            part for cell in cells for part in self._in_path(os.path.join(name, cell.name), cell, depth - 1)
        ]

    def _inside_run(self, name: str, folder: Path, depth: int) -> list[Part]:
        """Return the runs in a run's subfolders, which it must not hide, apart from those of its own."""
        parts = []
        for inner in sorted(folder.iterdir()) if depth else ():
            if inner.is_dir() and not inner.is_symlink() and inner.name not in _OWN_FOLDERS:
                has_run = any(next(inner.glob("*/" * level + RECORD), None) for level in range(depth))
                if has_run and not (inner == self._output and _is_merged(inner)):
                    parts += self._in_path(os.path.join(name, inner.name), inner, depth - 1, is_unpacked=True)
        return [replace(part, is_copy=True) for part in parts if part.record.kind == "run"]

    def _in_merged(self, name: str, folder: Path, document: dict[str, Any], depth: int) -> list[Part]:
        """Return the parts that an earlier merge has kept, and any that have been put beside them."""
        with documents.refusing_damage(RESULT, ""):
            problems = TypeAdapter(list[Problem]).validate_python(document["problems"])
        # The rest shows again by itself, unless a further part has mended it.
        lasting = [one for one in problems if one.cell is None or one.kind not in ("missing", "cancelled")]
        record = artifact.checked_record(folder)
        parts = self._below(name, folder, depth, with_zips=False)
        for part in parts:
            part.is_copy = True
            part.matrix = (record and record.matrix) or part.matrix
            part.inherited += (
                replace(one, message=f"In {name}: {one.message}", cell=None, shard=None) for one in lasting
            )
        return parts


def _is_merged(folder: Path) -> bool:
    """Return whether a folder holds a merge's result."""
    with contextlib.suppress(UsageError, OSError):
        artifact.check_documents(folder)
        return "shards" in output_folder.read_whole_result(folder)[1]
    return False
