"""Getting a number out of a run: fitting the plan to the metric, reading the number, and keeping wheels."""

import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.events import Listener, Notifier
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.matching import OutputSearch
from tfci.features.bisect.result import BisectResult, WheelChange
from tfci.features.bisect.search.model import Probe, ProbeOutcome
from tfci.features.bisect.spec import SECONDS, WHEEL_SIZE
from tfci.jobs.actions import CheckWheels, CollectWheels, RepairWheels, RetagWheel
from tfci.masking import Masker
from tfci.plan import ActionStep, Command, Plan, Step, is_optional, verb_of
from tfci.profiles.config import Config
from tfci.request import kind_of
from tfci.result import Result, StepResult
from tfci.util.files import remove_tree
from tfci.workspace.checkout import Checkout

_GROUPED_DIGITS = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d+)?")
# Squares of larger numbers would overflow.
_LARGEST = 1e100
_LINES_QUOTED = 20


def for_metric(config: Config, plan: Plan, metric: str) -> Plan:
    """Return the plan that a probe follows, or raise if it has nothing to measure."""
    if metric == WHEEL_SIZE:
        return replace(plan, steps=_up_to_wheel(config, plan.steps))
    commands = [step for step in plan.steps if isinstance(step, Command) and not is_optional(step)]
    verbs = [step.bazel.verb if step.bazel else "" for step in commands]
    if metric == SECONDS and not any(verb in ("", "run", "test", "coverage") for verb in verbs):
        raise UsageError(
            "--metric seconds times tests and commands, and this job only builds.",
            "Bazel builds nothing twice. To time a build, use --command 'bazel clean && bazel build ...'.",
        )
    return plan


