"""Telling the dependency's part in a failure from that of the bump's other changes.

A *control* is a probe that holds the bump's parent, and so leaves those other changes out.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.features.bisect.dependencies.bumps import Bumps
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.result import Culprit
from tfci.features.bisect.search import signatures
from tfci.features.bisect.search.model import WHOLE, Probe, Problem, SearchState, Signature, short
from tfci.features.bisect.spec import BisectSpec
from tfci.workspace import git

# A control of a flaky test gets the runs with which it misses the failure this seldom, up to a limit.
_CHANCE_OF_A_MISS, _MOST_CONTROL_RUNS = 0.01, 64
# No commit of the dependency is named for a number unless its whole range makes this part of the bump's step.
_LEAST_SHARE = 0.5


@dataclass(frozen=True)
class Findings:
    """What the probes and the controls inside one bump show."""

    name: str  # The dependency's.
    history: Path  # Where git has its commits.
    culprit: Culprit  # The bump, as the outer search has named it.
    bumps: Bumps
    goes_back: bool  # The new pin is an ancestor of the old one.
    spec: BisectSpec
    journal: Journal
    is_copy_used: bool  # Nothing shows that for a script or a command, if the override makes no difference.
    seen: Mapping[str, Sequence[Signature]]  # How each test failed in the outer search.

    @property
    def old_end(self) -> str:
        """The end that stands for the old pin."""
        return self.spec.good if self.new_end == self.spec.bad else self.spec.bad

    @property
    def new_end(self) -> str:
        older, newer = (
            (self.spec.bad, self.spec.good) if self.spec.is_fix else (self.spec.good, self.spec.bad)
        )
        return older if self.goes_back else newer

    def missing_controls(self, states: Mapping[str, SearchState]) -> dict[str, int]:
        """Return the commits that still need a control, each with its number of runs."""
        done = {probe.commit for probe in self.journal.controls}
        needed = [commit for state in states.values() for commit in self._commits_to_control(state)]
        runs = max(self._runs_to_see_failure(test) if state.flaky else 1 for test, state in states.items())
        return {commit: runs for commit in needed if commit not in done}

    def fails_otherwise(self, probe: Probe) -> bool:
        """Return whether every test fails in a way that may hide what the outer search saw."""
        return all(self._hides_failure([probe], probe.commit, test) for test in probe.tests or [WHOLE])

    def clears(self, test: str, state: SearchState) -> bool:
        """Return whether the pin is shown to make no difference, with the bump or with its parent."""
        if not (self.is_copy_used and self._is_same_at_both_ends(state)):
            return False
        return self._is_as_before(self.old_end, test) and self._is_as_before(self.new_end, test)

    def qualified(self, test: str, state: SearchState, probes: Sequence[Probe]) -> SearchState:
        """Return a search's state in the terms of the bump, and withdraw a commit that is not proven."""
        if state.verdict == "culprit" and self._hides_failure(probes, self.spec.bad, test):
            message = (
                f"With tfci's copy of {self.name} at {short(self.spec.bad)}, it fails in another way than it "
                f"did in the search that found {self._bump}. So no commit of {self.name} is named. "
                "To say which failures count, start again with --match REGEX."
            )
            return replace(state, verdict="undecided", message=message)
        if message := self._on_inseparable_changes(state):
            return replace(_without_steps(state), verdict="ambiguous", message=message)
        if message := self._on_small_share(state):
            return replace(_without_steps(state), verdict="undecided", message=message)
        if state.verdict == "ambiguous" and not state.message:
            return replace(state, message=self._on_skips(state, probes))
        if self._is_same_at_both_ends(state):
            return replace(state, message=self._on_same_ends(test, state), problem=None, flaky=False)
        if state.verdict == "no-culprit" and not (state.problem or self.spec.metric):
            # The outer search has seen the bump change this test, so it was not flaky all along.
            return replace(state, message="It fails about as often at both ends.", flaky=False)
        return state

    def hints_for(self, problem: Problem | None) -> Iterator[str]:
        if problem is None:
            return
        last = self.journal.probes[-1]
        is_at_new_end = problem == ("good-end-fails" if self._bump_fixes else "bad-end-passes")
        if problem == "end-skipped":
            is_at_new_end = last.commit == self.new_end
            yield from filter(None, [last.error])
        if is_at_new_end:
            yield f"That is the new pin itself, so tfci's copy of {self.name} may differ from the real one."
        elif problem == "end-skipped":
            yield f"The parent of {self._bump} gives none there either."
        elif self.spec.branch:
            yield "The two pins are on different branches, and their merge base stands in for the old one."

    def notes_on(self, culprits: Sequence[Culprit]) -> Iterator[str]:
        """Yield what part the bump plays in each of the dependency's culprits."""
        if culprits and self.goes_back:
            yield f"{self._bump} takes {self.name} back to an older commit, and so loses this one."
        for culprit in culprits:
            commit = self._first_as_bumped(culprit.commit.sha)
            if commit in self.journal.with_parent:
                yield (
                    f"{short(commit)} of {self.name} cannot be judged with {self._bump}, so it was tested "
                    "with that commit's parent."
                )
            elif any(self._is_as_before(commit, test) for test in culprit.tests or [WHOLE]):
                together, alone = ("pass", "fails") if self._bump_fixes else ("fail", "passes")
                yield (
                    f"Only the two changes together {together}: with the parent of {self._bump}, "
                    f"{short(commit)} of {self.name} {alone}."
                )

    @property
    def _bump(self) -> str:
        return short(self.bumps.commit)

    @property
    def _bump_fixes(self) -> bool:
        return self.bumps.subject.is_fix

    def _hides_failure(self, probes: Sequence[Probe], commit: str, test: str) -> bool:
        """Return whether a commit has another failure than the outer search saw, which may hide that."""
        ours, seen = signatures.signature_at(probes, commit, test), self.seen.get(test)
        if not (ours and seen) or any(map(signatures.is_erratic, seen)):
            return False
        is_passing = commit != self.spec.bad and any(signatures.passes_cases(ours, one) for one in seen)
        return not is_passing and all(signatures.is_other(ours, one) for one in seen)

    def _commits_to_control(self, state: SearchState) -> list[str]:
        if self._is_same_at_both_ends(state):
            return [self.old_end, self.new_end]
        if state.verdict == "culprit" and not self.spec.metric and self.bumps.has_other_changes:
            commit = self._first_as_bumped(state.candidates[0])
            return [] if commit in self.journal.with_parent else [commit]
        return []

    def _first_as_bumped(self, change: str) -> str:
        """Return the commit beside a change that is on the side of the new pin."""
        return git.parents(self.history, change)[0] if self.goes_back else change

    def _runs_to_see_failure(self, test: str) -> int:
        samples = [(probe.commit, sample) for probe in self.journal.probes if (sample := probe.sample(test))]
        failing = {commit for commit, sample in samples if sample.outcome == "bad"}
        judged = [one for commit, one in samples if commit in failing and one.outcome in ("good", "bad")]
        failures = sum(one.runs - one.passes for one in judged if one.outcome == "bad")
        rate = (failures + 1) / (sum(one.runs for one in judged) + 2)  # Laplace's rule, for few runs.
        return min(math.ceil(math.log(_CHANCE_OF_A_MISS, 1 - rate)), _MOST_CONTROL_RUNS)

    def _is_as_before(self, commit: str, test: str) -> bool:
        """Return whether a commit's control has the result that the test had before the bump."""
        return self._control_of(commit, test) == ("bad" if self._bump_fixes else "good")

    def _control_of(self, commit: str, test: str) -> str:
        samples = (probe.sample(test) for probe in self.journal.controls if probe.commit == commit)
        return next((sample.outcome for sample in samples if sample and not sample.is_missing), "skip")

    def _is_same_at_both_ends(self, state: SearchState) -> bool:
        """Return whether the bump behaves with the old pin as it does with the new one."""
        as_bumped = "bad-end-passes" if self._bump_fixes else "good-end-fails"
        if self.spec.metric or self.spec.branch or self.old_end in self.journal.with_parent:
            return False
        return state.verdict == "no-culprit" and state.problem in (None, as_bumped)

    def _on_same_ends(self, test: str, state: SearchState) -> str:
        verb = "passes" if self._bump_fixes else "fails"
        fact = f"{self._bump} {verb} with the old commit of {self.name} too."
        if self.clears(test, state):
            return f"{fact} So the cause is one of its other changes, such as a patch."
        if not self._is_as_before(self.old_end, test):
            return f"{fact} Nor does its parent give the result that it had before, with tfci's copy."
        if not self._is_as_before(self.new_end, test):
            # As when the bump drops a patch that the dependency has taken in, or expects its new output.
            result = verb if self._control_of(self.new_end, test) in ("good", "bad") else "gives no result"
            return (
                f"{fact} But its parent {result} with the new commit, so its other changes may only fit it "
                f"to that one. The cause may be among them, or in {self.name}."
            )
        return (
            f"{fact} Either the cause is one of its other changes, or what is run does not use tfci's copy."
        )

    def _on_inseparable_changes(self, state: SearchState) -> str:
        """Return a message if a change was seen only between probes that held different outer commits."""
        with_parent = self.journal.with_parent
        for old, new in self._sides_of_changes(state):
            if (old in with_parent) != (new in with_parent):
                return (
                    f"It changes between {short(old)} and {short(new)} of {self.name}. One of them cannot "
                    f"be judged with {self._bump}, and was tested with its parent. So the two changes "
                    "can only be tested together, and either may be the cause."
                )
        return ""

    def _sides_of_changes(self, state: SearchState) -> list[tuple[str, str]]:
        if state.measurements:
            return [(step.old, step.new) for step in state.measurements.steps]
        if state.verdict != "culprit":
            return []
        commit = state.candidates[0]
        before = [state.line[state.line.index(commit) - 1], *git.parents(self.history, commit)]
        return [(parent, commit) for parent in before]

    def _on_small_share(self, state: SearchState) -> str:
        found, step = state.measurements, self.culprit.step
        if not (found and found.steps and found.whole and step):
            return ""
        share = found.whole.value / step.change.value * (-1 if self.goes_back else 1)
        if share >= _LEAST_SHARE:
            return ""
        return (
            f"The new pin of {self.name} makes only {max(share, 0):.0%} of the jump at {self._bump}. "
            "The rest comes from that commit's other changes."
        )

    def _on_skips(self, state: SearchState, probes: Sequence[Probe]) -> str:
        tried = {probe.commit for probe in probes}
        judged = {probe.commit for probe in probes if probe.outcome != "skip"}
        if not (skipped := [one for one in state.candidates if one in tried - judged]):
            return ""
        part = short(skipped[0]) if len(skipped) == 1 else f"{short(skipped[0])} to {short(skipped[-1])}"
        return f"This part of {self.name} builds with neither {self._bump} nor its parent: {part}."


def _without_steps(state: SearchState) -> SearchState:
    return replace(state, measurements=state.measurements and replace(state.measurements, steps=()))
