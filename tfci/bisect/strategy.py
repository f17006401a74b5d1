"""Choosing the next probe, or the verdict: first along a line of commits, then inside a merge."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tfci.bisect import steady
from tfci.bisect.commit_range import CommitRange
from tfci.bisect.result import Probe, SearchState
from tfci.bisect.search import Advice, Outcome, weights_for

_IF_FLAKY = "If the test is flaky, go on with `tfci bisect --resume --flaky`."
_NO_START = "The merge that broke it brought in a branch that does not pass where it starts."
_HOPELESS_SKIPS = 3


class _Contradiction(Exception):
    """The probes cannot come from a steady test."""


@dataclass(frozen=True)
class Strategy:
    """Applies the steady or the flaky search to a commit graph. It keeps no state besides the probes."""

    commits: CommitRange
    probes: Sequence[Probe]
    relevant: Collection[str]
    confidence: float
    flaky: bool

    def state(self) -> SearchState:
        """Return what the probes show. A contradiction hands the search to the flaky one."""
        try:
            return self._search(self.commits.line, ())
        except _Contradiction:
            return replace(self, flaky=True).state()

    def _search(self, line: Sequence[str], good: tuple[str, ...], inside: str = "") -> SearchState:
        """Search one line, and then the branches of the merge that it blames.

        `inside` is the merge that ends this line. `good` are the commits before the merges around it.
        """
        advice = self._advise(line, confirm=False)
        found = self._to_state(line, advice, good)
        if advice.verdict != "culprit":
            return found
        at = advice.candidates[0]
        commit, good = line[at], (*good, line[at - 1])
        for lines in self.commits.branches(commit, good) if commit != inside else ():
            tries = (self._search(branch, good, commit) for branch in lines)
            within = next(
                (one for one in tries if one.next_commit or one.verdict in ("culprit", "ambiguous")), None
            )
            if within is None:
                return replace(
                    found,
                    verdict="ambiguous",
                    candidates=self.commits.between(commit, good),
                    message=_NO_START,
                )
            if within.confidence and found.confidence:
                within = replace(within, confidence=within.confidence * found.confidence)
                found = replace(found, confidence=within.confidence)
            if within.next_commit or within.candidates != [commit]:
                return within
        return found if self.flaky else self._to_state(line, self._advise(line, confirm=True), good[:-1])

    def _advise(self, line: Sequence[str], *, confirm: bool) -> Advice:
        positions = {commit: at for at, commit in enumerate(line)}
        weights = weights_for(
            len(line) - 1, [at for commit, at in positions.items() if commit in self.relevant]
        )
        # Another failure may hide the one that is looked for, unless it was there all along.
        all_along = any(p.outcome == "other" and p.commit == self.commits.line[0] for p in self.probes)
        outcomes = {
            **{one.value: one for one in Outcome},
            "other": Outcome.GOOD if all_along else Outcome.SKIP,
        }
        evidence = [(positions[p.commit], outcomes[p.outcome]) for p in self.probes if p.commit in positions]
        if self.flaky:
            from tfci.bisect import flaky

            advice = flaky.advise(weights, evidence, confidence=self.confidence)
            seen = [outcome for _, outcome in evidence]
            unjudged = len(seen) >= _HOPELESS_SKIPS and set(seen) == {Outcome.SKIP}
            if not (unjudged or (advice.verdict == "ambiguous" and Outcome.BAD not in seen)):
                return advice
            # With no failure to weigh, see first whether the ends can be tested at all.
            ends = steady.advise(weights, [probe for probe in evidence if probe[0] in (0, len(line) - 1)])
            return ends if ends.problem == "end-skipped" or ends.probe in (0, len(line) - 1) else advice
        advice = steady.advise(weights, evidence, confirm=confirm)
        if advice.verdict == "ambiguous" and not confirm:
            advice = steady.advise(weights, evidence)
        if advice.problem == "contradiction":
            raise _Contradiction
        return advice

    def _to_state(self, line: Sequence[str], advice: Advice, good: tuple[str, ...]) -> SearchState:
        candidates = [line[at] for at in advice.candidates]
        if advice.verdict == "ambiguous":
            last, before = line[max(advice.candidates)], line[min(advice.candidates) - 1]
            candidates = self.commits.between(last, (*good, before))
        return SearchState(
            line=line,
            chances=advice.chances,
            candidates=candidates,
            next_commit=None if advice.probe is None else line[advice.probe],
            probes_left=advice.probes_left,
            verdict=advice.verdict,
            confidence=advice.confidence,
            flaky=self.flaky,
            message=self._describe_problem(line, advice),
        )

    def _describe_problem(self, line: Sequence[str], advice: Advice) -> str:
        if advice.problem == "bad-end-passes":
            return f"The bad end, {line[-1][:12]}, passes. Check --bad and what is run. {_IF_FLAKY}"
        if advice.problem == "good-end-fails":
            return f"The good end, {line[0][:12]}, fails. Check --good and what is run. {_IF_FLAKY}"
        if advice.problem == "end-skipped":
            probe = next(
                p
                for p in self.probes[::-1]
                if p.commit in (line[0], line[-1]) and p.outcome in ("skip", "other")
            )
            end = "good" if probe.commit == line[0] else "bad"
            message = f"The {end} end, {probe.commit[:12]}, gives no result: {probe.reason}."
            if end == "bad" and "build failed" in probe.reason:
                message += " To look for a build break, pass --symptom build."
            return message
        return ""
