"""Choosing one test's next probe, or its verdict: first along a line of commits, then inside a merge."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfci.features.bisect.search.line import Contradiction, Method, advise_on_line, runs_in
from tfci.features.bisect.search.model import (
    DEEP_NESTING,
    Advice,
    Range,
    Sample,
    SearchOutcome,
    SearchState,
    short,
)

_IF_FLAKY = "If the test is flaky, go on with `tfci bisect --resume --flaky`."
_NO_START = "The merge that changed it brought in a branch that is no different where it starts."


@dataclass(frozen=True)
class GraphSearch:
    """Applies the binary or the Bayesian search to a commit graph. It keeps no state besides the samples."""

    commits: Range
    samples: Sequence[tuple[str, Sample]]  # With their commits, in the order in which they were taken.
    method: Method
    presumed: Collection[str] = ()  # The commits whose outcome gives way to what those around them show.

    def state(self) -> SearchState:
        """Return what the samples show. After a mixed one, or a contradiction, the search is flaky."""
        try:
            if not self.method.flaky and any(sample.passes for _, sample in self.samples):
                raise Contradiction
            return self._search(self.commits.line, (), depth=0)
        except Contradiction:
            return replace(self, method=replace(self.method, flaky=True)).state()

    def _search(self, line: Sequence[str], cleared: tuple[str, ...], depth: int) -> SearchState:
        """Search one line. A commit is named only when each of its parents differs from it.

        `cleared` are the commits before the merges around this line.
        """
        advice = self._advise(line, confirm=False)
        found = self._to_state(line, advice, cleared)
        if advice.verdict != "culprit":
            return found
        parent, commit = line[advice.candidates[0] - 1], line[advice.candidates[0]]
        cleared = (*cleared, parent)
        # On each of these short lines, the change comes either with the merged branch's tip or after it.
        forks = [[parent, tip, commit] for tip in self.commits.parents(commit) if tip != parent]
        for fork in forks:
            advice = self._advise(fork, confirm=False)
            side = _combined(self._to_state(fork, advice, cleared), found)
            if side.next_commit:
                return side
            if (side.verdict, side.candidates) != ("culprit", [commit]):
                return self._search_branch(line, fork, side, cleared, depth + 1)
            found = replace(found, confidence=side.confidence)
        if self.method.flaky:  # Its confidence takes the place of the confirming runs.
            return found
        for one in (line, *forks):
            state = self._to_state(one, self._advise(one, confirm=True), cleared[:-1])
            if (state.verdict, state.candidates) != ("culprit", [commit]):
                return state
        return found

    def _search_branch(
        self,
        outer: Sequence[str],
        fork: Sequence[str],
        side: SearchState,
        cleared: tuple[str, ...],
        depth: int,
    ) -> SearchState:
        """Search the branch that a merge brought in, whose tip is like the merge, or gives no result."""
        _, tip, merge = fork
        lines = self.commits.lines_to(tip, cleared, longest=depth >= DEEP_NESTING)
        for line in lines if side.verdict in ("culprit", "ambiguous") else ():
            if side.verdict == "ambiguous":
                line = [*line, merge]
            if len(line) > 1:
                within = self._search(line, cleared, depth)
                is_answer = within.verdict in ("culprit", "ambiguous") and within.message != _NO_START
                if within.next_commit or is_answer:
                    return _combined(within, side)
        # With no lines, the merge took in an older change that was taken back, which may hide a later one.
        candidates = self.commits.between(merge if lines else outer[-1], cleared)
        return replace(side, verdict="ambiguous", candidates=candidates, message=_NO_START, problem=None)

    def _advise(self, line: Sequence[str], *, confirm: bool) -> Advice:
        runs = self._runs_in_order(line) if self.presumed and not self.method.flaky else self._runs
        return advise_on_line(line, runs, self.method, confirm=confirm)

    def _runs_in_order(self, line: Sequence[str]) -> list[tuple[str, SearchOutcome]]:
        """Return a line's runs. A presumed one is good before a pass, and bad after a failure."""
        good, bad = SearchOutcome.GOOD, SearchOutcome.BAD
        at = {commit: index for index, commit in enumerate(line[::-1] if self.method.is_fix else line)}
        runs = [(commit, outcome) for commit, outcome in self._runs if commit in at]
        last_pass = max(
            (at[one] for one, seen in runs if seen == good and one not in self.presumed), default=0
        )
        failures = (at[one] for one, seen in runs if seen == bad and at[one] >= last_pass)
        first_failure = min(failures, default=len(line))

        def in_order(commit: str, outcome: SearchOutcome) -> SearchOutcome:
            if commit not in self.presumed or outcome == SearchOutcome.SKIP:
                return outcome
            if at[commit] < last_pass:
                return good
            return bad if at[commit] > first_failure else outcome

        return [(commit, in_order(commit, outcome)) for commit, outcome in runs]

    @cached_property
    def _runs(self) -> list[tuple[str, SearchOutcome]]:
        good, bad = self._ends(self.commits.line)
        outcomes = {(commit, sample.outcome) for commit, sample in self.samples}
        # Another failure may hide the one that is looked for, unless it was there all along.
        other_is_good = self.method.is_good_end_given and (good, "other") in outcomes
        hang_is_bad = (bad, "hang") in outcomes
        return [
            (commit, outcome)
            for commit, sample in self.samples
            for outcome in runs_in(sample, other_is_good=other_is_good, hang_is_bad=hang_is_bad)
        ]

    def _ends(self, line: Sequence[str]) -> tuple[str, str]:
        """Return a line's good end and its bad one."""
        return (line[-1], line[0]) if self.method.is_fix else (line[0], line[-1])

    def _to_state(self, line: Sequence[str], advice: Advice, cleared: tuple[str, ...]) -> SearchState:
        candidates = [line[at] for at in advice.candidates]
        if advice.verdict == "ambiguous":
            last, before = line[max(advice.candidates)], line[min(advice.candidates) - 1]
            candidates = self.commits.between(last, (*cleared, before))
        return SearchState(
            line=line,
            chances=advice.chances,
            candidates=candidates,
            next_commit=None if advice.probe is None else line[advice.probe],
            probes_left=advice.probes_left,
            verdict=advice.verdict,
            confidence=advice.confidence,
            flaky=self.method.flaky,
            message=self._describe_problem(line, advice),
            next_runs=advice.runs,
            problem=advice.problem,
        )

    def _describe_problem(self, line: Sequence[str], advice: Advice) -> str:
        good, bad = self._ends(line)
        if advice.problem == "bad-end-passes":
            if self.method.flaky:
                return f"Every run passed, at the bad end, {short(bad)}, too. Check --bad and what is run."
            return f"The bad end, {short(bad)}, passes. Check --bad and what is run. {_IF_FLAKY}"
        if advice.problem == "good-end-fails":
            failed = [sample for commit, sample in self.samples if commit == good] or [self.samples[-1][1]]
            subject = "Every run failed, and the good end" if self.method.flaky else "The good end"
            quoted = f"\n{failed[-1].error}" if failed[-1].error else ""
            return (
                f"{subject}, {short(good)}, fails: {failed[-1].reason}. Check --good and what is run.{quoted}"
            )
        if advice.problem == "end-skipped":
            commit, sample = next(
                (commit, sample)
                for commit, sample in self.samples[::-1]
                if commit in (good, bad) and sample.outcome not in ("good", "bad")
            )
            end = "good" if commit == good else "bad"
            message = f"The {end} end, {short(commit)}, gives no result: {sample.reason}."
            if end == "bad" and "build failed" in sample.reason:
                message += " To look for a build break, pass --symptom build."
            return message
        return ""


def _combined(inner: SearchState, outer: SearchState) -> SearchState:
    """Return a state that holds only if an earlier search was right too."""
    if inner.confidence and outer.confidence:
        return replace(inner, confidence=inner.confidence * outer.confidence)
    return inner
