"""Selecting the targets of a job that a change affects, or everything if that cannot be told."""

import json
import os
from dataclasses import replace
from functools import cached_property

from tfci.bazel.queries import without_reporting
from tfci.errors import Unsure, UsageError
from tfci.events import Notifier
from tfci.execution import locks, triggers
from tfci.execution.changed_files import ChangedFiles
from tfci.execution.programs import with_disk_cache
from tfci.execution.step_queries import StepQueries, open_queries
from tfci.features.affected import base_pass, reasons, stored
from tfci.features.affected.analysis import Analysis, analyse
from tfci.features.affected.comparison import Base, invocation_key
from tfci.features.affected.reasons import AffectedTargets, StepSelection
from tfci.jobs import inherited
from tfci.jobs.planning import job_steps, make_plan
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.request import DEFAULT_OPTIONS, WHOLE_JOB, AffectedSince, Request, RunOptions
from tfci.runs.project_history import ProjectHistory
from tfci.util.files import digest
from tfci.workspace import git
from tfci.workspace.base import is_ci, resolve_base

_HEAD_IS_BASE = "HEAD is the base itself, as on a push to its branch, so nothing shows what changed."


def select(
    config: Config,
    request: Request,
    revision: str | None,
    notifier: Notifier,
    options: RunOptions = DEFAULT_OPTIONS,
) -> AffectedTargets:
    """Return what the change since the merge base with a revision affects. It is masked."""
    plan = _whole_plan(config, request)  # A job that cannot run is refused before Bazel starts.
    head, base = config.checkout.require_repository().commit, ""
    try:
        base = _find_base(config, revision)
        if base == head and is_ci(config.environ):
            raise Unsure(_HEAD_IS_BASE)
        with locks.base_lock(config.checkout, notifier):
            locks.wait_until_idle(config.checkout, notifier)
            change = ChangedFiles.read(config, base)
            selector = _Selector(config, plan, change, options, notifier)
            found = AffectedTargets(base, "", selector.select_steps())
        if base == head and revision != "HEAD" and not (found.tests or found.others):
            _check_may_run_nothing(config, plan, base, selector)
    except Unsure as cause:
        return AffectedTargets(base, plan.masker.text(str(cause)))
    if base == head and not (revision == "HEAD" and change.paths):
        outcome = "only uncommitted edits count" if change.paths else "there is no change"
        notifier.warn(f"HEAD is the base itself, so {outcome}. Pass --base REV to name another.")
    return plan.masker.data(replace(found, reason=_summary(found, change)))


def share_analysis(config: Config, request: Request, notifier: Notifier, options: RunOptions) -> bool:
    """Leave in `cache.dir` what a selection needs to know of HEAD as its base. Return whether that is new."""
    plan, head = _whole_plan(config, request), config.checkout.require_repository()
    try:
        triggers.steps_to_narrow(job_steps(config, plan.request))
    except Unsure:
        return False  # Everything runs for any change.
    assert head.commit
    with locks.base_lock(config.checkout, notifier):
        no_change = ChangedFiles(head.top, head.commit, {}, frozenset())
        return _Selector(config, plan, no_change, options, notifier).share_bases()


def _whole_plan(config: Config, request: Request) -> Plan:
    return make_plan(config, replace(request, affected=AffectedSince(""), subset=WHOLE_JOB, rerun=None))


def _check_may_run_nothing(config: Config, plan: Plan, head: str, selector: "_Selector") -> None:
    """Raise Unsure if this may be a push that is not yet tested, in a pipeline that does not set CI."""
    is_edited = bool(git.changes_since(config.checkout.require_repository().top, head))
    if not (is_edited or base_pass.has_passed_at(config, plan, head, selector.history)):
        raise Unsure(_HEAD_IS_BASE)


def _find_base(config: Config, revision: str | None) -> str:
    """Return the base. Without one, everything runs wherever the user cannot simply name it."""
    top = config.checkout.require_repository().top
    try:
        return resolve_base(top, revision, config.environ)
    except UsageError as error:
        if git.is_shallow(top):
            raise Unsure(f"This is a shallow clone. {error.message} {error.hint}".strip()) from None
        if is_ci(config.environ):
            raise Unsure(f"{error.message} {error.hint}".strip()) from None
        raise


