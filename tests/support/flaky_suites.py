"""A simulated project whose tests flake, put through the gate's own rules and its reading of a history."""

import random
from collections import Counter
from dataclasses import dataclass, replace

from tfci.features.rerun.lookup import PastRun
from tfci.features.triage import sampling, shortcuts
from tfci.features.triage.evidence import FailureFacts
from tfci.features.triage.past_evidence import PastEvidence
from tfci.features.triage.verdicts import judge
from tfci.record import NO_RESULT
from tfci.result import EXCUSED
from tfci.runs import compaction
from tfci.runs.entries import entry_of
from tfci.runs.project_history import ProjectHistory
from tfci.runs.store import HistoryStore

from support.shared_histories import SYMPTOM, git, new_record, runs

# One test in a hundred of 1,000. Those that never fail take no part in a triage.
RATES = {f"//:flaky_{number}": 0.01 + 0.29 * number / 9 for number in range(10)}


@dataclass
class Tally:
    changes: int = 0
    red: int = 0
    reruns: int = 0
    built_base: int = 0


class FlakySuite:
    """Every test runs for every change, as it would without a cache."""

    def __init__(self, project, seed, merges):
        self._choose, self._config = random.Random(seed), project.compose()
        self._local = HistoryStore(project.home / "no-history", print)
        commit = b"commit refs/heads/simulated\ncommitter a <a@example.com> 0 +0000\ndata 0\n"
        git(project.root, "fast-import", "--quiet", "--force", stdin=commit * merges)
        self._commits = git(project.root, "rev-list", "simulated").split()
        self._records, self._count, self._base = [], 0, ""
        self.reruns_on_main = 0

    def merge(self):
        """Run main's job on its next commit, and push that."""
        self._base = self._commits.pop()
        run = self._record(self._first_runs(RATES), commit=self._base)
        repeats = {}
        for label in run.failing_tests:
            seen = self._run(label)
            while sampling.needs_run_at_base_itself(seen, has_time=True):
                seen = seen.plus(self._run(label))
            repeats[label] = seen
            self.reruns_on_main += seen.runs
        trials = [self._record(repeats, commit=self._base, kind="trial")] if repeats else []
        self._records = compaction.compact([*self._records, run, *trials])
        self._history = ProjectHistory(self._local, [], self._records)

    def gate(self, tally, rates=RATES, *, has_history=True):
        """Put a change through the gate, whose tests fail at some rates."""
        run = self._record(self._first_runs(rates), commit="f" * 40)
        labels, past = run.failing_tests, None
        if labels and has_history:
            past = PastEvidence(
                self._history, self._config, PastRun(entry_of(run), run, None), self._base, labels
            )
        facts = [self._triage(label, rates[label], run, past, tally) for label in labels]
        tally.changes += 1
        tally.red += any(judge(one).verdict not in EXCUSED for one in facts)
        tally.built_base += any(not one.is_base_reused for one in facts)

    def _triage(self, label, rate, red, past, tally):
        """As the collector does. Each change is taken to reach each test."""
        facts = FailureFacts(self._run(label, rate), NO_RESULT, list(red.tests[label].symptoms))
        precedent = past and past.precedent(label)
        while not (known := precedent and shortcuts.excuse(facts, precedent, lambda: True)):
            if not sampling.needs_run(facts, "here", has_time=True):
                break
            facts = replace(facts, here=facts.here.plus(self._run(label, rate)))
        if not known:
            earlier = past.flakes(label, entry_of(self._records[0]).inputs) if past else NO_RESULT
            facts = replace(facts, base=self._run(label), earlier_flakes=earlier)
            for side in ("base", "here", "base", "here"):
                while sampling.needs_run(facts, side, has_time=True):
                    more = self._run(label, rate if side == "here" else None)
                    facts = replace(facts, **{side: getattr(facts, side).plus(more)})
        tally.reruns += facts.here.runs + facts.base.runs
        return known or facts

    def _run(self, label, rate=None):
        """Every other test has a port's number in its message."""
        outcome = runs(int(self._choose.random() < (rate or RATES[label])), 1)
        if outcome.failed_runs and int(label[-1]) % 2 == 0:
            return outcome._replace(
                symptoms=Counter([f"{SYMPTOM} on port {self._choose.randrange(32768, 61000)}"])
            )
        return outcome

    def _first_runs(self, rates):
        return {label: self._run(label, rate) for label, rate in rates.items()}

    def _record(self, tests, **fields):
        self._count += 1
        return new_record(self._count, tests, **fields)
