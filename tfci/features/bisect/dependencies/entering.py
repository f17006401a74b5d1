"""Setting up the search inside a bump: the clone, the ends, and the journal."""

import json
from dataclasses import replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.features.bisect.dependencies.bumps import Bumps, ChangedPin
from tfci.features.bisect.dependencies.subject import Dependency
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.loop import Search
from tfci.features.bisect.result import Culprit
from tfci.features.bisect.search.model import WHOLE, Signature, short
from tfci.features.bisect.search.signatures import signature_at
from tfci.features.bisect.spec import BisectSpec, Ends, Into
from tfci.util.files import digest
from tfci.workspace import git
from tfci.workspace.dependency_clone import DependencyClone


def search_inside(
    outer: Search, culprit: Culprit, bumps: Bumps, pin: ChangedPin, into: Into, listener: BisectListener
) -> Search:
    """Return the search of a pin's range for a culprit's tests, with what an earlier one had found."""
    clone = _clone(bumps, pin, into, listener)
    old, new = (_commit_of(clone, revision, into) for revision in (pin.old, pin.new))
    ends, is_fix = _ends(clone, old, new, outer.spec, into)
    targets = outer.targets()
    targets = replace(targets, labels=tuple(culprit.tests)) if targets and culprit.tests else None
    changes = {
        **vars(ends),
        "is_fix": is_fix,
        "targets": targets,
        "steps_back": False,
        "notes": (),
        "load_error": "",
    }
    key = digest(
        json.dumps([outer.journal.path.name, bumps.commit, pin.name, old, new, culprit.tests]).encode()
    )
    path = outer.journal.path.with_name(f"journal-{key}.jsonl")
    if path.exists():
        journal = Journal.open(path)
    else:
        journal = Journal.create(
            path, replace(outer.journal.spec, **changes), is_masked=outer.journal.is_masked
        )
    spec = replace(outer.spec, **changes)
    # The outer search has measured its confidence only if the test is flaky.
    is_flaky = culprit.confidence is not None and not spec.metric
    journal.use_options(replace(outer.journal.options, flaky=outer.journal.options.flaky or is_flaky))
    seen = {test: _failures_seen(outer, bumps, test) for test in culprit.tests or [WHOLE]}
    return outer.beside(Dependency(culprit, bumps, pin, into.name, clone, spec, journal, seen), spec, journal)


def _failures_seen(outer: Search, bumps: Bumps, test: str) -> list[Signature]:
    """Return how a test fails beside the bump, and at the outer search's bad end."""
    commits = (bumps.parent if outer.spec.is_fix else bumps.commit, outer.spec.bad)
    return [found for commit in commits if (found := signature_at(outer.journal.probes, commit, test))]


def _ends(clone: DependencyClone, old: str, new: str, outer: BisectSpec, into: Into) -> tuple[Ends, bool]:
    """Return the ends of the search between two pins, and whether it looks for a fix."""
    base = git.merge_base(clone.folder, old, new)
    if old == new or not base:
        relation = "are the same commit" if base else "share no history"
        raise UsageError(f"The old and the new pin of {into.name} {relation}, so there is nothing to search.")
    branch = "" if base in (old, new) else old
    if base != new:
        return Ends(new, base, branch) if outer.is_fix else Ends(base, new, branch), outer.is_fix
    # The bump goes back. So a break is the loss of a fix, and a fix is the loss of a break.
    if outer.is_fix or outer.metric:
        return Ends(new, old), False
    return Ends(old, new), True


def _clone(bumps: Bumps, pin: ChangedPin, into: Into, listener: BisectListener) -> DependencyClone:
    """Return a clone that reads the user's own, or else fetch one."""
    main = bumps.subject.config.checkout
    sources = [into.clone] * 2 if into.clone else list(pin.remotes)
    if pin.submodule and not into.clone:
        sources = [str(main.require_repository().top / pin.submodule)] * 2
    if not all(sources):
        raise UsageError(
            f"The pin of {into.name} does not tell where its git repository is.",
            f"Go on with `tfci bisect --resume --into {into.name}=CLONE`, where CLONE is a folder or a URL.",
        )
    clone = DependencyClone(main, sources[-1])
    if Path(sources[-1]).is_absolute():
        clone.borrow(Path(sources[-1]))
        return clone
    listener.preparing(f"Fetching the history of {into.name}")
    for source, revision in zip(sources, (pin.old, pin.new), strict=True):
        clone.fetch(source, [revision], with_blobs=pin.submodule is not None)
    return clone


def _commit_of(clone: DependencyClone, revision: str, into: Into) -> str:
    if commit := git.resolve_commit(clone.folder, revision):
        return commit
    raise UsageError(
        f"{into.clone or f'The repository of {into.name}'} does not have {short(revision)}.",
        f"Run `git fetch` there, or name another clone: tfci bisect --resume --into {into.name}=CLONE",
    )
