"""A folder as a store."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.request import url2pathname

from tfci.errors import CannotRun, UsageError
from tfci.util.files import NameTaken, atomic_writer


@contextmanager
def local_errors(action: str) -> Iterator[None]:
    """Turn an OSError into a CannotRun that says what was being done."""
    try:
        yield
    except OSError as error:
        raise CannotRun(
            f"Cannot {action}: {error}.", "Check the path, its rights and the free space, then run again."
        ) from error


class FolderStore:
    """The Store for a file:// address."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.uri = self.root.as_uri().rstrip("/") + "/"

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
        with local_errors(f"look at {self.root}"):
            nearest = next(path for path in (self.root, *self.root.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise CannotRun(
                f"Cannot write to {self.uri}: {nearest} is not a writable folder.",
                "Change its rights, or choose another folder.",
            )

    def files(self) -> dict[str, float]:
        def stop(error: OSError) -> None:
            # A folder passed over in silence would look empty, and a mirror would act on that.
            if not isinstance(error, FileNotFoundError):
                raise error

        times = {}
        with local_errors(f"list {self.root}"):
            for folder, _, names in os.walk(self.root, onerror=stop):
                for path in (Path(folder, name) for name in names):
                    with suppress(FileNotFoundError):
                        times[path.relative_to(self.root).as_posix()] = path.lstat().st_mtime
        return dict(sorted(times.items()))

    def folders(self) -> list[str]:
        with local_errors(f"list {self.root}"):
            if not self.root.exists():
                return []
            return sorted(path.name for path in self.root.iterdir() if path.is_dir())

    def matches(self, name: str, file: Path) -> bool | None:
        stored = self.root / name
        with local_errors(f"compare {file} with {stored}"):
            if not stored.is_file():
                return None
            if stored.stat().st_size != file.stat().st_size:
                return False
            # Not filecmp, whose cache trusts sizes and times.
            with stored.open("rb") as left, file.open("rb") as right:
                return all(chunk == right.read(len(chunk)) for chunk in iter(lambda: left.read(1024**2), b""))

    def put(self, name: str, file: Path, *, overwrite: bool) -> bool:
        target = self.root / name
        try:
            with (
                local_errors(f"copy {file} to {target}"),
                atomic_writer(target, durable=True, overwrite=overwrite) as copy,
                file.open("rb") as source,
            ):
                shutil.copyfileobj(source, copy, 1024**2)
        except NameTaken:
            return False
        return True

    def get(self, name: str, into: IO[bytes]) -> None:
        with local_errors(f"download {self.uri}{name}"), (self.root / name).open("rb") as stored:
            shutil.copyfileobj(stored, into, 1024**2)

    def delete(self, name: str) -> None:
        with local_errors(f"delete {self.root / name}"):
            (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):  # Stops at the first folder that still holds something.
            for parent in Path(name).parents[:-1]:
                (self.root / parent).rmdir()
