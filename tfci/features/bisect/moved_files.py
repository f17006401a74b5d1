"""Withdrawing an answer that holds only because a test or a script is missing on one side of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci.features.bisect import hints
from tfci.features.bisect.result import Probe, SearchState
from tfci.features.bisect.spec import BisectSpec
from tfci.workspace import git


def withdraw_if_moved(
    root: Path, spec: BisectSpec, test: str, state: SearchState, probes: Sequence[Probe]
) -> SearchState:
    """Return a search's state, as undecided if the commit that it names may only have moved a file."""
    if state.verdict != "culprit":
        return state
    commit = state.candidates[0]
    parent = state.line[state.line.index(commit) - 1]
    reasons = list(hints.for_missing_file(root, spec, parent)) if spec.is_fix else []
    if spec.is_fix and hints.lacks_test(probes, commit, test):
        reasons.append(f"{commit[:12]} removed or moved this test, which is no fix.")
    elif hints.lacks_test(probes, parent, test) and _may_move_tests(root, commit):
        reasons.append(
            f"It has failed since {commit[:12]} added it, but that commit may only have moved it. "
            f"Search for its earlier name with --bad {parent[:12]}."
        )
    return replace(state, verdict="undecided", message=" ".join(reasons)) if reasons else state


def _may_move_tests(root: Path, commit: str) -> bool:
    """Return whether a commit deletes a file, or takes a line out of a file that can declare a test."""
    if git.files_changed_by(root, commit, "--no-renames", "--diff-filter=D"):
        return True
    shortened = map(Path, git.files_shortened_by(root, commit))
    return any(path.stem == "BUILD" or path.suffix == ".bzl" for path in shortened)
