"""Marking the parts of a merge that are not of the code which the checkout has now."""

import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

from tfci.features.matrix.parts import Part
from tfci.masking import Masker
from tfci.profiles.config import Config
from tfci.record import RunRecord, Tree
from tfci.runs.output_folder import RECORD, RESULT
from tfci.util.units import format_names
from tfci.workspace import git
from tfci.workspace.base import is_ci
from tfci.workspace.checkout import PROJECT_FILE, SHELL_CI, WORKSPACE_FILES, Checkout

_PROJECT_MARKERS = (PROJECT_FILE, *WORKSPACE_FILES, f"{SHELL_CI}/*")


def mark_outdated(parts: Sequence[Part], config: Config, masker: Masker) -> None:
    """Mark each part whose code the checkout does not have, unless it is only a place to merge in."""
    checkout, in_ci = config.checkout, is_ci(config.environ)
    if not (parts and checkout.commit and (in_ci or _may_be_of(parts, checkout))):
        return
    top = checkout.require_repository().top
    tree = checkout.tree([*config.own_folders(), *_folders_of_runs(top)])
    mask = masker.distinctive().text  # As a record has the names.
    edited = {mask(name): digest for name, digest in tree.edited.items()}
    now = Tree(tree.commit, edited, {mask(name): digest for name, digest in tree.untracked.items()})
    written = {name for part in parts for name in part.record.by_products}
    written.update(mask(name) for name in tree.untracked if _is_zip_of_run(top / name))
    for part in (part for part in parts if part.belongs):
        record = part.record
        if record.tree.commit != checkout.commit:
            reason = f"It is of the commit {record.tree.commit!s:.12}, not {checkout.commit:.12}"
            part.fault = "stale", f"{reason}, which the checkout has."
        elif names := _changes_since(record, now, written, checkout, in_ci=in_ci):
            part.fault = "stale", f"The checkout differs from what it ran on: {format_names(names)}."


def _may_be_of(parts: Sequence[Part], checkout: Checkout) -> bool:
    """Return whether a repository may be the parts' own. A project's name can change, so it says nothing."""
    top = checkout.require_repository().top
    if any(part.record.origin == checkout.key for part in parts) or git.is_shallow(top):
        return True
    patterns = (f":(glob)**/{name}" for name in _PROJECT_MARKERS)
    if git.check_output(top, "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns):
        return True
    commits = {part.record.tree.commit for part in parts}
    return any(commit and git.resolve_commit(top, commit) for commit in commits)


def _changes_since(
    record: RunRecord, now: Tree, written: Collection[str], checkout: Checkout, *, in_ci: bool
) -> list[str]:
    """Return the files in which the checkout is not as a run of the same commit had it."""
    then = record.tree
    if in_ci:  # The merge's job has other files around it, and need not prepare its checkout as the rest do.
        return [name for name in now.edits_since(then) if name in now.edited]
    if record.origin == checkout.key and not record.is_ci:
        untracked = [name for name in now.untracked_changes_since(then) if name in now.untracked]
        top = checkout.require_repository().top
        # One that is still there, but is no longer listed, has become a run's own file.
        untracked += (name for name in then.untracked if not (name in now.untracked or (top / name).exists()))
    else:  # A file's time says nothing between machines, and a runner has files of its own.
        untracked = sorted(now.untracked.keys() - then.untracked.keys())
    return [*now.edits_since(then), *(name for name in untracked if name not in written)]


def _folders_of_runs(top: Path) -> list[Path]:
    """Return the output folders that git does not ignore, as after a download."""
    runs = {(top / name).parent for name in git.untracked(top) if Path(name).name == RECORD}
    matrices = {folder.parent for folder in runs if folder != top and (folder.parent / RESULT).exists()}
    return [*runs, *matrices]


def _is_zip_of_run(path: Path) -> bool:
    if path.suffix.lower() != ".zip" or not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith((RECORD, RESULT)) for name in archive.namelist())
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
