"""Checking a culprit with its own tfci.toml, since the search gave today's to every commit.

A later commit may have added the flag or the image with which an earlier one fails.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.features.bisect.search.model import Probe, Sample, SearchState, short
from tfci.profiles.catalog import ProfileDirs
from tfci.util.units import format_names
from tfci.workspace import git
from tfci.workspace.checkout import Checkout

# A flaky test runs long enough to fail this often. The chance that it never does is then under 1%.
_EXPECTED_FAILURES = 5
_MOST_NAMED = 3
_WAY_OUT = "To go by today's settings alone, pass --with tfci.toml, and --with .tfci if you have it."


def profile_dirs(checkout: Checkout, todays: ProfileDirs) -> ProfileDirs:
    """Return the places of a checkout's own profiles, beside the user's and the built-in ones of today."""
    own = ProfileDirs.of(checkout)
    return replace(todays, project_file=own.project_file, project=own.project)


def changes_after(root: Path, commit: str, newer_end: str) -> list[str]:
    """Return the commits that have changed the project's profiles since a commit, oldest first."""
    dirs = ProfileDirs.of(Checkout(root))
    names = (dirs.project_file.name, dirs.project.name)
    return git.check_output(
        root, "rev-list", "--reverse", newer_end, "HEAD", f"^{commit}", "--", *names
    ).split()


def runs_needed(test: str, state: SearchState, probes: Sequence[Probe]) -> int:
    """Return how often a control must run a test to show its failure."""
    if not state.flaky:
        return 1
    samples = [sample for probe in probes if (sample := probe.sample(test))]
    failed = [sample for sample in samples if sample.outcome == "bad"]
    failures = sum(sample.runs - sample.passes for sample in failed)
    return math.ceil(_EXPECTED_FAILURES * sum(sample.runs for sample in failed) / failures) if failures else 1


def latest_control(controls: Sequence[Probe], commit: str, test: str) -> Sample | None:
    """Return what a test last did at a commit with that commit's own settings."""
    samples = (probe.sample(test) for probe in reversed(controls) if probe.commit == commit)
    return next(filter(None, samples), None)


def doubt(control: Sample, commit: str, changes: Sequence[str], *, is_fix: bool) -> str:
    """Return why a control keeps the search from naming a commit, or an empty string if it agrees."""
    has_failed = control.outcome in ("bad", "hang")
    if control.outcome == "good" if is_fix else has_failed:
        return ""
    if control.outcome == "good":
        own = "it passes"
    elif has_failed:
        own = "it fails"
    else:
        own = f"it gives no result ({control.reason})"
    return (
        f"With today's settings it {'passes' if is_fix else 'fails'} from {short(commit)} on, "
        f"but with that commit's own {own}. So the cause may be a later change of the settings: "
        f"{_named(changes)}. {_WAY_OUT}"
    )


def hints_for_failing_good_end(root: Path, good: str, newer_end: str) -> Iterator[str]:
    """Name the commits whose settings the good end was given."""
    if changes := changes_after(root, good, newer_end):
        latest = _named(changes[::-1])
        yield f"Every probe has today's settings, so the cause may be a change of those: {latest}."


def _named(commits: Sequence[str]) -> str:
    return format_names([short(commit) for commit in commits], _MOST_NAMED)
