"""Marking the parts of a merge that are not of the code which the checkout has now."""

from collections.abc import Sequence

from tfci.features.matrix.parts import Part
from tfci.masking import Masker
from tfci.profiles.config import Config
from tfci.record import Tree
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
    mask = masker.distinctive().text  # As a record has the names.
    now = Tree(checkout.commit, {mask(name): digest for name, digest in config.tree().edited.items()})
    for part in (part for part in parts if part.belongs):
        record = part.record
        # In CI, the merge's job need not prepare its checkout as the others do.
        names = [name for name in now.edits_since(record.tree) if name in now.edited or not in_ci]
        if record.tree.commit != checkout.commit:
            reason = f"It is of the commit {record.tree.commit!s:.12}, not {checkout.commit:.12}"
            part.fault = "stale", f"{reason}, which the checkout has."
        elif names:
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
