"""What keeps a change from being cleared, whatever the verdicts on its failures are."""

from collections.abc import Iterator

from tfci.features.rerun.lookup import PastRun
from tfci.plan import TESTING_VERBS
from tfci.record import NOT_NARROWED, Tree
from tfci.request import kind_of
from tfci.util.units import format_names


def in_run(run: PastRun) -> Iterator[str]:
    """Yield the reasons why some test of the job has neither passed nor failed."""
    record = run.record
    if record.scope not in NOT_NARROWED:
        yield "That run was narrowed, so the job's other tests have not run on this code."
    if record.verdict == "passed":
        return
    step = record.failed_step
    if record.verdict != "failed" or step is None:
        yield f"That run did not finish. {run.result.message}".strip()
        return
    if kind_of(step.id) != "main" or step.verb not in TESTING_VERBS:
        yield f"The step '{step.name}' failed, and it is no test."
    elif step.is_cut_short or not step.failed.labels:
        yield "Some targets were never tried: a package did not load, or the build had no --keep_going."
    later = record.later_open_steps
    if names := [one.name for one in later if one.status == "skipped"]:
        yield f"Later steps never ran: {format_names(names)}."
    if names := [one.name for one in later if one.status != "skipped"]:
        yield f"Later steps failed too: {format_names(names)}."


def change_since(run: PastRun, now: Tree) -> str:
    """Say how the code differs from what a run had, or return an empty string."""
    record = run.record
    then = record.tree
    if then.commit != now.commit:
        return f"The commit has changed since that run, from {then.commit!s:.12} to {now.commit!s:.12}."
    names = now.edits_since(then)
    if record.verdict == "failed":  # Only then is it known which files the job itself wrote.
        by_products = set(record.by_products)
        names += [name for name in now.untracked_changes_since(then) if name not in by_products]
    return f"Files have changed since that run: {format_names(names)}." if names else ""


def lack_of_change(tree: Tree, base: str, revision: str | None, *, is_ci: bool) -> str:
    """Say that the base is the code under test, or return an empty string. `revision` is that of --base."""
    # Any job may leave a file behind, and a pipeline may also stamp one. Neither is a change.
    if revision == "HEAD":
        is_uncommitted_change = bool(tree.edited) if is_ci else tree.is_dirty
    else:
        is_uncommitted_change = bool(tree.edited) and not is_ci
    if base != tree.commit or is_uncommitted_change:
        return ""
    return "HEAD is the base itself, so there is no change to clear. For its last commit, pass --base HEAD~."
