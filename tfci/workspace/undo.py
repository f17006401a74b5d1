"""The undo log. A change to the checkout is recorded before it is made, so a kill cannot strand it.

The field names of the entries are the keys of the stored file.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.util import documents
from tfci.util.files import atomic_writer, remove_partial_files, sha256, write_atomically
from tfci.workspace.checkout import Checkout

FORMAT = 1


@dataclass(frozen=True)
class Edit:
    """New content for a file. `before` is None if the file did not exist."""

    path: Path
    before: bytes | None
    after: bytes
    by_line: bool = False  # Its lines can be undone one by one, around a later edit.
    kind: Literal["edit"] = "edit"


@dataclass(frozen=True)
class _Move:
    path: Path
    aside: Path
    kind: Literal["move"] = "move"


@dataclass(frozen=True)
class _Copy:
    path: Path
    sha256: str
    kind: Literal["copy"] = "copy"


_Entry = Edit | _Move | _Copy


class _File(BaseModel):
    """The stored log. Paths in it are relative to the checkout."""

    model_config = ConfigDict(
        extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )
    format: int
    entries: list[_Entry]


class UndoLog:
    """Makes changes to a checkout, and takes them back."""

    def __init__(self, path: Path, root: Path) -> None:
        self.path = path
        self._root = root

    @classmethod
    def pending(cls, checkout: Checkout) -> Self:
        """Open the log of changes that are undone when the job ends, or by the next run."""
        return cls(checkout.state_dir / "restore.json", checkout.root)

    @classmethod
    def user_bumps(cls, checkout: Checkout) -> Self:
        """Open the log of the user's own bumps since the last commit, which are undone only on request."""
        return cls(checkout.state_dir / f"bumped-{checkout.commit or 'none'}.json", checkout.root)

    def edit(self, edits: Sequence[Edit]) -> None:
        """Give files new content."""
        self._add(*(replace(edit, path=self._relative(edit.path)) for edit in edits))
        for edit in edits:
            write_atomically(edit.path, edit.after)

    def move_aside(self, path: Path, aside: Path) -> None:
        """Move a file out of the way."""
        self._add(_Move(self._relative(path), self._relative(aside)))
        aside.parent.mkdir(parents=True, exist_ok=True)
        path.rename(aside)

    def add_copy(self, source: Path, path: Path) -> None:
        """Copy a file into the checkout."""
        self._add(_Copy(self._relative(path), sha256(source)))
        with source.open("rb") as original, atomic_writer(path) as copy:
            shutil.copyfileobj(original, copy)

    def add_link(self, target: Path, path: Path) -> None:
        """Make a relative link to a file that was added before."""
        self._add(_Copy(self._relative(path), sha256(target)))
        path.symlink_to(os.path.relpath(target, path.parent))

    def add_folder(self, folder: Path) -> None:
        """Make a folder. It is removed again if nobody else has put a file there."""
        marker = folder / ".tfci-temporary"
        self._add(_Copy(self._relative(marker), hashlib.sha256().hexdigest()))
        write_atomically(marker, b"")

    def changes(self) -> dict[Path, bool]:
        """Return each file that has been changed, and whether an edit of it is still as tfci made it."""
        found = {}
        for entry in self._entries():
            path = self._root / entry.path
            found[path] = not isinstance(entry, Edit) or (path.is_file() and path.read_bytes() == entry.after)
        return found

    def transfer_to(self, other: "UndoLog") -> None:
        """Move every entry to another log, without undoing it."""
        other._add(*self._entries())
        self._save([])

    def undo(self, notifier: Notifier) -> list[str]:
        """Undo every change, and return the files concerned. It is safe to repeat after a kill."""
        entries = self._entries()
        names = list(dict.fromkeys(str(entry.path) for entry in entries))
        while entries:
            entry = entries.pop()
            path = self._root / entry.path
            remove_partial_files(path.parent)
            if isinstance(entry, Edit):
                self._undo_edit(path, entry, notifier)
            elif isinstance(entry, _Move):
                _undo_move(path, self._root / entry.aside, notifier)
            else:
                _undo_copy(path, entry)
            # Undoing an entry twice could take back what an earlier entry restored.
            self._save(entries)
        return names

    def _undo_edit(self, path: Path, edit: Edit, notifier: Notifier) -> None:
        now = path.read_bytes() if path.is_file() else None
        if now == edit.before:
            return
        if now == edit.after:
            if edit.before is None:
                path.unlink()
            else:
                write_atomically(path, edit.before)
            return
        outcome = "so it stays as it is."
        if edit.by_line and now is not None and edit.before is not None:
            write_atomically(path, _without_our_lines(now, edit.before, edit.after))
            outcome = "so only the lines that still held tfci's change were put back."
        if edit.before is not None:
            copy = self.path.parent / "originals" / edit.path.relative_to(edit.path.anchor)
            write_atomically(copy, edit.before)
            outcome += f" The original is in {copy}."
        notifier.warn(f"{path} was edited after tfci changed it, {outcome}")

    def _relative(self, path: Path) -> Path:
        return path.relative_to(self._root) if path.is_relative_to(self._root) else path

    def _entries(self) -> list[_Entry]:
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            return []
        hint = "Undo them by hand (`git status` shows them), then delete that file."
        about = "It lists changes that tfci made to the checkout."
        with documents.refusing_damage(self.path, hint, about=about, error=CannotRun):
            documents.parse(data, self.path, FORMAT, error=CannotRun)
            entries = _File.model_validate_json(data).entries
            paths = (value for entry in entries for value in vars(entry).values() if isinstance(value, Path))
            if any("\0" in str(path) or not path.name for path in paths):
                raise ValueError("not the path of a file")
        return entries

    def _add(self, *entries: _Entry) -> None:
        self._save([*self._entries(), *entries])

    def _save(self, entries: list[_Entry]) -> None:
        if entries:
            data = _File(format=FORMAT, entries=entries).model_dump_json().encode()
            write_atomically(self.path, data, durable=True)
        else:
            self.path.unlink(missing_ok=True)


def _without_our_lines(now: bytes, before: bytes, after: bytes) -> bytes:
    """Put back each line that still reads as tfci wrote it."""
    ours = {new: old for new, old in zip(after.splitlines(), before.splitlines(), strict=False) if new != old}
    lines = ((line.rstrip(b"\r\n"), line) for line in now.splitlines(keepends=True))
    return b"".join(ours.get(text, text) + line[len(text) :] for text, line in lines)


def _undo_move(path: Path, aside: Path, notifier: Notifier) -> None:
    if aside.exists() and path.exists():
        notifier.warn(f"{path} has been made again, so the earlier file stays at {aside}.")
    elif aside.exists():
        aside.rename(path)
    _remove_if_empty(aside.parent)


def _undo_copy(path: Path, copy: _Copy) -> None:
    is_broken_link = path.is_symlink() and not path.exists()
    if is_broken_link or (path.is_file() and sha256(path) == copy.sha256):
        path.unlink()
        _remove_if_empty(path.parent)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
