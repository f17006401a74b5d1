"""What `run` and `matrix` set up before a job starts: the checks, the confirmation, and the listeners."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import replace

import click

from tfci.cli import refusals
from tfci.cli.options import user_agrees
from tfci.errors import Interrupted, UsageError
from tfci.events import Listener
from tfci.jobs.publishing import is_unattended
from tfci.plan import Plan, steps_to_confirm_first
from tfci.profiles.config import Config
from tfci.report import output_files, plans
from tfci.report.recording import Recorder, Recording
from tfci.report.screen import STDERR, Screen
from tfci.report.terminal import Messages, Terminal
from tfci.request import DEFAULT_OPTIONS, Request, RunOptions
from tfci.result import Result, SavedCache
from tfci.runs.owned_files import OwnedFiles
from tfci.system import signals
from tfci.workspace.base import is_pull_request


def confirm_publishing(planned: Sequence[Plan], *, yes: bool) -> None:
    """Show the steps that publish, and raise unless the user agrees to them."""
    steps = [plan.masker.data(step) for plan in planned for step in steps_to_confirm_first(plan.steps)]
    if steps and not (yes or is_unattended(os.environ)):
        Screen(STDERR).lines([[("This run would publish:", "bold")], *plans.lines(steps)])
        if not user_agrees("Go on?"):
            raise UsageError(
                "Publishing was not confirmed, so nothing ran.", "Pass --yes, or add the profile no_upload."
            )


class _Confirmation(Listener):
    """Asks the user about an upload, once its files and destinations are known."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def about_to_publish(self, listing: Sequence[str]) -> None:
        self._screen.status(None)
        if not self._screen.terminal():  # The step's own output has the list, but the user may not see it.
            Screen(STDERR).lines([[("This run would publish:", "bold")], *([(text, "")] for text in listing)])
        if not user_agrees("Publish this?"):
            raise UsageError(
                "Publishing was not confirmed, so nothing was published.",
                "Pass --yes to publish, or --preview to only look.",
            )


def with_selection(config: Config, request: Request, options: RunOptions = DEFAULT_OPTIONS) -> Request:
    """Return a request with its affected targets, if it asks for only those."""
    if request.affected is None:
        return request
    from tfci.features.affected.selection import narrow_to_affected

    started = time.monotonic()
    request = narrow_to_affected(config, request, Messages(Screen(STDERR)), options)
    assert request.affected
    return replace(request, affected=replace(request.affected, seconds=time.monotonic() - started))


def check_output_folder(config: Config) -> None:
    """Refuse an output folder in which a report would take the place of someone else's file."""
    files = OwnedFiles(config.output, Messages(Screen(STDERR)).warn)
    files.check_is_usable(with_page=config.settings.output.index_html)


def listeners(
    config: Config, plan: Plan, screen: Screen, *, yes: bool = False, has_triage: bool = False
) -> list[Listener]:
    """Return a run's listeners. The screen's is last, so that it can tell of a file that was not written."""
    shown = Terminal(screen, config.output)
    if screen.is_job_log:
        from tfci.report.job_log import FoldedRun

        shown = FoldedRun(screen, config.output, config.checkout.root, has_triage=has_triage)
    recorder = Recorder(config, lambda text: shown.warn(plan.masker.text(text)))
    files = output_files.listeners(config, plan, Recording(recorder, config.output))
    asking = [] if yes or is_unattended(os.environ) else [_Confirmation(screen)]
    keeping = [_CacheKeeper(config, plan, screen)] if config.wanted_cache else []
    return [refusals.RunStart(), *files, *keeping, *asking, shown]


class _CacheKeeper(Listener):
    """Tells the CI host whether to save cache.dir, and has main's analysis added to that."""

    def __init__(self, config: Config, plan: Plan, screen: Screen) -> None:
        self._config, self._plan, self._screen = config, plan, screen

    def run_finished(self, result: Result) -> None:
        _advise_saving(result.cache_dir, self._screen)
        if self._config.cache and _may_become_a_base(self._config, result):
            # That is after the checkout is unlocked, any triage is done, and the exit code is settled.
            click.get_current_context().call_on_close(lambda: self._share_analysis(result))

    def _share_analysis(self, result: Result) -> None:
        from tfci.features.affected.selection import share_analysis

        plan, messages = self._plan, Messages(Screen(STDERR))
        try:
            signals.raise_if_stopped()
            if share_analysis(self._config, plan.request, messages, plan.options):
                keep_cache(self._config, result, self._screen)
        except (Exception, Interrupted) as error:  # Nothing that happens here may change the exit code.
            messages.info(plan.masker.text(f"cache.dir gets no analysis of this commit: {error}"))


def is_whole_run_of_branch(config: Config, result: Result) -> bool:
    """Return whether a run in CI was of the whole job or its shard, of no pull request, and ended."""
    record = result.record
    if record is None or not record.is_ci or is_pull_request(config.environ):
        return False
    return result.is_whole_or_its_shard and result.verdict in ("passed", "failed")


def _may_become_a_base(config: Config, result: Result) -> bool:
    """Return whether such a run was also of the branch's own commit, with no edit."""
    record = result.record
    if record is None or record.dirty or record.pull_request_ref or not result.commit:
        return False
    if result.affected and result.affected.base != result.commit:
        return False  # It is of a change.
    return is_whole_run_of_branch(config, result)


def keep_cache(config: Config, result: Result | None, screen: Screen) -> None:
    """Trim cache.dir after more work on a run, such as its triage, and say again whether to save it."""
    if config.cache:
        from tfci.execution import cache_keeping

        use = cache_keeping.use_of(config, result) if result else None
        with signals.shielded():
            _advise_saving(cache_keeping.trim(config, Messages(Screen(STDERR)), use), screen)


def _advise_saving(kept: SavedCache | None, screen: Screen) -> None:
    with contextlib.suppress(OSError):
        screen.host.set_outputs({"save-cache": "true" if kept and kept.worth_saving else "false"})
