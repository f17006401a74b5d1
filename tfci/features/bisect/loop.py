"""One search from start to result: choose a commit, probe it, write it in the journal, and repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from tfci.features.bisect import resolving
from tfci.features.bisect.evidence import Evidence
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.judging import Undecidable
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.metric.search import MetricSearch
from tfci.features.bisect.probing import Prober
from tfci.features.bisect.result import BisectResult, combine, notes_on
from tfci.features.bisect.search import binary
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import RUNS_ONLY, WHOLE, Probe, Range, SearchState, measure_costs
from tfci.features.bisect.search.per_test import PerTestSearch, next_search, probe_of_failures
from tfci.features.bisect.search.signatures import with_other_failures
from tfci.features.bisect.spec import WHEEL_SIZE, BisectSpec, ProbeTargets, SearchOptions
from tfci.features.bisect.subjects.base import ProbeTask, Subject
from tfci.features.rerun.lookup import PastRuns
from tfci.system import signals

# Stands among the unexplained tests for a failure that is no target's.
_THE_BUILD = "(the build)"


class Search:
    """The search of one subject, with its journal. The spec has the secrets that the journal leaves out."""

    def __init__(
        self,
        subject: Subject,
        spec: BisectSpec,
        journal: Journal,
        listener: BisectListener,
        journals: list[Journal] | None = None,
    ) -> None:
        self.subject, self.spec, self.journal, self._listener = subject, spec, journal, listener
        self._journals = journals or []  # Those of the whole bisection, whose probes share their numbers.
        self._journals.append(journal)
        self._range_from = cache(self._commits_between)
        self._good_ends = subject.good_ends()
        self._announced: set[str] = set()
        self.prober = Prober(subject, spec)
        self._evidence = Evidence(spec, journal)
        self.stopped_because = ""  # Why it has no verdict.

    def beside(self, subject: Subject, spec: BisectSpec, journal: Journal) -> "Search":
        """Return another search of the same bisection."""
        return Search(subject, spec, journal, self._listener, self._journals)

    def run(self) -> None:
        """Probe until there is a verdict, or a reason to stop."""
        try:
            self.stopped_because = self._probe_to_the_end()
        except Undecidable as reason:
            self.stopped_because = "\n".join([str(reason), *self.subject.hints_for(None)])

    def result(self) -> BisectResult:
        """Return what the probes so far show."""
        subject = self.subject
        result = subject.add_details(self._combined(self._states()), self.targets())
        state = result.state
        if self.stopped_because:
            state = replace(state, verdict="undecided", message=self.stopped_because)
        elif state.problem:
            state = replace(state, message="\n".join([state.message, *subject.hints_for(state.problem)]))
        if self.spec.metric == WHEEL_SIZE and not self.stopped_because:
            result = self.prober.wheels.add_comparisons(result, self._listener)
        notes = [*result.notes, *notes_on(self.spec, self._evidence.probes(), result.culprits)]
        return replace(result, state=state, notes=notes, probes=list(map(self._as_shown, result.probes)))

    @property
    def _options(self) -> SearchOptions:
        return self.journal.options

    def _commits_between(self, good: str) -> Range:
        ends = (self.spec.bad, good) if self.spec.is_fix else (good, self.spec.bad)
        return self.subject.range_between(*ends)

    def _probe_to_the_end(self) -> str:
        """Probe until every search has a verdict. If it stops before that, return the reason."""
        journal, listener, spec, subject = self.journal, self._listener, self.spec, self.subject
        subject.prepare(listener)
        commits = self._range_from(self._good_ends[0])
        if journal.relevant is None:
            journal.add_relevant(subject.relevant_commits(commits, listener) if spec.good else [])
        listener.search_started(commits.line if spec.good else (), journal.relevant or (), journal.probes)
        if spec.branch:
            listener.info(f"{spec.branch[:12]} is on another branch, so the merge base stands in for it.")
        while True:
            self._look_up_flakes()
            states = self._states()
            state = next_search(states.values())
            if state is None:
                self._run_controls(states)
                return ""
            if len(journal.probes) >= self._options.max_probes:
                more = "`tfci bisect --resume --max-probes N` goes on."
                return f"It stopped at {self._options.max_probes} probes. {more}"
            if spec.branch and not (journal.probes or spec.metric):
                state = replace(state, next_commit=commits.line[0], next_runs=self._repeats().good_end)
            self._announce_flakes(states)
            self._probe(state, [test for test, one in states.items() if one.next_commit])

    def targets(self) -> ProbeTargets | None:
        """Return the targets that each have a search, once they are known."""
        if self.spec.targets:
            return self.spec.targets
        probe = probe_of_failures(self._evidence.probes(), self.spec.bad)
        if probe is None:
            return None
        return ProbeTargets(
            tuple(label for label, one in probe.tests.items() if one.outcome != "other"), probe.step
        )

    def _look_up_flakes(self) -> None:
        targets = self.targets()
        if targets and self.journal.flaky_tests is None:
            runs = PastRuns(self.subject.config.checkout, self.subject.selection, self._listener)
            self.journal.add_flaky_tests(resolving.flaky_among(runs, targets.labels))

    def _announce_flakes(self, states: Mapping[str, SearchState]) -> None:
        for test, state in states.items():
            if state.flaky and not self._options.flaky and test not in self._announced:
                self._announced.add(test)
                self._listener.warn(
                    f"{test or 'The test'} has both passed and failed where a steady test would not. "
                    "The flaky search takes over."
                )

    def _probe(self, state: SearchState, open_tests: Sequence[str]) -> None:
        assert state.next_commit
        tasks = self.subject.ways_to_probe(self._task(state.next_commit, state.next_runs, open_tests))
        task, probe = self._first_result(state, tasks)
        with signals.shielded():
            self.journal.add_probe(replace(probe, flaky=state.flaky), with_parent=task.with_parent)
        self._listener.probe_finished(self._as_shown(probe))

    def _as_shown(self, probe: Probe) -> Probe:
        return with_other_failures(probe, self.journal.probes, self.spec.bad)

    def _run_controls(self, states: Mapping[str, SearchState]) -> None:
        for task in self.subject.controls(states, self._task("", 1, list(states))):
            means = "that commit's own settings" if task.with_own_settings else "the parent of the bump"
            self._listener.info(f"Checking the answer with {means}.")
            state = replace(next(iter(states.values())), next_runs=task.runs)
            _, probe = self._first_result(state, [task])
            with signals.shielded():
                self.journal.add_control(probe)
            self._listener.probe_finished(probe)

    def _task(self, commit: str, runs: int, tests: Sequence[str]) -> ProbeTask:
        targets = self.targets()
        narrowed = targets and replace(targets, labels=tuple(tests))
        return ProbeTask(commit, runs, narrowed, self._options.probe_timeout)

    def _first_result(self, state: SearchState, tasks: Sequence[ProbeTask]) -> tuple[ProbeTask, Probe]:
        """Try one commit in each of some ways, until one gives a result. If none does, return the first."""
        commit = tasks[0].commit
        earlier = [probe for journal in self._journals for probe in (*journal.probes, *journal.controls)]
        self._listener.probe_started(state, self.subject.describe([commit])[commit], earlier)
        tried: list[Probe] = []
        for task in tasks:
            tried.append(self.prober.probe(task, len(earlier) + 1, self._listener))
            if self.subject.is_conclusive(tried[-1]):
                return task, replace(tried[-1], seconds=sum(probe.seconds for probe in tried))
        return tasks[0], tried[0]

    def _repeats(self) -> binary.SteadyRepeats:
        # Bazel does not build again what it has built.
        is_single = self._options.single_runs or self.spec.symptom == "build"
        return binary.SINGLE_RUNS if is_single else binary.REPEATED_RUNS

    def _is_taken_as_exact(self) -> bool:
        """Return whether one run tells a commit's number."""
        is_of_build = self.spec.metric == WHEEL_SIZE or self.spec.symptom == "build"
        return self._options.single_runs or (is_of_build and not self._options.flaky)

    def _states(self) -> dict[str, SearchState]:
        options, evidence, targets = self._options, self._evidence.probes(), self.targets()
        method = Method(
            flaky=options.flaky,
            repeats=self._repeats(),
            confidence=options.confidence,
            costs=RUNS_ONLY if options.single_runs else measure_costs(evidence),
            is_fix=self.spec.is_fix,
            is_good_end_given=not self.spec.steps_back,
            relevant=set(self.journal.relevant or ()),
        )
        if self.spec.metric:
            ends = (self._good_ends, self.spec.bad)
            search = MetricSearch(self._range_from, *ends, method, self._is_taken_as_exact(), evidence)
            return {WHOLE: search.state()}
        searches = PerTestSearch(self._range_from, self._good_ends, self.spec.bad, method)
        known_flaky = () if options.single_runs else self.journal.flaky_tests or ()
        return searches.states(targets.labels if targets else (), evidence, known_flaky)

    def _combined(self, states: Mapping[str, SearchState]) -> BisectResult:
        spec, probes = self.spec, self._evidence.probes()
        cleared = {test for test, state in states.items() if self.subject.clears(test, state)}
        states = {
            test: self.subject.withdraw_if_doubtful(test, state, probes) for test, state in states.items()
        }
        shown = probe_of_failures(probes, spec.bad)
        if error := spec.load_error or (shown.load_error if shown else ""):
            states[_THE_BUILD] = replace(next(iter(states.values())), verdict="undecided", message=error)
        result = combine(self.subject, spec, states, self.journal.probes)
        without_culprit = {test for test, state in states.items() if state.verdict != "culprit"}
        return replace(result, is_cleared=bool(cleared) and without_culprit <= cleared)
