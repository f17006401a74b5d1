"""Gathering the evidence on a run's failures, from trials and from the history."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tfci.bazel import patterns
from tfci.history.lookup import PastRun, PastRuns
from tfci.history.timeline import Observation, Timeline, timelines
from tfci.jobs import rerun
from tfci.request import Narrowing
from tfci.result import Target
from tfci.triage import verdicts
from tfci.triage.result import Finding, Side, TriageListener
from tfci.triage.trials import Site, Trial
from tfci.triage.verdicts import FEW_RUNS, MANY_RUNS, NO_RESULT, Evidence, FailureFacts

# A test can depend on more than its code, so an old result excuses nothing.
REUSE_HOURS = 24
# Tests that fail steadily get many runs at the base too, as long as those take no more than this in all.
_SPARE_SECONDS = 60
_LEAST_SECONDS = 0.1
_MOST_REPEATED = 500  # Each is a flag.
_RUNS_SEARCHED, _MOST_LOOKED_UP = 300, 2000


class EvidenceCollector:
    """Runs the trials, and keeps what they and the history show of each failure."""

    def __init__(
        self,
        past: PastRuns,
        run: PastRun,
        narrowing: Narrowing,
        listener: TriageListener,
        *,
        is_same_code: bool,
    ) -> None:
        self._past, self._run, self._listener = past, run, listener
        self._requested = dict.fromkeys(narrowing.targets)
        self._targets = {target.label: target for target in run.result.failures}
        self._tests = {test.label for test in run.result.tests}
        self._is_same_code = is_same_code
        self._timelines = self._read_timelines()
        self._logs: dict[str, dict[Side, str]] = {}
        self._facts = {label: self._initial_facts(target) for label, target in self._targets.items()}
        self.obstacles: list[str] = []

    def repeat_here(self, site: Site) -> None:
        """Run every failure again in the user's checkout."""
        trial = self._trial(site, dict.fromkeys(self._requested, FEW_RUNS), "here")
        image = trial.result.image
        if image and self._run.entry.image not in (image.identity, image.id):
            self.obstacles.append("The image has changed since that run.")
            self._is_same_code = False
        self._tests.update(test.label for test in trial.result.tests)
        if trial.is_usable:
            # With --keep_going, Bazel may find errors that the run did not get to.
            for target in trial.result.failures:
                self._facts.setdefault(target.label, self._initial_facts(target))
                self._targets[target.label] = target
        is_cut_short = rerun.is_cut_short(self._run.result)
        for label, facts in self._facts.items():
            evidence = trial.evidence(label, is_test=label in self._tests)
            # It may be a pattern, or what the stopped build was at, and so was not tried at all.
            if is_cut_short and evidence == Evidence("built") and label not in self._requested:
                evidence = NO_RESULT
            self._facts[label] = replace(facts, here=evidence, is_same_code=self._is_same_code)
            self._logs[label] = {"here": trial.log_of(label)}

    def labels_for_base(self) -> list[str]:
        """Return the targets that have a result here, and need one at the base."""
        return [
            label
            for label, facts in self._facts.items()
            if facts.here.state in ("built", "unbuilt") and facts.base == NO_RESULT
        ]

    def mark_added_to_job(self, here: Sequence[str], at_base: Sequence[str]) -> None:
        """Note the targets that the base's patterns leave out. Bazel would run them if asked by name."""
        if here == at_base:
            return
        for label in self.labels_for_base():
            before = patterns.includes(at_base, label)
            if before is False or (before is None and patterns.includes(here, label)):
                self._facts[label] = replace(self._facts[label], base=Evidence("absent"))

    def run_at_base(self, site: Site, commit: str) -> None:
        """Get the base's evidence: from the history where that has enough, and else from one trial."""
        wanted = {label: self._runs_needed(label) for label in self.labels_for_base()}
        for label, observations in self._seen_at(site, wanted).items():
            facts, known = self._facts[label], _evidence_in(observations)
            has_passed = any(one.has_passed for one in observations)
            self._facts[label] = facts = replace(facts, has_passed_at_base=has_passed)
            if facts.here.runs and known.runs >= (MANY_RUNS if known.is_mixed else wanted[label]):
                self._facts[label] = replace(facts, base=known)
                del wanted[label]
        if not wanted:
            return
        # The others are dependencies, which are built through these.
        runs = {label: wanted[label] for label in self._requested if label in wanted}
        trial = self._trial(site, self._with_spare_runs(runs or wanted), f"at the base, {commit[:12]}")
        for label in wanted:
            evidence = trial.evidence(label, is_test=label in self._tests)
            self._facts[label] = replace(self._facts[label], base=evidence)
            self._logs[label]["base"] = trial.log_of(label)

    def repeat_unsteady(self, site: Site) -> None:
        """Run the tests that may be flaky many more times in the user's checkout."""
        labels = [label for label, facts in self._facts.items() if verdicts.needs_more_runs(facts)]
        if not labels:
            return
        trial = self._trial(site, dict.fromkeys(labels[:_MOST_REPEATED], MANY_RUNS), "here again")
        for label in labels:
            facts, more = self._facts[label], trial.evidence(label, is_test=True)
            # A few runs cannot show that a rate has stayed as it was.
            self._facts[label] = replace(facts, here=facts.here.plus(more) if more.runs else NO_RESULT)

    def findings(self) -> list[Finding]:
        """Judge each failure, and return the gravest first."""
        found = []
        for label, facts in self._facts.items():
            verdict, remark = verdicts.judge(facts)
            found.append(
                Finding(
                    self._targets[label], verdict, verdicts.evidence_line(facts, remark), self._logs[label]
                )
            )
        return sorted(found, key=lambda finding: verdicts.VERDICTS.index(finding.verdict))

    def _trial(self, site: Site, runs: Mapping[str, int], where: str) -> Trial:
        count = f"{len(runs):,} target{'' if len(runs) == 1 else 's'}"
        trial = site.run(runs, f"Running {count} {where}", self._listener)
        if not (trial.is_usable or trial.missing):
            self._listener.warn(
                f"The trial {where} gave no result. {trial.result.message} Its log is in {trial.folder}"
            )
        return trial

    def _initial_facts(self, target: Target) -> FailureFacts:
        # A flake on this very code may be the change's doing.
        observations = self._timelines[target.label].observations if target.label in self._timelines else []
        elsewhere = Timeline(
            target.label, [one for one in observations if one.run.commit != self._run.entry.commit]
        )
        names = [case.name for case in target.failed_cases]
        return FailureFacts(
            NO_RESULT, NO_RESULT, names, has_flaked=bool(elsewhere.flakes), is_same_code=self._is_same_code
        )

    def _runs_needed(self, label: str) -> int:
        facts = self._facts[label]
        is_unsteady = facts.here.runs and (facts.has_flaked or not facts.here.always_fails)
        return MANY_RUNS if is_unsteady else FEW_RUNS

    def _with_spare_runs(self, runs: Mapping[str, int]) -> dict[str, int]:
        """Give many runs to the quickest tests too, and keep the number of such tests within the limit."""
        many = [label for label, count in runs.items() if count == MANY_RUNS]
        steady = (
            label for label, count in runs.items() if count == FEW_RUNS and self._facts[label].here.runs
        )
        spare = float(_SPARE_SECONDS)
        for label in sorted(steady, key=self._seconds_per_run):
            spare -= MANY_RUNS * self._seconds_per_run(label)
            if spare >= 0:
                many.append(label)
        return dict.fromkeys(runs, FEW_RUNS) | dict.fromkeys(many[:_MOST_REPEATED], MANY_RUNS)

    def _seconds_per_run(self, label: str) -> float:
        return max(_LEAST_SECONDS, self._targets[label].seconds / self._facts[label].here.runs)

    def _seen_at(self, site: Site, labels: Collection[str]) -> dict[str, list[Observation]]:
        """Return the tests' outcomes in the history's recent runs of a site's code, under its conditions."""
        conditions = (site.config.tree().id, site.fingerprint, self._run.entry.image)
        oldest = time.time_ns() - REUSE_HOURS * 3600 * 10**9
        return {
            label: [
                one
                for one in timeline.observations
                if one.run.conditions == conditions and one.run.started_ns > oldest
            ]
            for label, timeline in self._timelines.items()
            if label in labels
        }

    def _read_timelines(self) -> dict[str, Timeline]:
        if not self._past.entries:
            return {}
        labels = list(self._targets)[:_MOST_LOOKED_UP]
        return timelines(self._past.history, labels, most_runs=_RUNS_SEARCHED)


def _evidence_in(observations: Sequence[Observation]) -> Evidence:
    total = Evidence("built", is_reused=True)
    for _, outcome in observations:
        if outcome.runs and outcome.symptoms is not None:
            total = total.plus(
                Evidence("built", outcome.runs, outcome.failed_runs, Counter(outcome.symptoms))
            )
    return total
