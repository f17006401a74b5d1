"""A folder as a store."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import url2pathname

from tfci.errors import CannotRun, UsageError

PARTIAL = ".tfci-partial-"
# A partial file that is still being written, by any machine, is never this old.
ABANDONED_SECONDS = 3600


@contextmanager
def local_faults(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotRun(
            f"Cannot {action}: {error}.", "Check the path, its rights and the free space, then run again."
        ) from error


@contextmanager
def whole_file(target: Path) -> Iterator[Path]:
    """A hidden name beside `target`, to write and then move into place. No listing shows it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for leftover in target.parent.glob(PARTIAL + "*"):
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > ABANDONED_SECONDS:
                leftover.unlink()
    partial = target.with_name(PARTIAL + secrets.token_hex(8))
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self.uri = self._root.as_uri().rstrip("/") + "/"

    @classmethod
    def from_uri(cls, uri: str) -> "FolderStore":
        # Not urlparse: a '#' or '?' here is part of a folder's name.
        path = uri.removeprefix("file://").removeprefix("localhost")
        root = Path(url2pathname("/" + path.lstrip("/")))
        if not path.startswith("/") or root == root.parent or "\0" in str(root):
            raise UsageError(
                f"'{uri}' names no folder.", "Write file:// and then a full path: file:///srv/wheels."
            )
        return cls(root)

    def check_access(self) -> None:
        with local_faults(f"look at {self._root}"):
            nearest = next(path for path in (self._root, *self._root.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise CannotRun(
                f"Cannot write to {self.uri}: {nearest} is not a writable folder.",
                "Change its rights, or choose another folder.",
            )

    def names(self) -> list[str]:
        def stop(error: OSError) -> None:
            # A folder passed over in silence would look empty, and a mirror would act on that.
            if not isinstance(error, FileNotFoundError):
                raise error

        with local_faults(f"list {self._root}"):
            return sorted(
                Path(folder, name).relative_to(self._root).as_posix()
                for folder, _, files in os.walk(self._root, onerror=stop)
                for name in files
                if not name.startswith(PARTIAL)
            )

    def matches(self, name: str, file: Path) -> bool | None:
        stored = self._root / name
        with local_faults(f"compare {file} with {stored}"):
            if not stored.is_file():
                return None
            if stored.stat().st_size != file.stat().st_size:
                return False
            # Not filecmp, whose cache trusts sizes and times.
            with stored.open("rb") as left, file.open("rb") as right:
                return all(chunk == right.read(len(chunk)) for chunk in iter(lambda: left.read(1024**2), b""))

    def put(self, name: str, file: Path, *, overwrite: bool) -> bool:
        target = self._root / name
        with local_faults(f"copy {file} to {target}"), whole_file(target) as partial:
            with file.open("rb") as source, partial.open("wb") as copy:
                shutil.copyfileobj(source, copy, 1024**2)
                copy.flush()
                os.fsync(copy.fileno())
            if not overwrite:
                try:
                    os.link(partial, target)  # Unlike a rename, fails if the name is taken.
                    return True
                except OSError:
                    # If it is not, this file system has no hard links, and a rename has to do.
                    if os.path.lexists(target):
                        return False
            partial.replace(target)
            return True

    def get(self, name: str, file: Path) -> None:
        with local_faults(f"download {self.uri}{name}"):
            shutil.copyfile(self._root / name, file)

    def delete(self, name: str) -> None:
        with local_faults(f"delete {self._root / name}"):
            (self._root / name).unlink(missing_ok=True)
        with suppress(OSError):  # Stops at the first folder that still holds something.
            for parent in Path(name).parents[:-1]:
                (self._root / parent).rmdir()
