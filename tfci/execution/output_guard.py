"""Keeping known secrets out of what leaves the machine: a CI run's output folder, and any run's artifacts.

tfci masks what it writes itself. This is for what steps, Bazel and tests write. No such file is changed: it
is moved out whole, and a masked copy or a note takes its place.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed
from tfci.events import Notifier
from tfci.execution import bazel_caches
from tfci.execution.context import RunContext
from tfci.jobs.actions import Stage
from tfci.masking import Masker, files
from tfci.plan import ActionStep, Command, Plan, Step
from tfci.profiles.config import Config
from tfci.runs import output_folder
from tfci.runs.owned_files import MANIFEST, OwnedFiles
from tfci.util.files import remove_tree
from tfci.workspace import git
from tfci.workspace.base import is_ci

_ARTIFACT_HINT = (
    "Keep it out of the build and the output folder. If it is no secret, list its variable in mask.exempt."
)

_WITHHELD = "withheld"
_KEPT_SECONDS = 7 * 24 * 3600
# tfci writes these from masked data, and is still writing them.
_REPORTS = (output_folder.LOG, output_folder.RESULT, output_folder.JUNIT, output_folder.PAGE, MANIFEST)
_Stamp = tuple[int, int, int]
# A large file is searched once, however many cells or probes follow.
_clean: set[tuple[Path, _Stamp, frozenset[str]]] = set()


class OutputGuard:
    """Watches the files of one run."""

    def __init__(self, config: Config, plan: Plan, context: RunContext) -> None:
        self._config, self._context, self._masker = config, context, plan.masker
        self._is_probe = plan.options.is_probe
        # The folder of a cell, a trial or a probe is uploaded as a part of the one that it mounts.
        around = (folder for folder in plan.options.mounts if config.output.is_relative_to(folder))
        self._top = min((one for one in around if not config.is_shared(one)), default=config.output)
        self._sweep = _Sweep(
            config, self._top, context.output_files, plan.masker, context.events, context.result.id
        )
        # A file that is only moved, as to set-aside/, keeps its stamp.
        self._before: set[_Stamp] | None = None

    def begin(self) -> None:
        """In CI, note what the output folder holds before the first step."""
        if is_ci(self._config.environ):
            _move_caches_out(self._config, self._top, self._context.events)
            self._before = set(self._sweep.files().values())

    def check_before(self, step: Step) -> None:
        """Fail a step that publishes, on any machine, if a file that it may send holds a secret."""
        if not step.publishes:
            return
        paths = [*self._artifacts(), *filter(self._context.is_new, self._config.output.glob("*.whl"))]
        if isinstance(step, ActionStep) and isinstance(step.action, Stage):
            matches = (path for one in step.action.files for path in Path(step.action.source).glob(one))
            paths += filter(self._context.is_new, matches)
        elif isinstance(step, Command):
            paths += self._written_by_steps()  # tfci cannot tell which of them a command sends.
        for path in paths:
            if path.is_file() and (place := self._sweep.find(path)):
                raise CheckFailed(
                    f"{place} holds a secret, so the step '{step.name}' did not run.", _ARTIFACT_HINT
                )

    def sweep(self) -> None:
        """In CI, take every secret out of the output folder. Fail if an artifact had one, or one is left."""
        if self._before is None:
            return
        _move_caches_out(self._config, self._top, self._context.events)
        if self._masker.is_empty:
            return
        artifacts, leaks, faults = self._artifacts(), [], []
        for path, stamp in self._sweep.files().items():
            try:
                if stamp not in self._before and (path in artifacts or path.suffix == ".whl"):
                    leaks += self._sweep_artifact(path)
                else:
                    self._sweep.clear(path)
            except FileNotFoundError:
                continue  # A process that the job left running has deleted it.
            except OSError as error:
                faults.append(f"{path} may hold a secret, and cannot be taken out: {error.strerror}.")
        if faults:
            raise CannotRun("\n".join([*leaks, *faults]), "Do not upload the output folder.")
        if leaks:
            raise CheckFailed("\n".join(leaks), _ARTIFACT_HINT)

    def _artifacts(self) -> list[Path]:
        return [path for path in self._context.artifacts if path.name != output_folder.COVERAGE]

    def _written_by_steps(self) -> Iterator[Path]:
        """Yield the files that this run's steps have put in the output folder, apart from a disk cache."""
        output, own = self._config.output, self._context.output_files
        if self._config.is_shared(output):
            return
        cached = {
            one for cache in bazel_caches.disk_caches_in(output) for one in bazel_caches.parts_of(cache)
        }
        for path in _entries(output):
            if path != output / MANIFEST and cached.isdisjoint(path.parents) and not own.is_own(path):
                yield from filter(self._context.is_new, _files_behind(path) if path.is_dir() else [path])

    def _sweep_artifact(self, path: Path) -> list[str]:
        """Withhold an artifact that holds a secret, and say so."""
        if self._is_probe and path in self._context.artifacts:
            return []  # Its caller measures and deletes it.
        if not (place := self._sweep.find(path)):
            return []
        return [f"{place} holds a secret, so it was moved, unchanged, to {self._sweep.withhold(path)}."]


def sweep_without_run(config: Config, notifier: Notifier) -> None:
    """In CI, take the caches and secrets out of the output folder of a command that starts no run there."""
    if is_ci(config.environ):
        _move_caches_out(config, config.output, notifier)
        own = OwnedFiles(config.output, notifier.warn)
        sweep = _Sweep(config, config.output, own, config.new_masker(), notifier, os.urandom(4).hex())
        for path in sweep.files():
            sweep.clear(path)


