"""Trials: running a red run's failures again, uncached and several times, here or at the base."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfci import output_folder
from tfci.errors import UsageError
from tfci.execution import runner, signals
from tfci.execution.base_checkout import check_out_base, local_files
from tfci.execution.preflight import check_runnable
from tfci.execution.uncached_runs import EVERY_RUN_COUNTS, KEEP_GOING, missing_labels, reached_targets
from tfci.jobs.planning import make_plan, share_disk_cache
from tfci.plan import TESTING_VERBS, Command, Plan, verb_of
from tfci.profiles.catalog import is_path
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.request import Narrowing, Request, RunOptions
from tfci.result import Result, Target
from tfci.triage.result import Side, TriageListener
from tfci.triage.verdicts import FEW_RUNS, NO_RESULT, Evidence
from tfci.workspace.checkout import Checkout


@dataclass(frozen=True)
class Trial:
    """One call of Bazel, with the steps that the job has before it."""

    result: Result
    folder: Path

    @cached_property
    def targets(self) -> dict[str, Target]:
        return {target.label: target for target in (*self.result.build_failures, *self.result.tests)}

    @property
    def is_usable(self) -> bool:
        """Whether Bazel got as far as the targets."""
        return reached_targets(self.result)

    def evidence(self, label: str, *, is_test: bool) -> Evidence:
        """Return what the trial shows of a target."""
        if label in self.missing:
            return Evidence("absent")
        if not self.is_usable:
            return NO_RESULT
        target = self.targets.get(label)
        if target is None or target.status == "skipped":
            # Bazel reports no target that built, and no test that a filter left out.
            return Evidence("absent" if is_test else "built")
        if target.status == "unbuilt":
            return Evidence("unbuilt", symptoms=Counter(target.symptoms), is_manual=target.is_manual)
        if not target.runs:
            return NO_RESULT
        return Evidence("built", target.runs, target.failed_runs, Counter(target.symptoms), target.is_manual)

    def log_of(self, label: str) -> str:
        """Return a target's log, or else the trial's, from the output folder of the run that is triaged."""
        target = self.targets.get(label)
        log = Path(target.log) if target and target.log else None
        if log is None or not log.is_relative_to(self.folder):
            log = self.folder / output_folder.LOG
        return log.relative_to(self.folder.parent.parent).as_posix()

    @cached_property
    def missing(self) -> set[str]:
        """The labels that name no target here."""
        return missing_labels(self.folder / output_folder.LOG)


class Site:
    """A checkout in which trials run: the user's own, or the worktree at the base."""

    def __init__(
        self, side: Side, main: Config, config: Config, selection: Selection, request: Request
    ) -> None:
        self._side, self._main, self._selection, self._request = side, main, selection, request
        self.config = config
        self._cache_overrides, self._cache_mounts = share_disk_cache(main)

    @property
    def fingerprint(self) -> str:
        return make_plan(self.config, self._request).fingerprint

    @cached_property
    def patterns(self) -> list[str]:
        """The job's own target patterns for the step that failed."""
        try:
            steps = make_plan(self.config, replace(self._request, narrowing=None)).steps
        except UsageError:
            return []  # `any` had all of its targets from --only.
        step = next(one for one in reversed(steps) if verb_of(one) in ("build", *TESTING_VERBS))
        assert isinstance(step, Command)
        assert step.bazel
        verb = step.bazel.verb
        return self.config.target_patterns(verb, step.argv[step.argv.index(verb) + 1 :])

    def run(self, runs: Mapping[str, int], description: str, listener: TriageListener) -> Trial:
        """Run each target the given number of times, in one call of Bazel."""
        folder = self._main.output / output_folder.TRIAGE / f"{self._side}-{os.urandom(4).hex()}"
        config, plan = self._plan(runs, folder)
        check_runnable(config, plan)
        result = runner.run(config, plan, listener.trial_started(description, config, plan))
        signals.raise_if_stopped()
        for artifact in result.artifacts:
            Path(artifact.path).unlink(missing_ok=True)
        return Trial(result, folder)

    def _plan(self, runs: Mapping[str, int], folder: Path) -> tuple[Config, Plan]:
        sets = (*self._selection.sets, f"output.dir={folder}", *self._cache_overrides)
        config = compose(self.config.checkout, replace(self._selection, sets=sets), self.config.catalog.dirs)
        counts = [f"{_only(label)}@{count}" for label, count in runs.items() if count != FEW_RUNS]
        options = RunOptions(
            is_probe=True,
            extra_bazel_flags=(
                *EVERY_RUN_COUNTS,
                *KEEP_GOING,
                *(f"--runs_per_test={one}" for one in (FEW_RUNS, *counts)),
            ),
            stop_background_work=self._side == "base",
            keep_image=True,
            mounts=(self._main.output, *self._cache_mounts),
        )
        return config, make_plan(config, replace(self._request, narrowing=Narrowing(tuple(runs))), options)


def at_base(
    main: Config, selection: Selection, request: Request, commit: str, listener: TriageListener
) -> Site:
    """Check out the base in tfci's worktree. The caller holds the triage lock."""
    checkout = check_out_base(main, commit, local_files(main), listener)
    # The base's own tfci.toml, or a flag that the change adds would make the base fail too.
    own = replace(selection, profiles=tuple(_profile_at(main, checkout, name) for name in selection.profiles))
    try:
        config = compose(checkout, own)
        make_plan(config, request)
        return Site("base", main, config, own, request)
    except UsageError:
        listener.info("The base lacks this job or one of its profiles, so it runs with today's.")
        return Site("base", main, compose(checkout, selection, main.catalog.dirs), selection, request)


def _profile_at(main: Config, base: Checkout, name: str) -> str:
    """Return a profile's name, or for the path of a file that the base has too, the path there."""
    if not is_path(name):
        return name
    root = main.checkout.root
    path = Path(os.path.abspath(name if os.path.exists(name) else root / name))
    if path.is_relative_to(root) and (base.root / path.relative_to(root)).is_file():
        return str(base.root / path.relative_to(root))
    return str(path)


def _only(label: str) -> str:
    """Return a filter for one label. Bazel splits a filter at `,` and `@` before it reads it as a pattern."""
    name = label[label.find("//") :]
    return (
        "".join(char if char.isalnum() or char in "/:_" else f"\\x{{{ord(char):x}}}" for char in name) + "$"
    )
