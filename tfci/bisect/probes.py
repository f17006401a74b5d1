"""Running the job at one commit, in tfci's worktree."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tfci import output_folder
from tfci.bazel import queries
from tfci.bazel.exit_codes import NO_TESTS
from tfci.bisect.commit_range import CommitRange
from tfci.bisect.judging import Matcher, first_error, judge, judge_test, load_error
from tfci.bisect.listener import BisectListener
from tfci.bisect.result import Probe, ProbeOutcome, Sample
from tfci.bisect.snapshot import Snapshot
from tfci.bisect.spec import BisectSpec, Targets
from tfci.bisect.time_limit import TimeLimit
from tfci.bisect.totals import merged
from tfci.errors import UsageError
from tfci.events import Listener, Notifier
from tfci.execution import locks, programs, recovery, runner, signals
from tfci.execution.containers import provisioning
from tfci.execution.preflight import check_runnable
from tfci.execution.uncached_runs import missing_labels, reached_targets
from tfci.files import make_git_ignored_folder, remove_tree
from tfci.jobs.planning import make_plan, share_disk_cache
from tfci.jobs.requests import program_request
from tfci.plan import Command, Plan
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.request import RunOptions
from tfci.result import Result
from tfci.workspace.checkout import Checkout
from tfci.workspace.git import Repository
from tfci.workspace.worktree import Worktree

_OUTPUT_FOLDER = "bisect"
# With more failing tests than this, the job is searched as a whole.
MOST_TESTS = 1000


@dataclass(frozen=True)
class Order:
    """What one probe is to do."""

    commit: str
    runs: int
    targets: Targets | None  # None for the whole job.
    timeout: float | None  # For each run.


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
        self.selection = Selection(profiles, spec.overrides, environ, use_replacements=True)
        self.main_config = compose(main, self.selection, snapshot.profile_dirs)
        self.masker = self.main_config.new_masker(spec.request.words)
        self.output = self.main_config.output / _OUTPUT_FOLDER
        self._cache_overrides, cache_mounts = share_disk_cache(self.main_config)
        self._options = replace(
            spec.run_options(), stop_background_work=True, mounts=(self.output, *cache_mounts)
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

    def relevant_commits(self, commits: CommitRange, listener: BisectListener) -> list[str]:
        """Return the commits that touch what the targets depend on, or none if Bazel cannot tell."""
        checkout = self._switch(self._spec.bad)
        config, plan = self._plan(checkout, self.output, self._spec.targets, 1)
        query = _dependencies_query(config, plan)
        if not query:
            return []
        listener.preparing("Asking Bazel what the targets depend on")
        options = RunOptions(is_probe=True, mounts=self._options.mounts)
        _, output = programs.capture_output(
            config, programs.plan_program(config, program_request(*query), options)
        )
        matters = queries.file_filter(output)
        return commits.touching(matters) if matters else []

    def finish(self) -> None:
        """Remove the container, whose Bazel server would keep its memory."""
        if self.main_config.settings.docker.enable:
            provisioning.remove_container(Checkout(self._worktree.root))

    def probe(self, order: Order, number: int, listener: BisectListener) -> Probe:
        """Check out a commit, run the job there as often as ordered, and judge the results."""
        started, folder = time.monotonic(), self.output / f"{number:03}-{order.commit[:12]}"
        calls = [self._call(replace(order, runs=1), folder, listener, is_first=True)]
        first_seconds = time.monotonic() - started
        done = 1
        while done < order.runs and _is_worth_repeating(calls[-1]):
            # Bazel repeats tests itself. Anything else is run again from a clean checkout.
            targets = order.targets or self.targets_of(calls[-1])
            runs = order.runs - done if targets and self._spec.symptom == "test" else 1
            again = replace(order, runs=runs, targets=targets)
            calls.append(self._call(again, folder / f"run-{done + 1}", listener, is_first=False))
            done += runs
            if not targets and calls[-1].outcome in (call.outcome for call in calls[:-1]):
                remove_tree(folder / f"run-{done}")
        seconds = time.monotonic() - started
        run_seconds = round((seconds - first_seconds) / (done - 1), 4) if done > 1 else None
        return replace(
            merged(calls),
            seconds=round(seconds, 3),
            first_seconds=round(first_seconds, 3),
            run_seconds=run_seconds,
        )

    def targets_of(self, probe: Probe) -> Targets | None:
        """Return the tests that failed in a run of the whole job at the bad end."""
        failed = tuple(label for label, sample in probe.tests.items() if sample.outcome == "bad")
        return Targets(failed, probe.step) if failed and probe.commit == self._spec.bad else None

    def _call(self, order: Order, folder: Path, listener: BisectListener, *, is_first: bool) -> Probe:
        """Run the job once. Its tests run as often as ordered."""
        commit = order.commit
        try:
            config, plan = self._plan(self._switch(commit), folder, order.targets, order.runs)
        except UsageError as error:
            if self._spec.is_given_end(commit):
                raise UsageError(f"At {commit[:12]}: {error.message}", error.hint) from None
            skip = Sample("skip", self.masker.text(error.message.rstrip(".")))
            return _probe_of(
                order, skip, dict.fromkeys(order.targets.labels if order.targets else (), skip), ""
            )
        matcher, limit = Matcher(self._spec.match), TimeLimit(order.timeout and order.timeout * order.runs)
        reports = listener.probe_listeners(config, plan) if is_first else listener.repeat_listeners(config)
        result = runner.run(config, plan, [limit, *reports, matcher])
        signals.raise_if_stopped()
        # One image for every probe, or a new one could be taken for a commit's doing.
        self._options = replace(self._options, keep_image=True)
        for artifact in result.artifacts:
            Path(artifact.path).unlink(missing_ok=True)

        log = folder / output_folder.LOG
        if limit.has_passed and result.verdict == "interrupted":
            whole = Sample("hang", "it took longer than --probe-timeout")
        else:
            outcome, reason = judge(result, self._spec, commit, matched=matcher.found)
            whole = Sample(outcome, reason, order.runs, error=first_error(result))
        if order.targets:
            return _probe_of(
                order, whole, self._samples(order.targets, result, whole, matcher, log), str(log)
            )
        probe = _probe_of(order, whole, {}, str(log))
        is_by_test = self._spec.symptom == "test" and whole.outcome != "hang" and result.rerun_targets
        if not is_by_test or len(result.failures) > MOST_TESTS:
            return probe
        tests = {target.label: judge_test(target, matcher, self._spec) for target in result.failures}
        return replace(
            probe,
            tests=tests,
            step=result.rerun_step,
            later_steps=_untested_steps(result),
            load_error=load_error(result),
        )

    def _samples(
        self, targets: Targets, result: Result, whole: Sample, matcher: Matcher, log: Path
    ) -> dict[str, Sample]:
        """Judge each target of a narrowed run."""
        reported = {target.label: target for target in (*result.build_failures, *result.tests)}
        missing, is_usable = missing_labels(log), reached_targets(result)
        samples = {}
        for label in targets.labels:
            target = None if label in missing else reported.get(label)
            if target and (is_usable or target.status in ("passed", "failed")):
                samples[label] = judge_test(target, matcher, self._spec)
            elif label in missing or (is_usable and whole.outcome != "skip") or result.exit_code == NO_TESTS:
                samples[label] = self._spec.sample_of_absent(
                    label, is_missing=label in missing, runs=whole.runs
                )
            elif whole.outcome == "hang" or self._spec.symptom == "build":
                samples[label] = whole
            else:
                samples[label] = Sample("skip", whole.reason, error=whole.error)
        return samples

    def _switch(self, commit: str) -> Checkout:
        checkout = self._worktree.switch(commit, self._snapshot.untracked)
        self._worktree.overlay(self._snapshot.overlay)
        return checkout

    def _plan(
        self, checkout: Checkout, output: Path, targets: Targets | None, runs: int
    ) -> tuple[Config, Plan]:
        sets = (*self.selection.sets, f"output.dir={output}", *self._cache_overrides)
        config = compose(checkout, replace(self.selection, sets=sets), self._snapshot.profile_dirs)
        options = self._options
        if runs > 1:
            options = replace(
                options, extra_bazel_flags=(*options.extra_bazel_flags, f"--runs_per_test={runs}")
            )
        plan = make_plan(config, self._spec.request_for(targets), options)
        check_runnable(config, plan)
        return config, plan


def _probe_of(order: Order, whole: Sample, tests: Mapping[str, Sample], log: str) -> Probe:
    # Of several tests, one that does not build says nothing of the others.
    outcomes = {sample.outcome for sample in tests.values()}
    telling: tuple[ProbeOutcome, ...] = ("bad", "hang", "good")
    return Probe(
        order.commit,
        next((outcome for outcome in telling if outcome in outcomes), whole.outcome),
        whole.reason,
        0.0,
        log,
        runs=whole.runs,
        error=whole.error,
        is_narrowed=order.targets is not None,
        tests=tests,
        timeout=order.timeout,
    )


def _is_worth_repeating(call: Probe) -> bool:
    outcomes = [sample.outcome for sample in call.tests.values()] or [call.outcome]
    return "hang" not in outcomes and any(outcome != "skip" for outcome in outcomes)


def _untested_steps(result: Result) -> tuple[str, ...]:
    optional = result.internal.optional_steps if result.internal else ()
    return tuple(
        step.name for at, step in enumerate(result.steps) if step.status == "skipped" and at not in optional
    )


def _dependencies_query(config: Config, plan: Plan) -> list[str] | None:
    """Return the query for the dependencies of the plan's first build or test, if it has one."""
    for step in plan.steps:
        if isinstance(step, Command) and step.bazel and step.bazel.events:
            return queries.dependencies_command(config.rc, step.argv, step.bazel.verb)
    return None
