"""A bisection from start to result: choose a commit, probe it, write it in the journal, and repeat."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from tfci.errors import Interrupted, TfciError, UsageError
from tfci.execution import locks
from tfci.execution.output_guard import sweep_without_run
from tfci.execution.results import new_id
from tfci.features.bisect import resolving
from tfci.features.bisect.evidence import Evidence
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.judging import Undecidable
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.metric.search import MetricSearch
from tfci.features.bisect.probing import Prober, remove_old_output
from tfci.features.bisect.resolving import BisectArguments
from tfci.features.bisect.result import BisectResult, combine, notes_on
from tfci.features.bisect.search import binary
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import RUNS_ONLY, WHOLE, Range, SearchState, measure_costs
from tfci.features.bisect.search.per_test import PerTestSearch, next_search, probe_of_failures
from tfci.features.bisect.snapshot import Snapshot
from tfci.features.bisect.spec import WHEEL_SIZE, BisectSpec, ProbeTargets, SearchOptions
from tfci.features.bisect.subjects.base import ProbeTask, Subject
from tfci.features.bisect.subjects.commits import Commits
from tfci.features.bisect.subjects.packages import Versions
from tfci.features.rerun.lookup import PastRuns
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.overrides import PREFIX
from tfci.runs.record_file import RUN_ID
from tfci.system import signals
from tfci.util.files import make_git_ignored_folder, remove_tree
from tfci.workspace.checkout import Checkout

_JOURNAL = "journal.jsonl"
# Stands among the unexplained tests for a failure that is no target's.
_THE_BUILD = "(the build)"


@contextmanager
def start(
    checkout: Checkout, given: BisectArguments, selection: ProfileSelection, listener: BisectListener
) -> Iterator["Bisection"]:
    """Start a new bisection, and hold its lock. An unfinished one is moved aside."""
    with locks.bisect_lock(checkout):
        resolved = resolving.resolve(checkout, given, selection, listener)
        folder = _state_folder(checkout)
        if _is_worth_keeping(folder / _JOURNAL):
            kept = folder.with_name("bisect-previous")
            remove_tree(kept)
            folder.rename(kept)
            Snapshot(kept).discard_if_private(resolved.config.new_masker())
            listener.warn(
                f"An unfinished bisection was moved to {kept}. Move it back to {folder.name} to resume it."
            )
        remove_tree(folder)
        remove_old_output(resolved.config)
        Snapshot(folder).take(resolved.config, resolved.spec)
        journal = Journal.create(folder / _JOURNAL, resolved.masked, is_masked=resolved.holds_secrets)
        yield Bisection(_subject(checkout, resolved.spec, selection), resolved.spec, journal, listener)


@contextmanager
def resume(
    checkout: Checkout, given: BisectArguments | None, selection: ProfileSelection, listener: BisectListener
) -> Iterator["Bisection"]:
    """Open the last bisection, and hold its lock. `given` is its command line, if that was repeated."""
    with locks.bisect_lock(checkout):
        journal = Journal.open(_state_folder(checkout) / _JOURNAL)
        repeated = resolving.resolve(checkout, given, selection, listener) if given else None
        if given is None:
            resolving.check_variables(checkout, journal.spec, selection.environ)
        resumed = resolving.resume(journal.spec, is_masked=journal.is_masked, repeated=repeated)
        snapshot = Snapshot(journal.path.parent)
        if not snapshot.is_taken:
            listener.info(
                "The copies of your files went with the search, so the probes get them as they are now."
            )
            snapshot.discard()
            snapshot.take(compose(checkout, _selection_of(resumed, selection)), resumed)
        elif changed := snapshot.changed_overlay(checkout.root):
            listener.warn(
                f"The probes still get {changed[0]} as it was at the start. For the new one, start again."
            )
        yield Bisection(_subject(checkout, resumed, selection), resumed, journal, listener)


class Bisection:
    """A bisection with its journal. The spec has the secrets that the journal leaves out."""

    def __init__(
        self, subject: Subject, spec: BisectSpec, journal: Journal, listener: BisectListener
    ) -> None:
        self._subject, self._spec, self._journal, self._listener = subject, spec, journal, listener
        self._range_from = cache(self._commits_between)
        self._good_ends = subject.good_ends()
        self._announced: set[str] = set()
        self._prober = Prober(subject, spec)
        self._evidence = Evidence(spec, journal)

    @property
    def config(self) -> Config:
        """The configuration in the user's own checkout."""
        return self._subject.config

    @property
    def options(self) -> SearchOptions:
        return self._journal.options

    def run(self, options: SearchOptions) -> BisectResult:
        """Search until there is a verdict. However this ends, the listener gets a result."""
        self._listener.search_opened(self._subject.config, self._id(), self._spec)
        if options != self._journal.options:
            self._journal.add_options(options)
        try:
            message = self._search()
        except Undecidable as reason:
            message = "\n".join([str(reason), *self._subject.hints_for(None)])
        except (TfciError, Interrupted):
            with signals.shielded():
                self._finish("It was cut short. `tfci bisect --resume` goes on from here.")
            raise
        return self._finish(message)

    def _id(self) -> str:
        """Return the search's ID in the history, which is kept beside the journal."""
        file = self._journal.path.with_name("id")
        if not (file.exists() and RUN_ID.fullmatch(file.read_text(errors="replace"))):
            file.write_text(new_id())
        return file.read_text()

    def _commits_between(self, good: str) -> Range:
        ends = (self._spec.bad, good) if self._spec.is_fix else (good, self._spec.bad)
        return self._subject.range_between(*ends)

    def _search(self) -> str:
        """Probe until every search has a verdict. If it stops before that, return the reason."""
        journal, listener, spec, subject = self._journal, self._listener, self._spec, self._subject
        for folder in (subject.config.output, subject.output):
            make_git_ignored_folder(folder)
        subject.config.checkout.claim_cache_dir()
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
                journal.add_verdict(self._result(states).state.verdict)
                return ""
            if len(journal.probes) >= self.options.max_probes:
                more = "`tfci bisect --resume --max-probes N` goes on."
                return f"It stopped at {self.options.max_probes} probes. {more}"
            if spec.branch and not (journal.probes or spec.metric):
                state = replace(state, next_commit=commits.line[0], next_runs=self._repeats().good_end)
            self._announce_flakes(states)
            self._probe(state, [test for test, one in states.items() if one.next_commit])

    def _targets(self) -> ProbeTargets | None:
        """Return the targets that each have a search, once they are known."""
        if self._spec.targets:
            return self._spec.targets
        probe = probe_of_failures(self._evidence.probes(), self._spec.bad)
        if probe is None:
            return None
        return ProbeTargets(
            tuple(label for label, one in probe.tests.items() if one.outcome != "other"), probe.step
        )

    def _look_up_flakes(self) -> None:
        targets = self._targets()
        if targets and self._journal.flaky_tests is None:
            runs = PastRuns(self._subject.config.checkout, self._subject.selection, self._listener)
            self._journal.add_flaky_tests(resolving.flaky_among(runs, targets.labels))

    def _announce_flakes(self, states: Mapping[str, SearchState]) -> None:
        for test, state in states.items():
            if state.flaky and not self.options.flaky and test not in self._announced:
                self._announced.add(test)
                self._listener.warn(
                    f"{test or 'The test'} has both passed and failed where a steady test would not. "
                    "The flaky search takes over."
                )

    def _probe(self, state: SearchState, open_tests: Sequence[str]) -> None:
        earlier, commit, targets = self._journal.probes, state.next_commit, self._targets()
        assert commit
        self._listener.probe_started(state, self._subject.describe([commit])[commit], earlier)
        narrowed = targets and replace(targets, labels=tuple(open_tests))
        task = ProbeTask(commit, state.next_runs, narrowed, self.options.probe_timeout)
        probe = self._prober.probe(task, len(earlier) + 1, self._listener)
        with signals.shielded():
            self._journal.add_probe(replace(probe, flaky=state.flaky))
        self._listener.probe_finished(probe)

    def _repeats(self) -> binary.SteadyRepeats:
        # Bazel does not build again what it has built.
        is_single = self.options.single_runs or self._spec.symptom == "build"
        return binary.SINGLE_RUNS if is_single else binary.REPEATED_RUNS

    def _is_taken_as_exact(self) -> bool:
        """Return whether one run tells a commit's number."""
        is_of_build = self._spec.metric == WHEEL_SIZE or self._spec.symptom == "build"
        return self.options.single_runs or (is_of_build and not self.options.flaky)

    def _states(self) -> dict[str, SearchState]:
        options, evidence, targets = self.options, self._evidence.probes(), self._targets()
        method = Method(
            flaky=options.flaky,
            repeats=self._repeats(),
            confidence=options.confidence,
            costs=RUNS_ONLY if options.single_runs else measure_costs(evidence),
            is_fix=self._spec.is_fix,
            is_good_end_given=not self._spec.steps_back,
            relevant=set(self._journal.relevant or ()),
        )
        if self._spec.metric:
            ends = (self._good_ends, self._spec.bad)
            search = MetricSearch(self._range_from, *ends, method, self._is_taken_as_exact(), evidence)
            return {WHOLE: search.state()}
        searches = PerTestSearch(self._range_from, self._good_ends, self._spec.bad, method)
        known_flaky = () if options.single_runs else self._journal.flaky_tests or ()
        return searches.states(targets.labels if targets else (), evidence, known_flaky)

    def _result(self, states: Mapping[str, SearchState]) -> BisectResult:
        spec, probes = self._spec, self._evidence.probes()
        states = {
            test: self._subject.withdraw_if_doubtful(test, state, probes) for test, state in states.items()
        }
        shown = probe_of_failures(probes, spec.bad)
        if error := spec.load_error or (shown.load_error if shown else ""):
            states[_THE_BUILD] = replace(next(iter(states.values())), verdict="undecided", message=error)
        return combine(self._subject, spec, states, self._journal.probes)

    def _finish(self, stopped_because: str) -> BisectResult:
        subject = self._subject
        result = subject.add_details(self._result(self._states()), self._targets())
        state = result.state
        if stopped_because:
            state = replace(state, verdict="undecided", message=stopped_because)
        elif state.problem:
            state = replace(state, message="\n".join([state.message, *subject.hints_for(state.problem)]))
        if self._spec.metric == WHEEL_SIZE and not stopped_because:
            result = self._prober.wheels.add_comparisons(result, self._listener)
        notes = list(notes_on(self._spec, self._evidence.probes(), result.culprits))
        result = self._prober.masker.data(replace(result, state=state, notes=notes))
        self._listener.search_finished(result, subject.output)
        subject.finish(has_verdict=not stopped_because)
        sweep_without_run(subject.config, self._listener)
        if not stopped_because:
            Snapshot(self._journal.path.parent).discard_if_private(self._prober.masker)
        return result


def _selection_of(spec: BisectSpec, given: ProfileSelection) -> ProfileSelection:
    # The overrides are in the spec, so that a resume in another terminal has the same ones.
    environ = {name: value for name, value in given.environ.items() if not name.startswith(PREFIX)}
    return ProfileSelection(spec.profiles, spec.overrides, environ, use_replacements=True)


def _subject(checkout: Checkout, spec: BisectSpec, selection: ProfileSelection) -> Subject:
    snapshot, selection = Snapshot(_state_folder(checkout)), _selection_of(spec, selection)
    if spec.package:
        return Versions(checkout, spec, spec.package, snapshot, selection)
    return Commits(checkout, spec, snapshot, selection)


def _state_folder(checkout: Checkout) -> Path:
    return checkout.state_dir / "bisect"


def _is_worth_keeping(path: Path) -> bool:
    """Return whether a journal is unfinished and got past the ends, or cannot be read."""
    try:
        journal = Journal.open(path)
    except UsageError:
        return path.exists()
    return len(journal.probes) > 2 and not journal.finished
