"""Running the job at one commit as often as a probe needs, and judging each run."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tfci.bazel.exit_codes import NO_TESTS
from tfci.execution import runner
from tfci.execution.uncached_runs import missing_labels, reached_targets
from tfci.features.bisect.judging import first_error, judge, judge_test, load_error
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.matcher import Matcher
from tfci.features.bisect.metrics.reading import Meter, wheel_of
from tfci.features.bisect.metrics.wheels import KeptWheels
from tfci.features.bisect.result import Probe, ProbeOutcome, Sample, short
from tfci.features.bisect.spec import BisectSpec, Targets
from tfci.features.bisect.subject import OUTPUT_FOLDER, PreparedProbe, ProbeTask, Subject, Untestable
from tfci.features.bisect.time_limit import TimeLimit
from tfci.features.bisect.totals import merged
from tfci.features.bisect.values import WHEEL_SIZE
from tfci.profiles.config import Config
from tfci.result import Result
from tfci.runs import output_folder
from tfci.system import signals
from tfci.util.files import remove_tree

# With more failing tests than this, the job is searched as a whole.
MOST_TESTS = 1000


def remove_old_output(config: Config) -> None:
    """Delete the output folders of an earlier bisection's probes, and the wheels that it kept."""
    for folder in (config.output / OUTPUT_FOLDER).glob("*"):
        is_of_version = re.fullmatch(r"\d{3,}-\d[\w.!+]*", folder.name) and any(
            folder.rglob(output_folder.LOG)
        )
        if is_of_version or re.fullmatch(r"\d{3,}-[0-9a-f]{12}", folder.name):
            remove_tree(folder)
    KeptWheels(config.checkout).keep_only(())


class Prober:
    """Runs the probes of one bisection. Its subject must have been prepared."""

    def __init__(self, subject: Subject, spec: BisectSpec) -> None:
        self._subject, self._spec = subject, spec
        self.masker = subject.config.new_masker(spec.request.words)
        self.wheels = KeptWheels(subject.config.checkout)

    def probe(self, task: ProbeTask, number: int, listener: BisectListener) -> Probe:
        """Set up a commit, run the job there as often as the task says, and judge the results."""
        started, folder = time.monotonic(), self._subject.output / f"{number:03}-{short(task.commit)}"
        calls = [self._call(replace(task, runs=1), folder, listener, is_first=True)]
        first_seconds = time.monotonic() - started
        done = 1
        while done < task.runs and _is_worth_repeating(calls[-1]):
            # Bazel repeats tests itself. Anything else is run again from a clean checkout.
            targets = task.targets or self._failed_targets(calls[-1])
            runs = task.runs - done if targets and self._spec.symptom == "test" else 1
            again = replace(task, runs=runs, targets=targets)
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

    def _failed_targets(self, probe: Probe) -> Targets | None:
        """Return the tests that failed in a run of the whole job at the bad end."""
        failed = tuple(label for label, sample in probe.tests.items() if sample.outcome == "bad")
        return Targets(failed, probe.step) if failed and probe.commit == self._spec.bad else None

    def _call(self, task: ProbeTask, folder: Path, listener: BisectListener, *, is_first: bool) -> Probe:
        """Run the job once. Its tests run as often as the task says."""
        try:
            setup = self._subject.set_up(task, folder, listener)
        except Untestable as cause:
            skip = Sample("skip", self.masker.text(cause.reason), error=cause.output)
            tests = dict.fromkeys(task.targets.labels if task.targets else (), skip)
            return _probe_of(task, skip, tests, cause.log)
        probe = self._run(task, setup, listener, is_first=is_first)
        return replace(probe, installed=setup.installed)

    def _run(
        self, task: ProbeTask, setup: PreparedProbe, listener: BisectListener, *, is_first: bool
    ) -> Probe:
        config, plan, metric = setup.config, setup.plan, self._spec.metric
        matcher, limit = Matcher(self._spec.match), TimeLimit(task.timeout and task.timeout * task.runs)
        if is_first:
            reports = listener.probe_listeners(config, plan)
        else:
            reports = listener.repeat_listeners(config, plan.masker)
        meters = [Meter(metric, listener, plan.masker)] if metric else []
        result = runner.run(config, plan, [limit, *reports, matcher, *meters])
        try:
            signals.raise_if_stopped()
            if limit.has_expired and result.verdict == "interrupted":
                whole = Sample("hang", "it took longer than --probe-timeout")
            else:
                outcome, reason = judge(result, self._spec, task.commit, matched=matcher.found)
                whole = Sample(outcome, reason, task.runs, error=first_error(result))
            log = config.output / output_folder.LOG
            if not meters:
                return self._by_test(task, result, whole, matcher, log)
            probe = meters[0].add_number(_probe_of(task, whole, {}, str(log)), result)
            if metric == WHEEL_SIZE and (wheel := wheel_of(result)):
                self.wheels.add(task.commit, wheel)
            return replace(probe, reason=plan.masker.text(probe.reason))
        finally:
            for artifact in result.artifacts:
                Path(artifact.path).unlink(missing_ok=True)

    def _by_test(self, task: ProbeTask, result: Result, whole: Sample, matcher: Matcher, log: Path) -> Probe:
        """Return the probe of one call, with a sample for each test that has a search, or may get one."""
        if task.targets:
            return _probe_of(task, whole, self._samples(task.targets, result, whole, matcher, log), str(log))
        probe = _probe_of(task, whole, {}, str(log))
        is_by_test = self._spec.symptom == "test" and whole.outcome != "hang" and result.rerun_targets
        if not is_by_test or len(result.failures) > MOST_TESTS:
            return probe
        # What failed in a later `always` step is not of the step that the searches repeat.
        in_step = set(result.rerun_targets)
        failures = (one for one in result.failures if one.label in in_step or one.status == "unbuilt")
        tests = {target.label: judge_test(target, matcher, self._spec) for target in failures}
        return replace(
            probe,
            tests=tests,
            step=result.rerun_step,
            later_steps=tuple(step.name for step in result.record.later_open_steps) if result.record else (),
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


def _probe_of(task: ProbeTask, whole: Sample, tests: Mapping[str, Sample], log: str) -> Probe:
    # Of several tests, one that does not build says nothing of the others.
    outcomes = {sample.outcome for sample in tests.values()}
    by_priority: tuple[ProbeOutcome, ...] = ("bad", "hang", "good")
    return Probe(
        task.commit,
        next((outcome for outcome in by_priority if outcome in outcomes), whole.outcome),
        whole.reason,
        0.0,
        log,
        runs=whole.runs,
        error=whole.error,
        is_narrowed=task.targets is not None,
        tests=tests,
        timeout=task.timeout,
    )


def _is_worth_repeating(call: Probe) -> bool:
    outcomes = [sample.outcome for sample in call.tests.values()] or [call.outcome]
    return "hang" not in outcomes and any(outcome != "skip" for outcome in outcomes)
