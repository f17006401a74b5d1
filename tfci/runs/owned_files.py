"""Telling the files that tfci wrote in an output folder from everyone else's, which it must never lose."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Container, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from tfci.errors import UsageError
from tfci.runs import output_folder
from tfci.system import root_files
from tfci.util.files import make_git_ignored_folder, read_tail, write_atomically

MANIFEST = ".tfci-files"
SET_ASIDE = "set-aside"
EXTRA_WHEELS = "extra_wheels"
_SAMPLE_BYTES = 64 << 10
_PAGE_MARK = b"<!-- tfci -->"
_SHELL_PAGE_MARK = b"Job Logs and Links</h1>"


class _Record(NamedTuple):
    signature: str | None  # None while the file is being written, so that a kill leaves it tfci's.
    is_artifact: bool  # It outlasts its run.


class OwnedFiles:
    """An output folder, with a manifest of what tfci wrote there. A file that has changed since is not its.

    The manifest has a line of JSON for each write, and a name's last line counts.
    """

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self._warn = warn

    @classmethod
    def below(cls, folder: Path) -> list[Self]:
        """Return the output folders in a folder."""
        found = (manifest.parent for manifest in folder.glob(f"*/{MANIFEST}"))
        return [cls(inner, lambda _: None) for inner in found if not inner.is_symlink()]

    def is_own(self, path: Path) -> bool:
        record = self._records.get(self._name(path))
        if record is None or path.is_symlink() or not path.is_file():
            return False
        # A manifest may have come in a stranger's artifact, beside a link to any folder.
        return output_folder.is_inside(path, self.folder) and record.signature in (None, _signature(path))

    def own_paths(self) -> list[Path]:
        return list(filter(self.is_own, (self.folder / name for name in self._records)))

    def is_foreign(self, path: Path) -> bool:
        return os.path.lexists(path) and not self.is_own(path)

    def own_files_in(self, folder: Path) -> list[Path]:
        """Return tfci's files in a subfolder, oldest first."""
        return sorted(filter(self.is_own, folder.glob("*")), key=lambda path: (path.stat().st_mtime_ns, path))

    def check_is_usable(self, *, with_page: bool) -> None:
        """Refuse a folder in which a report's name is taken, since the folder then has another purpose."""
        root_files.refuse_closed([self.folder])
        taken = [
            name
            for name in (output_folder.RESULT, output_folder.JUNIT)
            if os.path.lexists(self.folder / name) and name not in self._records
        ]
        page = self.folder / output_folder.PAGE
        if with_page and self.is_foreign(page):
            text = read_tail(page, _SAMPLE_BYTES)
            if _PAGE_MARK not in text and _SHELL_PAGE_MARK not in text:
                taken.append(page.name)
        if taken:
            raise UsageError(
                f"The output folder {self.folder} holds {', '.join(taken)}, which tfci did not write.",
                "Move that away, or set output.dir to another folder.",
            )

    @contextlib.contextmanager
    def writing(self, path: Path, *, is_artifact: bool = False) -> Iterator[Path]:
        """Make room for a file that the block writes, and record it afterwards."""
        self.claim(path, is_artifact=is_artifact)
        try:
            yield path
        finally:
            self.record(path, is_artifact=is_artifact)

    def write(self, name: str, data: bytes) -> None:
        """Write a whole file atomically."""
        with self.writing(self.folder / name) as path:
            write_atomically(path, data)

    def claim(self, path: Path, *, is_artifact: bool = False) -> None:
        """Take a name for a file that is about to be written. Someone else's file there is set aside."""
        if taken := self._link_on_the_way(path) or (path if self.is_foreign(path) else None):
            moved = self.move(taken, self.folder / SET_ASIDE)
            self._warn(f"tfci did not write {taken}, and needs that name, so it moved the file to {moved}.")
        self._append(path, _Record(None, is_artifact))

    def record(self, path: Path, *, is_artifact: bool = False) -> None:
        """Note that a file is tfci's for as long as it stays as it is now."""
        with contextlib.suppress(OSError):  # On a full disk, the claim stands.
            self._append(path, _Record(_signature(path), is_artifact))

    def move(self, path: Path, folder: Path) -> Path:
        """Move a file into a subfolder, and return its new path. Only one of tfci's own is replaced there."""
        is_own = self.is_own(path)
        if self._link_on_the_way(folder / path.name):
            folder.rename(f"{folder}.{os.urandom(4).hex()}")
        numbered = (folder / f"{path.name}.{number}" for number in itertools.count(1))
        names = itertools.chain([folder / path.name], numbered)
        target = next(name for name in names if not self.is_foreign(name))
        folder.mkdir(exist_ok=True)
        path.replace(target)
        self._append(target, _Record(_signature(target) if is_own else "", True))
        return target

    def remove_reports(self, spared: Container[Path] = ()) -> None:
        """Delete all that the last run left but its artifacts, and make the folder if it is missing.

        The files in the `spared` subfolders stay too.
        """
        make_git_ignored_folder(self.folder)
        own = {name: record for name, record in self._records.items() if self.is_own(self.folder / name)}
        kept = {}
        for name, record in own.items():
            if record.is_artifact or any(self.folder / inner in spared for inner in Path(name).parents[:-1]):
                kept[name] = record
            else:
                (self.folder / name).unlink()
        self._records = kept
        lines = (_line(name, record) for name, record in self._records.items())
        write_atomically(self.folder / MANIFEST, b"".join(lines))

    def remove_all(self) -> None:
        """Delete every file that is tfci's, and the folders that this leaves empty."""
        for path in self.own_paths():
            path.unlink()
        (self.folder / MANIFEST).unlink(missing_ok=True)
        if read_tail(self.folder / ".gitignore", 10) == b"*\n":
            (self.folder / ".gitignore").unlink()
        for parent, _, _ in os.walk(self.folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(parent)

    def _link_on_the_way(self, path: Path) -> Path | None:
        """Return the subfolder that is a link, and that would lead a file out of the output folder."""
        subfolders = (self.folder / name for name in reversed(path.relative_to(self.folder).parents[:-1]))
        links = (folder for folder in subfolders if folder.is_symlink())
        return next((link for link in links if not output_folder.is_inside(link, self.folder)), None)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _append(self, path: Path, record: _Record) -> None:
        manifest, name = self.folder / MANIFEST, self._name(path)
        self._records[name] = record
        new = {name: record} if manifest.exists() else self._records
        with manifest.open("ab") as file:
            file.writelines(itertools.starmap(_line, new.items()))

    @cached_property
    def _records(self) -> dict[str, _Record]:
        try:
            lines = (self.folder / MANIFEST).read_bytes().splitlines()
        except OSError:
            lines = []
        records = {}
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # A kill can cut the last line short.
                name, signature, is_artifact = json.loads(line)
                if not (Path(name).is_absolute() or ".." in Path(name).parts):
                    records[name] = _Record(signature, is_artifact)
        if output_folder.RESULT in records:
            return records
        return dict(self._named_by_result()) | records

    def _named_by_result(self) -> Iterator[tuple[str, _Record]]:
        """Yield the files of a run that left no manifest: the first release's, or an unpacked artifact."""
        page, junit = self.folder / output_folder.PAGE, self.folder / output_folder.JUNIT
        reports = [page] if read_tail(page, 100).rstrip().endswith(_PAGE_MARK) else []
        with contextlib.suppress(UsageError, OSError):
            result = output_folder.read_result(self.folder)
            reports += (
                self.folder / name for name in (output_folder.RESULT, output_folder.RECORD, output_folder.LOG)
            )
            reports.append(self.folder / output_folder.SPONGE)
            if result.verdict != "running":
                reports.append(junit)
            reports += (self.folder / name for name in (result.timing.traces if result.timing else ()))
            for target in (*result.tests, *result.build_failures):
                reports += map(Path, filter(None, (target.log, *target.outputs)))
            for artifact in result.artifacts:
                path = Path(artifact.path)
                if path.parent == self.folder and path.is_file() and path.stat().st_size == artifact.size:
                    yield path.name, _Record(_signature(path), path.name != output_folder.COVERAGE)
        for path in reports:
            if path.is_relative_to(self.folder) and ".." not in path.parts:
                yield self._name(path), _Record(_signature(path), False)


def _line(name: str, record: _Record) -> bytes:
    return f"{json.dumps([name, *record])}\n".encode()


def _signature(path: Path) -> str:
    """Hash a file's size and its two ends. That survives a copy, and is quick for a wheel or a long log."""
    try:
        with path.open("rb") as file:
            start, size = file.read(_SAMPLE_BYTES), file.seek(0, os.SEEK_END)
    except OSError:
        return "unreadable"
    return f"{size}:{hashlib.sha256(start + read_tail(path, _SAMPLE_BYTES)).hexdigest()[:16]}"