class _Sweep:
    """Searches the folder `top`, which is or holds the output folder of `own`, for one run."""

    def __init__(
        self, config: Config, top: Path, own: OwnedFiles, masker: Masker, notifier: Notifier, run_id: str
    ) -> None:
        self._config, self._top, self._own = config, top, own
        self._masker, self._notifier, self._run_id = masker, notifier, run_id
        self._owners = {own.folder: own}

    def files(self) -> dict[Path, _Stamp]:
        """Return the files and links that an upload would take, apart from the reports.

        The smallest are first, since a cancelled job has only seconds left.
        """
        paths: Iterable[Path] = (
            self._own.own_paths() if self._config.is_shared(self._top) else _entries(self._top)
        )
        stamps = {path: stamp for path in paths if not self._is_report(path) and (stamp := _stamp(path))}
        return dict(sorted(stamps.items(), key=lambda file: file[1][1]))

    def find(self, path: Path) -> str | None:
        """Return where a secret is in a file, or in all that a link to a folder leads to."""
        masker = self._masker.distinctive()
        for file in _files_behind(path) if path.is_dir() else [path]:
            stamp = _stamp(file)
            if stamp and file.is_file() and (file, stamp, masker.secrets) not in _clean:
                if place := files.find_secret(file, masker):
                    return place
                _clean.add((file, stamp, masker.secrets))
        return None

    def clear(self, path: Path) -> None:
        """If a file or its name holds a secret, leave a masked copy or a note in its place."""
        masker, name = self._masker.distinctive(), path.relative_to(self._top).as_posix()
        is_in_name = masker.text(name) != name
        if not (is_in_name or self.find(path)):
            return
        owner = self._owner(path)
        if git.is_as_committed(self._config.checkout.root, path):
            self._notifier.warn(f"{path} holds a secret. It is a file of the repository, so it stays.")
            return
        is_own, original = owner.is_own(path), self._move_out(path)
        if not is_in_name and original.is_file() and files.copy_masked(original, path, masker):
            shutil.copymode(original, path)
            if is_own:
                owner.record(path)
            self._notifier.warn(f"{path} held a secret, which is now masked. The original is {original}.")
        else:
            self._leave_note(path, original)
            self._notifier.warn(f"{path} holds a secret, so it was moved to {original}.")

    def withhold(self, path: Path) -> Path:
        """Leave a note in a file's place. Return where its content is."""
        original = self._move_out(path)
        self._leave_note(path, original)
        return original

    def _is_report(self, path: Path) -> bool:
        if path.name not in _REPORTS or path.parent not in (self._top, self._own.folder):
            return False
        return path.name == MANIFEST or self._owner(path).is_own(path)

    def _move_out(self, path: Path) -> Path:
        """Move a file to a private folder, or remove a link. Return where its content is."""
        if not os.access(path.parent, os.W_OK):  # A copy of Bazel's output is read-only.
            path.parent.chmod(path.parent.stat().st_mode | stat.S_IWUSR)
        if path.is_symlink():
            target = path.resolve()
            path.unlink()
            return target
        target = self._withheld / path.relative_to(self._top)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
        return target

    @cached_property
    def _withheld(self) -> Path:
        """The folder for this run's originals. Making it removes those of the runs of over a week ago."""
        checkout = self._config.checkout
        checkout.claim_cache_dir()
        folder = checkout.cache_dir / _WITHHELD
        folder.mkdir(exist_ok=True, mode=0o700)
        for old in folder.iterdir():
            with contextlib.suppress(OSError):
                if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                    remove_tree(old)
        return folder / self._run_id

    def _leave_note(self, path: Path, original: Path) -> None:
        owner, masker = self._owner(path), self._masker.distinctive()
        name = masker.text(path.relative_to(owner.folder).as_posix())
        note = output_folder.left_out_note(masker.text(str(original)))
        owner.write(output_folder.portable_name(name) + output_folder.LEFT_OUT, note)
        with contextlib.suppress(OSError):
            os.removedirs(path.parent)  # A folder's name may have been what held it.

    def _owner(self, path: Path) -> OwnedFiles:
        """Return the nearest output folder around a file."""
        parents = (folder for folder in path.parents if folder.is_relative_to(self._top))
        folder = next((one for one in parents if one in self._owners or (one / MANIFEST).exists()), self._top)
        return self._owners.setdefault(folder, OwnedFiles(folder, self._notifier.warn))


def _move_caches_out(config: Config, output: Path, notifier: Notifier) -> None:
    """Empty the disk caches that a script, a pipeline or an older tfci put in an output folder."""
    if not config.is_shared(output):
        for cache in bazel_caches.disk_caches_in(output):
            config.checkout.claim_cache_dir()
            target = config.checkout.ci_disk_cache
            bazel_caches.move_entries(cache, target)
            notifier.info(f"Moved the disk cache {cache} to {target}, as it may hold secrets.")


def _entries(folder: Path) -> Iterator[Path]:
    """Yield the files and the links below a folder."""
    for parent, folders, names in os.walk(folder):
        links = (name for name in folders if os.path.islink(os.path.join(parent, name)))
        yield from (Path(parent, name) for name in (*names, *links))


def _files_behind(link: Path) -> Iterator[Path]:
    """Yield the files in the folder that a link leads to, and in those that its own links lead to."""
    unread = [link.resolve()]
    seen: set[Path] = set()
    while unread:
        if (folder := unread.pop()) not in seen:
            seen.add(folder)
            for path in _entries(folder):
                if os.path.isdir(path):
                    unread.append(path.resolve())
                else:
                    yield path


def _stamp(path: Path) -> _Stamp | None:
    """Return what changes when a readable file is written, and not when it only gets another owner."""
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if os.access(path, os.R_OK) else None
