"""Running the job at one commit as often as a probe needs, and adding up its calls."""

import re
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tfci.errors import CannotRun
from tfci.events import Listener
from tfci.features.bisect.judging import Undecidable, first_error, judge, probe_by_test, probe_of
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.matching import Matcher
from tfci.features.bisect.metric.measuring import KeptWheels, Meter
from tfci.features.bisect.search.model import WHOLE, Probe, Sample, short
from tfci.features.bisect.search.signatures import pooled
from tfci.features.bisect.signing import Signer
from tfci.features.bisect.spec import BisectSpec, ProbeTargets
from tfci.features.bisect.subjects.base import OUTPUT_FOLDER, PreparedProbe, ProbeTask, Subject, Untestable
from tfci.profiles.config import Config
from tfci.result import Result, StepResult
from tfci.runs import output_folder
from tfci.system import signals
from tfci.util.files import remove_tree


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
        probe = _merged(calls)
        return replace(
            probe,
            edit=self._subject.edit_of(task.commit) if probe.is_signed else None,
            seconds=round(seconds, 3),
            first_seconds=round(first_seconds, 3),
            run_seconds=run_seconds,
        )

    def _failed_targets(self, probe: Probe) -> ProbeTargets | None:
        """Return the tests that failed in a run of the whole job at the bad end."""
        failed = tuple(label for label, sample in probe.tests.items() if sample.outcome == "bad")
        return ProbeTargets(failed, probe.step) if failed and probe.commit == self._spec.bad else None

    def _call(self, task: ProbeTask, folder: Path, listener: BisectListener, *, is_first: bool) -> Probe:
        """Run the job once. Its tests run as often as the task says."""
        try:
            setup = self._subject.set_up(task, folder, listener)
        except Untestable as cause:
            return self._skip(task, cause)
        try:
            probe = self._run(task, setup, listener, is_first=is_first)
        except (CannotRun, Undecidable) as error:
            if not task.with_own_settings:
                raise
            # An old image may be gone for good, and the search must still be able to end.
            return self._skip(task, Untestable(str(error).partition("\n")[0].rstrip(".")))
        return replace(probe, installed=setup.installed)

    def _skip(self, task: ProbeTask, cause: Untestable) -> Probe:
        skip = Sample("skip", self.masker.text(cause.reason), error=cause.output)
        tests = dict.fromkeys(task.targets.labels if task.targets else (), skip)
        return probe_of(task, skip, tests, cause.log)

    def _run(
        self, task: ProbeTask, setup: PreparedProbe, listener: BisectListener, *, is_first: bool
    ) -> Probe:
        config, plan, spec = setup.config, setup.plan, self._spec
        matcher, limit = Matcher(spec.match), _TimeLimit(task.timeout and task.timeout * task.runs)
        if is_first:
            reports = listener.probe_listeners(config, plan)
        else:
            reports = listener.repeat_listeners(config, plan.masker)
        meter = Meter(spec.metric, self.wheels, listener, plan.masker) if spec.metric else None
        with closing(_ArtifactRemover()) as remover:
            listeners = [limit, *reports, matcher, *([meter] if meter else []), remover]
            result = self._subject.runner.run(config, plan, listeners)
            if limit.has_expired and result.verdict == "interrupted":
                whole = Sample("hang", "it took longer than --probe-timeout")
            else:
                outcome, reason = judge(result, spec, task.commit, matched=matcher.found)
                whole = Sample(outcome, reason, task.runs, error=first_error(result))
            log = config.output / output_folder.LOG
            if meter:
                return meter.add_number(probe_of(task, whole, {}, str(log)), result)
            probe = probe_by_test(task, result, whole, matcher, spec, log)
            return probe if spec.match else Signer(result, config.checkout.root, plan.masker).sign(probe)


class _ArtifactRemover(Listener):
    """Deletes a run's artifacts when it is closed, also those of a run that a signal stopped."""

    def __init__(self) -> None:
        self._paths: list[Path] = []

    def run_finished(self, result: Result) -> None:
        self._paths = [Path(artifact.path) for artifact in result.artifacts]

    def close(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)


class _TimeLimit(Listener):
    """Stops a run some seconds after its first command starts. Getting the image does not count."""

    def __init__(self, seconds: float | None) -> None:
        self._timer = signals.RunTimer(seconds) if seconds else None

    @property
    def has_expired(self) -> bool:
        return bool(self._timer and self._timer.has_fired)

    def step_started(self, step: StepResult) -> None:
        if self._timer and step.argv:
            self._timer.start()

    def run_finished(self, result: Result) -> None:
        if self._timer:
            self._timer.cancel()


def _is_worth_repeating(call: Probe) -> bool:
    outcomes = [sample.outcome for sample in call.tests.values()] or [call.outcome]
    return "hang" not in outcomes and any(outcome != "skip" for outcome in outcomes)


def _merged(calls: Sequence[Probe]) -> Probe:
    """Return one probe for all the calls of the job at a commit."""
    deciding = next((call for call in calls if call.outcome == "bad"), calls[0])
    with_tests = next((call for call in calls if call.tests), deciding)
    labels = dict.fromkeys(label for call in calls for label in call.tests)
    tests = {label: _total([sample for call in calls if (sample := call.sample(label))]) for label in labels}
    probe = replace(
        with_tests,
        outcome=deciding.outcome,
        reason=deciding.reason,
        error=deciding.error,
        log=deciding.log,
        tests=tests,
        values=tuple(value for call in calls for value in call.values),
        failed_values=tuple(value for call in calls for value in call.failed_values),
    )
    if tests:
        return replace(
            probe, runs=sum(call.runs for call in calls), passes=max(one.passes for one in tests.values())
        )
    whole = _total([sample for call in calls if (sample := call.sample(WHOLE))])
    return replace(
        probe, outcome=whole.outcome, runs=whole.runs, passes=whole.passes, signature=whole.signature
    )


def _total(samples: Sequence[Sample]) -> Sample:
    """Add up samples. Those that give no result count only if no other does."""
    bad = [sample for sample in samples if sample.outcome == "bad"]
    passes = sum(sample.runs for sample in samples if sample.outcome == "good")
    if bad:
        return replace(
            bad[0],
            runs=passes + sum(one.runs for one in bad),
            passes=passes + sum(one.passes for one in bad),
            signature=pooled(bad),
        )
    first = next((sample for sample in samples if sample.outcome == "good"), samples[0])
    return replace(first, runs=sum(sample.runs for sample in samples if sample.outcome == first.outcome))
