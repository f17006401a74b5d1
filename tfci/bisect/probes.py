"""Running the job at one commit, in tfci's worktree."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tfci import output_folder
from tfci.bazel import queries
from tfci.bisect.commit_range import CommitRange
from tfci.bisect.judging import Matcher, judge
from tfci.bisect.listener import BisectListener
from tfci.bisect.result import Probe
from tfci.bisect.snapshot import Snapshot
from tfci.bisect.spec import BisectSpec
from tfci.errors import UsageError
from tfci.events import Listener, Notifier
from tfci.execution import locks, programs, recovery, runner, signals
from tfci.execution.preflight import check_runnable
from tfci.files import make_git_ignored_folder, remove_tree
from tfci.jobs.planning import make_plan, share_disk_cache
from tfci.jobs.requests import program_request
from tfci.plan import Command, Plan
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.request import RunOptions
from tfci.workspace.checkout import Checkout
from tfci.workspace.git import Repository
from tfci.workspace.worktree import Worktree

_OUTPUT_FOLDER = "bisect"
# A cached result is no repeat, and a retry stops at the first pass.
_NO_CACHE_OR_RETRIES = ("--nocache_test_results", "--flaky_test_attempts=1")


def remove_old_output(config: Config) -> None:
    """Delete the output folders of an earlier bisection's probes."""
    for folder in (config.output / _OUTPUT_FOLDER).glob("*"):
        if re.fullmatch(r"\d{3,}-[0-9a-f]{12}", folder.name):
            remove_tree(folder)


class Prober:
    """Runs the probes of one bisection, with the profiles of its snapshot. Call `prepare` first."""

    def __init__(
        self,
        main: Checkout,
        repository: Repository,
        spec: BisectSpec,
        snapshot: Snapshot,
        environ: Mapping[str, str],
    ) -> None:
        self._spec, self._snapshot = spec, snapshot
        profiles = snapshot.profile_list(spec.profiles)
        self._selection = Selection(profiles, spec.overrides, environ, use_replacements=True)
        self.main_config = compose(main, self._selection, snapshot.profile_dirs)
        self.masker = self.main_config.new_masker(spec.request.words)
        self.output = self.main_config.output / _OUTPUT_FOLDER
        self._cache_overrides, cache_mounts = share_disk_cache(self.main_config)
        self._options = RunOptions(
            is_probe=True,
            extra_bazel_flags=_NO_CACHE_OR_RETRIES,
            stop_background_work=True,
            mounts=(self.output, *cache_mounts),
        )
        self._worktree = Worktree(main, repository)

    def prepare(self, notifier: Notifier) -> None:
        """Make the output folders and the worktree."""
        for folder in (self.main_config.output, self.output):
            make_git_ignored_folder(folder)
        self.main_config.checkout.claim_cache_dir()
        checkout = Checkout(self._worktree.root)
        with locks.checkout_lock(checkout, notifier):
            recovery.finish_undo(checkout, Listener())  # Quietly: these are not the user's files.
            self._worktree.prepare(self._spec.bad)

    def relevant_commits(self, commits: CommitRange) -> list[str]:
        """Return the commits that touch what the targets depend on, or none if Bazel cannot tell."""
        config, plan = self._plan_at(self._spec.bad, self.output)
        query = _dependencies_query(config, plan)
        if not query:
            return []
        options = RunOptions(is_probe=True, mounts=self._options.mounts)
        _, output = programs.capture_output(
            config, programs.plan_program(config, program_request(*query), options)
        )
        matters = queries.file_filter(output)
        return commits.touching(matters) if matters else []

    def probe(self, commit: str, number: int, listener: BisectListener) -> Probe:
        """Run the job at a commit, and judge the result."""
        started, folder = time.monotonic(), self.output / f"{number:03}-{commit[:12]}"
        try:
            config, plan = self._plan_at(commit, folder)
        except UsageError as error:
            if commit in (self._spec.good, self._spec.bad):
                raise UsageError(f"At {commit[:12]}: {error.message}", error.hint) from None
            return Probe(commit, "skip", self.masker.text(error.message.rstrip(".")), 0.0, "")
        matcher = Matcher(self._spec.match)
        result = runner.run(config, plan, [*listener.probe_listeners(config, plan), matcher])
        signals.raise_if_stopped()
        # One image for every probe, or a new one could be taken for a commit's doing.
        self._options = replace(self._options, keep_image=True)
        for artifact in result.artifacts:
            Path(artifact.path).unlink(missing_ok=True)
        outcome, reason = judge(result, self._spec, commit, matched=matcher.found)
        return Probe(
            commit, outcome, reason, round(time.monotonic() - started, 3), str(folder / output_folder.LOG)
        )

    def _plan_at(self, commit: str, output: Path) -> tuple[Config, Plan]:
        """Check out a commit, and plan the job there."""
        checkout = self._worktree.switch(commit, self._snapshot.untracked)
        sets = (*self._selection.sets, f"output.dir={output}", *self._cache_overrides)
        config = compose(checkout, replace(self._selection, sets=sets), self._snapshot.profile_dirs)
        plan = make_plan(config, self._spec.request, self._options)
        check_runnable(config, plan)
        return config, plan


def _dependencies_query(config: Config, plan: Plan) -> list[str] | None:
    """Return the query for the dependencies of the plan's first build or test, if it has one."""
    for step in plan.steps:
        if isinstance(step, Command) and step.bazel and step.bazel.events:
            return queries.dependencies_command(config.rc, step.argv, step.bazel.verb)
    return None