def _up_to_wheel(config: Config, steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return the steps until the first wheel is finished. Its size check would fail where it has grown."""
    made = next((at for at, step in enumerate(steps) if _does(step, CollectWheels, RetagWheel)), None)
    if made is None:
        collect = CollectWheels(output=str(config.output), target=config.settings.wheel.target)
        return (*steps, ActionStep("collect the wheel", collect, "host", publishes=False))
    for at in range(made + 1, len(steps)):
        if _does(steps[at], RepairWheels):
            return tuple(step for step in steps[: at + 1] if not _does(step, CheckWheels))
        if verb_of(steps[at]):
            break
    return steps[: made + 1]


def _does(step: Step, *kinds: type) -> bool:
    return isinstance(step, ActionStep) and isinstance(step.action, kinds)


@dataclass(frozen=True)
class KeptWheels:
    """One wheel for each commit, in the checkout's cache folder, to compare two of them at the end."""

    checkout: Checkout

    @property
    def _folder(self) -> Path:
        return self.checkout.cache_dir / "bisect-wheels"

    def add(self, commit: str, wheel: Path) -> None:
        remove_tree(self._folder / commit)
        (self._folder / commit).mkdir(parents=True)
        shutil.move(wheel, self._folder / commit)

    def keep_only(self, commits: Collection[str]) -> None:
        for folder in self._folder.glob("*"):
            if folder.name not in commits:
                remove_tree(folder)

    def add_comparisons(self, result: BisectResult, listener: BisectListener) -> BisectResult:
        """Compare each culprit's wheel with the one before, and delete all other wheels."""
        culprits, compared = [], []
        for culprit in result.culprits:
            assert culprit.step
            listener.preparing("Comparing the wheels")
            compared += [culprit.step.old, culprit.step.new]
            culprits.append(replace(culprit, wheel=self._compare(culprit.step.old, culprit.step.new)))
        if not result.state.problem:  # A resume goes on after one.
            self.keep_only(compared)
        return replace(result, culprits=culprits)

    def _compare(self, old: str, new: str) -> WheelChange | None:
        """Return what `wheel diff --deep` shows of two commits' wheels, if both are there and readable."""
        from tfci.release.wheels import archive, deep_diff, diff

        paths = [path for commit in (old, new) for path in (self._folder / commit).glob("*.whl")]
        if len(paths) != 2:
            return None
        try:
            with archive.open_wheel(paths[0]) as before, archive.open_wheel(paths[1]) as after:
                files = diff.compare(before, after)
                inside = deep_diff.look_inside(before, after, files, lambda _share: None)
        except UsageError:
            return None
        return WheelChange(files, inside.charts(), inside.notes())


class _NoNumber(Exception):
    """A run gave no number. The message says why."""


class Meter(Listener):
    """Watches one run, and then gives its number. A wheel whose size it is to measure goes to `wheels`."""

    def __init__(self, metric: str, wheels: KeptWheels, notifier: Notifier, masker: Masker) -> None:
        self._metric, self._wheels, self._notifier, self._masker = metric, wheels, notifier, masker
        self._finder = None if metric in (SECONDS, WHEEL_SIZE) else OutputSearch(metric, find_all=True)
        self._tail = b""

    def step_started(self, step: StepResult) -> None:
        if self._finder:
            self._finder.finish()

    def unmasked_output(self, chunk: bytes) -> None:
        if self._finder:
            self._finder.feed(chunk)

    def output(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-4000:]

    def add_number(self, probe: Probe, result: Result) -> Probe:
        """Return the probe of a run with its number, or as a skip if it has none."""
        probe = self._with_number(probe, result)
        if self._metric == WHEEL_SIZE and (wheel := _wheel_of(result)):
            self._wheels.add(probe.commit, wheel)
        return replace(probe, reason=self._masker.text(probe.reason))

    def _with_number(self, probe: Probe, result: Result) -> Probe:
        try:
            # A crash cuts a time or a wheel short. A printed number may be why the run failed.
            if probe.outcome != "good" and not (probe.outcome == "bad" and self._finder):
                raise _NoNumber(probe.reason)
            value = self._read(result)
        except _NoNumber as reason:
            tail = "\n".join(self._tail.decode(errors="replace").strip().split("\n")[-_LINES_QUOTED:])
            outcome: ProbeOutcome = "hang" if probe.outcome == "hang" else "skip"
            return replace(probe, outcome=outcome, reason=str(reason), error=tail)
        if probe.outcome == "bad":
            return replace(probe, failed_values=(value,))
        return replace(probe, values=(value,))

    def _read(self, result: Result) -> float:
        if self._finder:
            return self._printed_number(self._finder, result)
        if self._metric == WHEEL_SIZE:
            if wheel := _wheel_of(result):
                return wheel.stat().st_size
            raise _NoNumber("it made no wheel")
        if result.tests:
            return sum(test.seconds for test in result.tests)
        assert result.record
        steps = zip(result.steps, result.record.steps, strict=True)
        return sum(step.seconds for step, own in steps if _is_timed(step) and kind_of(own.id) != "optional")

    def _printed_number(self, in_output: OutputSearch, result: Result) -> float:
        """Return the last match in the tests' logs, or else in the output."""
        in_output.finish()
        in_logs = OutputSearch(self._metric, find_all=True)
        for test in result.tests:
            for attempt in sorted(test.attempts, key=lambda attempt: (attempt.run, attempt.shard)):
                in_logs.feed_file(attempt.log)
        finder = in_logs if in_logs.found else in_output
        if finder.last is None:
            raise _NoNumber("the --metric pattern is not in its output")
        if finder.count > 1:
            self._notifier.warn(
                "The --metric pattern matches more than once in a run. The last match counts."
            )
        match = finder.last
        group = next((number for number, text in enumerate(match.groups(), 1) if text), None)
        start, end = match.span(group) if group else (0, 0)
        try:
            return parse_number(match.string[start:end])
        except ValueError:
            # The pattern too may cut a secret.
            shown = self._masker.part(match.string, start, end).strip()[:80]
            raise _NoNumber(f"the --metric pattern captured '{shown}', which is no finite number") from None


def _wheel_of(result: Result) -> Path | None:
    """Return the largest wheel that a run made."""
    wheels = [artifact for artifact in result.artifacts if artifact.path.endswith(".whl")]
    return Path(max(wheels, key=lambda wheel: wheel.size).path) if wheels else None


def parse_number(text: str) -> float:
    """Return a number as programs print it, with or without commas between its thousands."""
    text = text.strip()
    value = float(text.replace(",", "") if _GROUPED_DIGITS.fullmatch(text) else text)
    if not abs(value) < _LARGEST:
        raise ValueError("it is no finite number")
    return value


def _is_timed(step: StepResult) -> bool:
    # Bazel does not build again what it has built, so a build's time says nothing.
    return bool(step.argv) and step.bazel_verb in ("", "run")
