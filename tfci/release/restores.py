"""Changes to a checkout that are written down before they are made, so that they can always be undone."""

import base64
import contextlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfci.checkout import Checkout
from tfci.errors import CannotRun
from tfci.files import partial_of, sha256, write_atomically
from tfci.release.notices import Notices

FORMAT = 1
Entry = dict[str, Any]


@dataclass(frozen=True)
class Edit:
    path: Path
    before: bytes | None
    after: bytes
    by_line: bool = False  # its lines can be undone one by one, around a later edit


class Restores:
    def __init__(self, path: Path, root: Path) -> None:
        self.path = path
        self._root = root

    @classmethod
    def pending(cls, checkout: Checkout) -> "Restores":
        """What is undone when the job ends, or by the next run."""
        return cls(checkout.state_dir / "restore.json", checkout.root)

    @classmethod
    def kept(cls, checkout: Checkout) -> "Restores":
        """The user's own bumps since the last commit, which are undone only on request."""
        return cls(checkout.state_dir / f"bumped-{checkout.commit or 'none'}.json", checkout.root)

    def edit(self, edits: Sequence[Edit]) -> None:
        self._add(
            *(
                {"kind": "edit", "path": self._name(e.path), "by_line": e.by_line}
                | {"before": _pack(e.before), "after": _pack(e.after)}
                for e in edits
            )
        )
        for edit in edits:
            write_atomically(edit.path, edit.after)

    def move_aside(self, path: Path, aside: Path) -> None:
        self._add({"kind": "move", "path": self._name(path), "aside": self._name(aside)})
        aside.parent.mkdir(parents=True, exist_ok=True)
        path.rename(aside)

    def add_copy(self, source: Path, path: Path) -> None:
        self._add({"kind": "copy", "path": self._name(path), "sha256": sha256(source)})
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, partial_of(path)).replace(path)

    def hand_over(self, other: "Restores") -> None:
        other._add(*self._entries())
        self.path.unlink(missing_ok=True)

    def undo(self, notices: Notices) -> list[str]:
        """Returns the files that were looked after. Safe to repeat after a kill."""
        entries = self._entries()
        for index, entry in reversed(list(enumerate(entries))):
            path = self._root / entry["path"]
            partial_of(path).unlink(missing_ok=True)
            if entry["kind"] == "edit":
                before, after = _unpack(entry["before"]), base64.b64decode(entry["after"])
                self._undo_edit(Edit(path, before, after, entry["by_line"]), notices)
            elif entry["kind"] == "move":
                _undo_move(path, self._root / entry["aside"], notices)
            elif path.is_file() and sha256(path) == entry["sha256"]:
                path.unlink()
                _remove_if_empty(path.parent)
            # Undoing an entry twice could take back what an earlier entry restored.
            self._save(entries[:index])
        return list(dict.fromkeys(entry["path"] for entry in entries))

    def _undo_edit(self, edit: Edit, notices: Notices) -> None:
        now = edit.path.read_bytes() if edit.path.is_file() else None
        if now == edit.before:
            return
        if now == edit.after:
            edit.path.unlink() if edit.before is None else write_atomically(edit.path, edit.before)
            return
        outcome = "so it stays as it is"
        if edit.by_line and now is not None and edit.before is not None:
            pairs = zip(edit.after.splitlines(), edit.before.splitlines(), strict=False)
            ours = {new: old for new, old in pairs if new != old}
            lines = ((line.rstrip(b"\r\n"), line) for line in now.splitlines(keepends=True))
            write_atomically(
                edit.path, b"".join(ours.get(text, text) + line[len(text) :] for text, line in lines)
            )
            outcome = "so only the lines that still held tfci's change were put back"
        saved = ""
        if edit.before is not None:
            copy = self.path.parent / "originals" / self._name(edit.path).lstrip("/")
            write_atomically(copy, edit.before)
            saved = f" The original is in {copy}."
        notices.warn(f"{edit.path} was edited after tfci changed it, {outcome}.{saved}")

    def _name(self, path: Path) -> str:
        return (path.relative_to(self._root) if path.is_relative_to(self._root) else path).as_posix()

    def _entries(self) -> list[Entry]:
        try:
            document = json.loads(self.path.read_bytes())
            if document["format"] != FORMAT:
                raise CannotRun(
                    f"{self.path} has format {document['format']}, from a later tfci.", "Upgrade tfci."
                )
            return [dict(entry, path=str(entry["path"])) for entry in document["entries"]]
        except FileNotFoundError:
            return []
        except (ValueError, KeyError, TypeError):
            raise CannotRun(
                f"{self.path} is damaged. It lists changes that tfci made to the checkout.",
                "Undo them by hand (`git status` shows them), then delete that file.",
            ) from None

    def _add(self, *entries: Entry) -> None:
        self._save([*self._entries(), *entries])

    def _save(self, entries: list[Entry]) -> None:
        if entries:
            write_atomically(
                self.path, json.dumps({"format": FORMAT, "entries": entries}).encode(), durable=True
            )
        else:
            self.path.unlink(missing_ok=True)


def _undo_move(path: Path, aside: Path, notices: Notices) -> None:
    if aside.exists() and path.exists():
        notices.warn(f"{path} has been made again, so the earlier file stays at {aside}.")
    elif aside.exists():
        aside.rename(path)
    _remove_if_empty(aside.parent)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _pack(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(data).decode()


def _unpack(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)
