"""Showing what `tfci bisect --dry-run` would search, and a probe's plan."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfci.features.bisect.resolving import ResolvedSpec
from tfci.features.bisect.spec import Into
from tfci.report import plans
from tfci.report.text import Line, counted
from tfci.workspace import git


def lines(resolved: ResolvedSpec, into: Sequence[Into]) -> Iterator[Line]:
    """Yield the ends, the size of the range, and a probe's steps."""
    spec, root, plan = resolved.spec, resolved.config.checkout.root, resolved.plan
    known = list(filter(None, (spec.good, spec.bad)))
    if spec.package:
        noun, place = "version", "an environment"
        ends = {version: f"{spec.package.name} {version}" for version in known}
    else:
        noun, place = "commit", "a worktree"
        commits = git.describe_commits(root, known)
        ends = {sha: plan.masker.text(f"{sha[:12]} {commit.subject}") for sha, commit in commits.items()}
    good = ends.get(spec.good, f"to be found by stepping back 1, 2, 4, ... {noun}s")
    rows = [("Good", good), ("Bad", ends[spec.bad])]
    if spec.branch:
        rows.append(("", f"The older end is the merge base with {spec.branch[:12]}."))
    if count := _count(resolved):
        rows.append(("Range", counted(count, noun)))
    if spec.metric:
        rows.append(("Metric", plan.masker.text(spec.metric)))
    rows += [("With", name) for name in spec.overlay]
    rows += [("Into", f"{one.name}, if the culprit changes its pin") for one in into]
    yield from ([(f"{name:<7}", "dim"), (text, "")] for name, text in rows)
    yield []
    yield [(f"Each probe runs these steps, in {place} of tfci's own:", "bold")]
    yield from plans.lines(plan.masker.data(plan.steps))


def document(resolved: ResolvedSpec) -> dict[str, Any]:
    """Return the JSON of `tfci bisect --dry-run`."""
    spec, plan = resolved.spec, resolved.plan
    ends = {"good": spec.good or None, "bad": spec.bad, "commits": _count(resolved)}
    return plans.document(plan.masker.data(plan.steps)) | ends


def _count(resolved: ResolvedSpec) -> int | None:
    spec = resolved.spec
    if not spec.good:
        return None
    if spec.package:
        return abs(spec.package.versions.index(spec.bad) - spec.package.versions.index(spec.good))
    return len(git.list_commits(resolved.config.checkout.root, f"{spec.good}...{spec.bad}"))
