"""Runs that one of tfci's commands makes for itself: a cell, a trial, a probe, or a helper program."""

import copy
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci.errors import CannotRun
from tfci.events import Listener, Notifier
from tfci.execution import locks, recovery, runner
from tfci.execution.context import Repeats
from tfci.jobs.planning import disk_cache_in_force, make_plan
from tfci.jobs.requests import program_request
from tfci.plan import Command, Plan
from tfci.profiles.catalog import ProfileDirs
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.request import Request, RunOptions
from tfci.result import Result
from tfci.system import signals
from tfci.workspace.checkout import Checkout
from tfci.workspace.worktree import Worktree

WORKTREES_REPOSITORY = "tfci-worktree"


class SubRunner:
    """Runs requests in any checkout, each with an output folder of its own.

    They all use the disk cache of the user's own checkout, `main`. They also keep the image that the first
    of them got, or a new one could be taken for the code's doing.
    """

    def __init__(
        self,
        main: Config,
        selection: ProfileSelection,
        options: RunOptions,
        profile_dirs: ProfileDirs | None = None,
    ) -> None:
        self._profile_dirs = profile_dirs  # With None, each checkout has its own profiles.
        self._cache_overrides = cache_dir_overrides(main)
        if not main.cache and (cache := disk_cache_in_force(main)):
            self._cache_overrides.append(f"bazel.args+={shlex.quote(f'--disk_cache={cache}')}")
            options = replace(options, mounts=(*options.mounts, cache))
        self._main, self._selection, self.options = main, selection, options

    def config(self, checkout: Checkout, output: Path) -> Config:
        """Return the configuration of a run in a checkout."""
        sets = (*self._selection.sets, f"output.dir={output}", *self._cache_overrides)
        return compose(checkout, replace(self._selection, sets=sets), self._profile_dirs)

    def plan(self, config: Config, request: Request, flags: Sequence[str] = ()) -> Plan:
        """Return the plan for a request, with some further flags for Bazel."""
        options = replace(self.options, extra_bazel_flags=(*self.options.extra_bazel_flags, *flags))
        return make_plan(config, request, options)

    def with_own_settings(self, checkout: Checkout) -> "SubRunner":
        """Return a runner that takes a checkout's own tfci.toml and profiles, and builds its own image."""
        own, other = ProfileDirs.of(checkout), copy.copy(self)
        other._profile_dirs = replace(
            self._profile_dirs or own, project_file=own.project_file, project=own.project
        )
        sets, settings = list(self._selection.sets), self._main.settings
        if settings.mask.variables:  # An older file may not call them secret yet.
            sets.append(f"mask.variables+={shlex.join(settings.mask.variables)}")
        if settings.docker.rebuild:
            sets += own_image_overrides(checkout)
            other.options = replace(self.options, keep_image=False)
        other._selection = replace(self._selection, sets=tuple(sets))
        return other

    def run(
        self, config: Config, plan: Plan, listeners: Sequence[Listener], repeats: Repeats | None = None
    ) -> Result:
        """Follow a plan. A signal that stops it stops the whole command."""
        result = _follow(config, plan, listeners, repeats)
        if result.image:
            self.options = replace(self.options, keep_image=True)
        return result


def cache_dir_overrides(main: Config) -> list[str]:
    """Return what gives another checkout the same `cache.dir`, which may be relative."""
    return [f"cache.dir={main.wanted_cache.dir}"] if main.wanted_cache else []


def own_image_overrides(worktree: Checkout) -> list[str]:
    """Return what has `docker.rebuild` leave the image of the user's checkout alone."""
    return [f"docker.image={WORKTREES_REPOSITORY}:{worktree.key}", "docker.pull=false"]


class OutputCollector(Listener):
    """Keeps a run's masked output."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def output(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    @property
    def text(self) -> str:
        return b"".join(self._chunks).decode(errors="replace")


def plan_commands(config: Config, commands: Sequence[Command], options: RunOptions) -> Plan:
    """Return a plan with only some commands, and the container that they need."""
    plan = make_plan(config, program_request(*(word for one in commands for word in one.argv)), options)
    setup = plan.steps[:-1] if any(one.where == "container" for one in commands) else ()
    return replace(plan, steps=(*setup, *commands))


def run_commands(
    config: Config, commands: Sequence[Command], options: RunOptions, listeners: Sequence[Listener] = ()
) -> Result:
    """Run some helper programs. They may fail, but CannotRun is raised if tfci could not run them."""
    result = _follow(config, plan_commands(config, commands, options), listeners)
    if result.verdict not in ("passed", "failed"):
        raise CannotRun(result.message)
    return result


def where_jobs_run(config: Config, *argv: str) -> Command:
    """Return the command for a helper program, in the jobs' container if they have one."""
    return Command(argv[0], argv, "container" if config.settings.docker.enable else "host")


def printing_to(file: Path, command: Command) -> Command:
    """Return a command whose standard output goes to a file."""
    if command.where == "host":
        return replace(command, stdout=file)
    # A query's answer can take gigabytes, which need not pass through the engine.
    return replace(command, argv=("sh", "-c", 'exec "$@" >"$0"', str(file), *command.argv))


def prepare_worktree(worktree: Worktree, commit: str, notifier: Notifier) -> None:
    """Make one of tfci's worktrees, or take it over from a command that may have been killed."""
    checkout = Checkout(worktree.root)
    with locks.checkout_lock(checkout, notifier):
        recovery.finish_undo(checkout, Listener())  # Quietly: these are not the user's files.
        worktree.prepare(commit)


def _follow(
    config: Config, plan: Plan, listeners: Sequence[Listener], repeats: Repeats | None = None
) -> Result:
    runner.check_runnable(config, plan)
    result = runner.run(config, plan, listeners, repeats)
    signals.raise_if_stopped()
    return result