def narrow_to_affected(config: Config, request: Request, notifier: Notifier, options: RunOptions) -> Request:
    """Return a request with its selection made, if it asks for one. One that is narrowed already stays."""
    affected = request.affected
    if affected is None:
        return request
    if not request.subset.labels:
        found = select(config, request, affected.base or None, notifier, options)
        notifier.info(f"Everything runs. {found.reason}" if found.is_everything else found.reason)
        affected = found.for_request()
    return replace(
        request, affected=replace(affected, unseen=_unseen_change(config, affected.base, notifier))
    )


def _unseen_change(config: Config, base: str, notifier: Notifier) -> str:
    """Return a hash of the files that have lost their executable bit, if any. Bazel's keys leave that out."""
    top = config.checkout.require_repository().top
    lost = git.no_longer_executable(top, base) if base and git.resolve_commit(top, base) else []
    if not lost:
        return ""
    message = f"{lost[0]} is no longer executable. Bazel cannot see that, so it builds and tests anew."
    notifier.info(config.new_masker().text(message))
    return digest(os.fsencode("\0".join(lost)))


class _Selector:
    """Selects the targets of each step of one job."""

    def __init__(
        self,
        config: Config,
        plan: Plan,
        change: ChangedFiles,
        options: RunOptions,
        notifier: Notifier,
    ) -> None:
        self._config, self._plan = config, plan
        self._change, self._notifier = change, notifier
        # With the run's own mounts, the run finds the container and its analysis warm.
        self._options = RunOptions(mounts=(*options.mounts, *with_disk_cache(config).mounts))

    @cached_property
    def history(self) -> ProjectHistory:
        return base_pass.read_history(self._config, self._notifier)

    def select_steps(self) -> list[StepSelection]:
        config, change = self._config, self._change
        steps = job_steps(config, self._plan.request)
        positions = triggers.steps_to_narrow(steps)
        triggers.check_files(config, change)
        workspace, selections = os.path.relpath(config.checkout.root, change.top), []
        for position in positions:
            step = steps[position]
            assert isinstance(step, Command)
            with open_queries(config, step, self._options) as queries:
                analysis = self._analysis(queries, position)
            selections.append(reasons.select(analysis, change, workspace, step.id))
        return selections

    def share_bases(self) -> bool:
        steps, is_new = job_steps(self._config, self._plan.request), False
        for position in triggers.steps_to_narrow(steps):
            step = steps[position]
            assert isinstance(step, Command)
            with open_queries(self._config, step, self._options) as queries:
                is_new |= Base(queries, self._plan, position, self._change, self._notifier).share()
        return is_new

    def _analysis(self, queries: StepQueries, position: int) -> Analysis:
        config, change, plan = self._config, self._change, self._plan
        triggers.check_flags(config, change, queries.flags_in_force)
        self._notifier.info(f"Asking Bazel what the change affects in '{queries.step.name}'.")
        setup = queries.setup
        base_pass.check(config, plan, setup, change.base, self.history)
        queries.analyse()

        asked = [without_reporting(queries.flags_in_force), queries.patterns, config.rc.startup_flags()]
        inputs = [plan.fingerprint, inherited.digest_of(plan.inherited), setup.image, setup.bazel_version]
        masked = config.new_masker(plan.request.words).data(asked)
        key = json.dumps([invocation_key(config, plan), inputs, position, masked])
        file = stored.path_for(config.checkout, "analysis", change.base, key)
        kept = stored.load(file, Analysis.from_json)
        if kept and kept.is_current(config, change):
            return kept
        analysis = analyse(queries, change, Base(queries, plan, position, change, self._notifier), key)
        if ChangedFiles.read(config, change.base) != change:
            raise Unsure("Files changed while Bazel was analysing them.")
        stored.save(file, vars(analysis))
        return analysis


def _summary(found: AffectedTargets, change: ChangedFiles) -> str:
    files = "1 file differs" if len(change.paths) == 1 else f"{len(change.paths):,} files differ"
    start = f"{files} from {found.base[:12]}."
    tests, others = len(found.tests), len(found.others)
    if not (tests or others):
        return f"{start} Nothing is affected."
    built = f", and {others:,} other {'target' if others == 1 else 'targets'}" if others else ""
    return f"{start} That affects {tests:,} of {tests + found.left_out:,} tests{built}."
