"""Telling whether a container still has only its image's tools, after the programs that have run in it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.execution.containers.engine import Engine
from tfci.util.files import read_tail
from tfci.workspace.checkout import Checkout

# What tfci, the engine, Java and Python leave in any container.
_HARMLESS = re.compile(
    r"/etc(/(passwd|group|mtab|hosts|hostname|resolv.conf))?|/root|/tmp|/tmp/hsperfdata_.*|/(dev|proc|sys|run)(/.*)?|.*/docker-init"
    r"|.*/__pycache__(/.*)?"
)
_HARMLESS_IN_HOME = re.compile(r"output|\.(bazelrc|gitconfig|tfci-image|cache|\w+_history)")


def note_command(checkout: Checkout, container: str, argv: Sequence[str]) -> None:
    """Remember that a container must be looked at, unless a command only builds or asks with Bazel."""
    program = argv[4:] if list(argv[:2]) == ["sh", "-c"] else argv  # That is how tfci wraps a call.
    if list(program[:1]) != ["bazel"] or "run" in program:
        _note(checkout, container).touch()


def _note(checkout: Checkout, container: str) -> Path:
    # The next container's start deletes it, with this one's other file.
    return checkout.run_dir / f"ready-{container[:12]}-used"


@dataclass(frozen=True)
class KeptResults:
    """The disk cache in `cache.dir`, which holds only for a container that is as its image made it."""

    disk_cache: Path
    engine: Engine
    container: str
    checkout: Checkout
    home: Path
    notifier: Notifier

    def guarded(self, argv: Sequence[str]) -> Sequence[str]:
        """Return a command, without that cache if the container has been altered."""
        flag = f"--disk_cache={self.disk_cache}"
        own = {word for word in argv if word == flag or word.startswith(f"{flag}/")}
        if not own or not (path := self._altered_path()):
            return argv
        self.notifier.warn(
            f"Bazel uses only the downloads in cache.dir, because an earlier command has changed {path} "
            "in the container. `tfci clean` resets that."
        )
        return ["--disk_cache=" if word in own else word for word in argv]

    def _altered_path(self) -> str:
        note = _note(self.checkout, self.container)
        if path := next(_added_to(self.home), "") or os.fsdecode(read_tail(note, 1000)):
            return path
        if not note.exists():
            return ""  # The engine may take seconds to answer.
        if path := next(self._changed_paths(), ""):
            note.write_bytes(os.fsencode(path))
        elif not any(self.checkout.run_dir.glob("shell-*.pid")):
            note.unlink()
        return path

    def _changed_paths(self) -> Iterator[str]:
        container = self.engine.container(self.container)
        if container is None:
            raise CannotRun("The container is gone.", "Run again.")
        paths = set(map(Path, self.engine.changed_paths(self.container)))
        mounts = {folder for target in container.mount_targets for folder in (target, *target.parents)}
        leaves = paths - {path.parent for path in paths} - mounts
        return (str(path) for path in sorted(leaves) if not _HARMLESS.fullmatch(path.as_posix()))


def _added_to(home: Path) -> Iterator[str]:
    """Yield the files that programs have put into the home folder, which outlives a container."""
    pending = [path for path in home.iterdir() if not _HARMLESS_IN_HOME.fullmatch(path.name)]
    for path in pending:
        name = path.relative_to(home)
        if path.is_symlink():
            if path.readlink() != "/root" / name:  # tfci links what docker.args mounts there.
                yield f"~/{name}"
        elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            pending += path.iterdir()
        else:
            yield f"~/{name}"
