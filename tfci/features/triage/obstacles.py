"""What keeps a change from being cleared, whatever the verdicts on its failures are."""

from collections.abc import Iterator

from tfci.jobs import rerun
from tfci.result import NOT_NARROWED, Internal, Result
from tfci.tree import Tree
from tfci.util.units import format_names


def in_run(result: Result, internal: Internal) -> Iterator[str]:
    """Yield the reasons why some test of the job has neither passed nor failed."""
    if internal.scope not in NOT_NARROWED:
        yield "That run was narrowed, so the job's other tests have not run on this code."
    if result.verdict == "passed":
        return
    step = result.failed_step
    if result.verdict != "failed" or step is None:
        yield f"That run did not finish. {result.message}".strip()
        return
    at = next(index for index, one in enumerate(result.steps) if one is step)
    if at not in internal.test_steps or at in internal.build_steps:
        yield f"The step '{step.name}' failed, and it is no test."
    elif rerun.is_cut_short(result):
        yield "Some targets were never tried: a package did not load, or the build had no --keep_going."
    later = result.steps_left_open()
    if names := [one.name for one in later if one.status == "skipped"]:
        yield f"Later steps never ran: {format_names(names)}."
    if names := [one.name for one in later if one.status != "skipped"]:
        yield f"Later steps failed too: {format_names(names)}."


def change_since(result: Result, internal: Internal, now: Tree) -> str:
    """Say how the code differs from what a run had, or return an empty string."""
    then = internal.tree
    if then.commit != now.commit:
        return f"The commit has changed since that run, from {then.commit!s:.12} to {now.commit!s:.12}."
    names = now.edits_since(then)
    if result.verdict == "failed":  # Only then is it known which files the job itself wrote.
        names += [name for name in now.untracked_changes_since(then) if name not in internal.by_products]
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
