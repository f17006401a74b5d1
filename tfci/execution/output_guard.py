"""Keeping known secrets out of what leaves the machine: a CI run's output folder, and any run's artifacts.

tfci masks what it writes itself. This is for what steps, Bazel and tests write. No such file is changed:
it is moved out whole, and a masked copy or a note takes its place.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from tfci import output_folder
from tfci.errors import CannotRun, CheckFailed
from tfci.events import Notifier
from tfci.execution import disk_cache
from tfci.execution.context import RunContext
from tfci.files import remove_tree
from tfci.jobs.actions import Stage
from tfci.masking import Masker, files
from tfci.masking.search import SecretSearch
from tfci.owned_files import MANIFEST, OwnedFiles
from tfci.plan import ActionStep, Plan, Step
from tfci.profiles.config import Config
from tfci.workspace import git
from tfci.workspace.base import is_ci
from tfci.workspace.checkout import cache_home, state_home

_WITHHELD = "withheld"
_KEPT_SECONDS = 7 * 24 * 3600
# tfci writes these from masked data, and is still writing them.
_REPORTS = (output_folder.LOG, output_folder.RESULT, output_folder.JUNIT, output_folder.PAGE, MANIFEST)
_ARTIFACT_HINT = "Keep it out of the build. If the value is no secret, list its variable in mask.exempt."
_Stamp = tuple[int, int, int]


class OutputGuard:
    """Watches the files of one run."""

    def __init__(self, config: Config, plan: Plan, context: RunContext) -> None:
        self._config, self._context, self._masker = config, context, plan.masker
        self._is_probe = plan.options.is_probe
        # The folder of a cell, a trial or a probe is uploaded as a part of the one that it mounts.
        around = (folder for folder in plan.options.mounts if config.output.is_relative_to(folder))
        self._top = min((one for one in around if not _is_shared(config, one)), default=config.output)
        # A file that is only moved, as to set-aside/, keeps its stamp.
        self._before: set[_Stamp] | None = None
        self._clean: set[tuple[Path, _Stamp, SecretSearch]] = set()
        self._owners = {config.output: context.output_files}

    def begin(self) -> None:
        """In CI, note what the output folder holds before the first step."""
        if is_ci(self._config.environ):
            move_caches_out(self._config, self._top, self._context.events)
            self._before = {stamp for _, stamp in self._files()}

    def check_before(self, step: Step) -> None:
        """Fail a step that publishes, on any machine, if an artifact holds a secret."""
        if not step.publishes:
            return
        paths = [*self._artifacts(), *filter(self._context.is_new, self._config.output.glob("*.whl"))]
        if isinstance(step, ActionStep) and isinstance(step.action, Stage):
            matches = (path for one in step.action.files for path in Path(step.action.source).glob(one))
            paths += filter(self._context.is_new, matches)
        for path in paths:
            if path.is_file() and (place := self._find(path, self._masker.distinctive())):
                raise CheckFailed(
                    f"{place} holds a secret, so the step '{step.name}' did not run.", _ARTIFACT_HINT
                )

    def sweep(self) -> None:
        """In CI, take every secret out of the output folder. Fail if an artifact had one, or one is left."""
        if self._before is None:
            return
        move_caches_out(self._config, self._top, self._context.events)
        if self._masker.is_empty:
            return
        artifacts, leaks, faults = self._artifacts(), [], []
        # The smallest go first, since a cancelled job has only seconds left.
        for path, stamp in sorted(self._files(), key=lambda file: file[1][1]):
            is_new = stamp not in self._before
            try:
                if is_new and (path in artifacts or path.suffix == ".whl"):
                    leaks += self._sweep_artifact(path)
                elif is_new or (path.is_relative_to(self._config.output) and not self._is_probe):
                    self._sweep_file(path, is_new=is_new)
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

    def _files(self) -> Iterator[tuple[Path, _Stamp]]:
        """Yield the files and links that an upload would take, apart from tfci's reports and history."""
        paths: Iterable[Path]
        if _is_shared(self._config, self._top):
            paths = self._context.output_files.own_paths()
        else:
            paths = _entries(self._top)
        history = self._config.history
        for path in paths:
            is_report = path.name == MANIFEST or (path.name in _REPORTS and self._owner(path).is_own(path))
            is_history = path.is_relative_to(history) and not self._top.is_relative_to(history)
            if not (is_report or is_history) and os.access(path, os.R_OK) and (stamp := _stamp(path)):
                yield path, stamp

    def _sweep_artifact(self, path: Path) -> list[str]:
        """Withhold an artifact that holds a secret, and say so."""
        if self._is_probe and path in self._context.artifacts:
            return []  # Its caller measures and deletes it.
        if not (place := self._find(path, self._masker.distinctive())):
            return []
        original = self._withhold(path)
        self._leave_note(path, "holds a secret", original)
        return [f"{place} holds a secret, so it was moved, unchanged, to {original}."]

    def _sweep_file(self, path: Path, *, is_new: bool) -> None:
        owner, warn = self._owner(path), self._context.events.warn
        is_own, name = owner.is_own(path), path.relative_to(self._top).as_posix()
        is_in_name = self._masker.distinctive().text(name) != name
        if is_in_name or self._find(path, self._masker.distinctive() if is_own else self._masker):
            cause = "holds a secret"
        elif is_new and path.is_file() and files.is_unsearchable(path):
            cause = "cannot be searched for secrets"
        else:
            return
        if not (is_new or is_own) and git.is_tracked(self._config.checkout.root, path):
            warn(f"{path} holds a secret. It is a file of the repository, so it stays.")
            return
        original = self._withhold(path)
        if not is_in_name and original.is_file() and files.copy_masked(original, path, self._masker):
            shutil.copymode(original, path)
            if is_own:
                owner.record(path)
            warn(f"{path} held a secret, which is now masked. The original is {original}.")
        else:
            self._leave_note(path, cause, original)
            warn(f"{path} {cause}, so it was moved to {original}.")

    def _find(self, path: Path, masker: Masker) -> str | None:
        """Search a file, or all that a link to a folder leads to. A large wheel is searched only once."""
        if path.is_dir():
            inside = (one for one in _entries(path) if one.is_file() and os.access(one, os.R_OK))
            return next(filter(None, (self._find(one, masker) for one in inside)), None)
        stamp = _stamp(path)
        if not (stamp and path.is_file()) or (path, stamp, masker.search) in self._clean:
            return None
        if not (place := files.find_secret(path, masker)):
            self._clean.add((path, stamp, masker.search))
        return place

    def _withhold(self, path: Path) -> Path:
        """Move a file to a private folder, or remove a link. Return where its content is."""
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
        return folder / self._context.result.id

    def _leave_note(self, path: Path, cause: str, original: Path) -> None:
        owner = self._owner(path)
        name = self._masker.distinctive().text(path.relative_to(owner.folder).as_posix())
        note = output_folder.left_out_note(cause, self._masker.distinctive().text(str(original)))
        owner.write(output_folder.portable_name(name) + output_folder.LEFT_OUT, note)
        with contextlib.suppress(OSError):
            os.removedirs(path.parent)  # A folder's name may have been what held it.

    def _owner(self, path: Path) -> OwnedFiles:
        """Return the nearest output folder around a file."""
        parents = (folder for folder in path.parents if folder.is_relative_to(self._top))
        folder = next((one for one in parents if one in self._owners or (one / MANIFEST).exists()), self._top)
        return self._owners.setdefault(folder, OwnedFiles(folder, self._context.events.warn))


def move_caches_out(config: Config, output: Path, notifier: Notifier) -> None:
    """In CI, empty the disk caches that a script, a pipeline or an older tfci put in an output folder."""
    if is_ci(config.environ) and not _is_shared(config, output):
        for cache in disk_cache.found_in(output):
            config.checkout.claim_cache_dir()
            disk_cache.move_entries(cache, config.checkout.ci_disk_cache)
            notifier.info(
                f"Moved the disk cache {cache} to {config.checkout.ci_disk_cache}, as it may hold secrets."
            )


def _is_shared(config: Config, output: Path) -> bool:
    """Return whether an output folder holds the checkout or tfci's own folders, and so is not the run's."""
    others = (config.checkout.root, cache_home(), state_home())
    return any(folder.is_relative_to(output.resolve()) for folder in others)


def _entries(folder: Path) -> Iterator[Path]:
    """Yield the files and the links below a folder."""
    for parent, folders, names in os.walk(folder):
        links = (name for name in folders if os.path.islink(os.path.join(parent, name)))
        yield from (Path(parent, name) for name in (*names, *links))


def _stamp(path: Path) -> _Stamp | None:
    """Return what changes when a file is written, and not when it only gets another owner."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
