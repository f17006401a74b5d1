"""Making sure that the base passed with the image, Bazel and variables that the job has now.

A test that the change does not reach is left out because it passed at the base. With other inputs it may not.
"""

import re
from collections.abc import Iterator, Sequence

from tfci.errors import CannotRun, Unsure
from tfci.events import Notifier
from tfci.execution.base_checkout import local_files
from tfci.execution.step_queries import BazelSetup
from tfci.jobs import inherited
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.record import NOT_NARROWED
from tfci.request import names_folder
from tfci.runs.entries import Entry
from tfci.runs.project_history import ProjectHistory
from tfci.runs.store import HistoryStore
from tfci.util.units import format_names
from tfci.workspace.base import ancestors, is_ci

_PINNED = re.compile(r"(.+@)?sha256:[0-9a-f]{64}")
_KEEP_A_RECORD = "let the whole job pass on the base's branch and share that run, with history.remote"


def check(config: Config, plan: Plan, setup: BazelSetup, base: str, history: ProjectHistory) -> None:
    """Raise Unsure if the job passed with other inputs, or in CI if nothing shows that it had these."""
    of_job = _passes(config, plan, history)
    passes = [run for run in of_job if run.fingerprint == plan.fingerprint]
    if flags := list(filter(names_folder, plan.inherited)):
        # A folder may have been edited between a selection and its run.
        passes = [run for run in passes if run.scope == "whole"]
    if is_ci(config.environ):
        passes = _nearest_to(config, base, passes)
        if not passes:
            _check_without_record(config, plan)
        # Also where an ancestor has passed with these flags.
        at_base = [run for run in of_job if (run.tree, run.profiles) == (base, ",".join(config.profiles))]
        if at_base and all(run.fingerprint != plan.fingerprint for run in at_base):
            raise Unsure(f"The base passed with other settings or flags, in run {at_base[0].id}.")
    else:
        # Another machine's inputs are seldom this one's, so its pass only counts in favour.
        own = [run for run in passes if not history.is_shared(run)][:1]
        passes = own and [*own, *_nearest_to(config, base, list(filter(history.is_shared, passes)))]
    if flags and not passes:
        raise Unsure(
            f"git does not show what has changed in the folder of {format_names(flags)}, "
            "and the history has no pass of the job with that folder."
        )
    changes = [next(_changes_since(run, plan, setup), "") for run in passes]
    if changes and all(changes):
        raise Unsure(f"{changes[0]} since the job last passed, in run {passes[0].id}.")


def has_passed_at(config: Config, plan: Plan, commit: str, history: ProjectHistory) -> bool:
    """Return whether the whole job has passed at a commit, with these flags and no uncommitted edit."""
    return any(
        (run.commit, run.fingerprint, run.scope) == (commit, plan.fingerprint, "whole") and not run.dirty
        for run in _passes(config, plan, history)
    )


def read_history(config: Config, notifier: Notifier) -> ProjectHistory:
    """Return this machine's history with the shared one, which it downloads."""
    local = HistoryStore(config.history, notifier.warn)
    try:
        entries = local.entries()
    except (CannotRun, OSError) as error:
        raise Unsure(
            f"The history cannot be read, so a change of the image would not show: {error}"
        ) from None
    return ProjectHistory.read(config, local, entries, notifier)


def _passes(config: Config, plan: Plan, history: ProjectHistory) -> list[Entry]:
    """Return the passes of the job, newest first."""
    return [
        run
        for run in history.entries
        if (run.kind, run.verdict) == ("run", "passed")
        and run.job == plan.request.job.name
        and run.project in ("", config.checkout.project)
        and run.scope in NOT_NARROWED
        # A run in which nothing was affected has started neither a container nor Bazel.
        and (run.image or run.bazel)
    ]


def _nearest_to(config: Config, base: str, passes: Sequence[Entry]) -> list[Entry]:
    """Return the whole, clean passes at the base, or else at its latest ancestor that has any."""
    proofs = [run for run in passes if run.scope == "whole" and run.variables and run.bazel and not run.dirty]
    if not proofs:
        return []
    commits = {run.commit for run in proofs}
    may_fetch = bool(config.settings.history.remote) and base not in commits
    earlier = ancestors(config.checkout.root, base, config.environ, may_fetch=may_fetch)
    nearest = next(filter(commits.__contains__, earlier), "")
    return [run for run in proofs if run.commit == nearest]


def _changes_since(run: Entry, plan: Plan, setup: BazelSetup) -> Iterator[str]:
    """Yield how the inputs differ from a run's. An earlier release recorded only the image."""
    if run.image != setup.image:
        yield "The image has changed"
    if run.bazel and run.bazel != setup.bazel_version:
        yield f"Bazel has changed from {run.bazel} to {setup.bazel_version}"
    if run.variables and run.variables != inherited.digest_of(plan.inherited):
        flags = list(filter(names_folder, plan.inherited))
        folders = f", or the folder of {format_names(flags)}," if flags else ""
        yield f"A variable that Bazel passes on{folders} has changed"


def _check_without_record(config: Config, plan: Plan) -> None:
    """Raise Unsure unless the settings themselves show that the base had the same inputs."""
    docker, start = config.settings.docker, "The history has no pass of the job at the base"
    if names := inherited.named_with_values(plan.inherited):
        raise Unsure(
            f"{start}, where {format_names(names)} may have had another value. "
            f"To run only what is affected, write each value in its flag, or {_KEEP_A_RECORD}."
        )
    if file := next(local_files(config), None):
        raise Unsure(
            f"{start}, where {file.name}, which git does not track, may have given other flags. "
            f"To run only what is affected, {_KEEP_A_RECORD}."
        )
    if not docker.enable:
        return
    if docker.packages or docker.rebuild:
        raise Unsure(
            f"{start}, and an image that is built here may differ from the base's. "
            f"To run only what is affected, {_KEEP_A_RECORD}."
        )
    if not _PINNED.fullmatch(docker.image):
        raise Unsure(
            f"{start}, and {docker.image} may have been another image then. "
            f"To run only what is affected, pin docker.image as NAME@sha256:DIGEST, or {_KEEP_A_RECORD}."
        )
