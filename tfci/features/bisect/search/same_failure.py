"""Searching for the failure that the bad end shows, in a history that may have others.

It first finds where that failure begins, and takes any other failure for good. That costs no more probes
than a plain search, and the answer stands if the commit beside it passes. If that commit fails too:

- in other words, or with more or fewer errors, the search goes on for where that failure begins;
- in a way that goes on beside the sought failure, it does not hide that one, and the answer stands;
- in any other way, it may hide it, so every commit back to the last pass is a candidate.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tfci.features.bisect.search import signatures
from tfci.features.bisect.search.graph import GraphSearch
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import Edit, Range, Sample, SearchState, Signature, short

# After this many changes of wording, whatever is alike counts, so that a message may change at every commit.
_EXACT_REWORDINGS = 2
# After this many changes of any kind, a failure counts whatever errors it has beside the sought ones.
_EXACT_CHANGES = 3
# The flaky search need not visit the bad end, so it is run there until it fails, in batches of these sizes.
_FIRST_RUNS_AT_BAD_END, _MOST_RUNS_AT_BAD_END = 8, 64
_CASES_NAMED = 3
_USE_MATCH = "To say which failures count, pass --match REGEX. With `--match .` all that print anything do."


class _Change(NamedTuple):
    """Two commits on either side of an answer, which both fail."""

    other: str  # It does not fail as sought.
    sought: str


class _Form(NamedTuple):
    """A form that the sought failure has at some time."""

    commit: str  # One that shows it.
    part: Signature  # What is the sought failure in all that the commit shows.
    is_reworded: bool = False  # From the form before it in the search.


@dataclass(frozen=True)
class FailureSearch:
    """Applies the graph search to one failure. It keeps no state besides the samples."""

    commits: Range
    samples: Sequence[tuple[str, Sample]]
    method: Method
    edits: Mapping[str, Edit]

    def state(self) -> SearchState:
        """Return what the samples show."""
        if not self._sought:
            return self._state_without_sought()
        forms, changes = [_Form(self._bad_end, self._sought)], list[_Change]()
        while True:
            bad, wordings = self._failing_as(forms), [form.part for form in forms]
            state = self._search(bad)
            if state.next_commit or state.verdict not in ("culprit", "ambiguous"):
                return state
            change = next((one for one in self._changes(state, bad) if self._may_hide(one, wordings)), None)
            if change is None:
                return self._with_remarks(state, changes)
            earlier = self._in_other_words(change, wordings)
            if earlier is None:
                return self._state_behind(change, state, forms)
            is_reworded = not any(signatures.is_same(earlier, one) for one in wordings)
            forms.append(_Form(change.other, earlier, is_reworded))
            changes.append(change)

    @property
    def _good_end(self) -> str:
        return self.commits.line[-1 if self.method.is_fix else 0]

    @property
    def _bad_end(self) -> str:
        return self.commits.line[0 if self.method.is_fix else -1]

    def _samples_at(self, commit: str) -> list[Sample]:
        return [sample for at, sample in self.samples if at == commit]

    @cached_property
    def _failures(self) -> dict[str, Signature]:
        """How each commit fails, where that is known."""
        commits = dict.fromkeys(commit for commit, sample in self.samples if sample.signature)
        return {commit: found for commit in commits if (found := signatures.pooled(self._samples_at(commit)))}

    @cached_property
    def _old_failure(self) -> Signature | None:
        """How the good end fails, if the user named it and it never passes."""
        has_passed = any(one.passes or one.outcome == "good" for one in self._samples_at(self._good_end))
        return (
            self._failures.get(self._good_end) if self.method.is_good_end_given and not has_passed else None
        )

    @cached_property
    def _sought(self) -> Signature | None:
        """The bad end's failure. Of its cases, only those that pass at a good end that fails others."""
        found, old = self._failures.get(self._bad_end), self._old_failure
        if found is None:
            hangs = any(one.outcome == "hang" for one in self._samples_at(self._bad_end))
            return Signature(((signatures.TIMEOUT, 1),)) if hangs else None
        if old is None:
            return found
        new = [
            one for one, _ in found.symptoms if signatures.passes_cases(old, signatures.only(found, [one]))
        ]
        return signatures.only(found, new) if new else found

    @cached_property
    def _same(self) -> set[str]:
        """The commits that fail as the bad end does, if with more or fewer errors."""
        sought = self._sought
        return {
            commit for commit, one in self._failures.items() if sought and signatures.is_same(one, sought)
        }

    def _just_like(self, commit: str) -> set[str]:
        """Return the commits that fail as one does, with no error more or less."""
        failure = self._failures.get(commit) or self._sought
        return {at for at, one in self._failures.items() if failure and signatures.is_equal(one, failure)}

    @cached_property
    def _erratic(self) -> set[str]:
        """The commits whose failure changes from run to run."""
        return {commit for commit, failure in self._failures.items() if signatures.is_erratic(failure)}

    @property
    def _is_erratic(self) -> bool:
        """Whether the sought failure changes from run to run. A case that passes then clears no commit."""
        return bool(self._same & self._erratic)

    @cached_property
    def _cleared(self) -> set[str]:
        """The commits that fail, but at which the sought cases are seen to pass."""
        return self._passing([self._sought] if self._sought else [])

    def _passing(self, wordings: Sequence[Signature]) -> set[str]:
        """Return the commits that fail, but pass the cases of one of some failures."""
        if self._is_erratic:
            return set()
        return {
            commit
            for commit, failure in self._failures.items()
            if commit not in self._erratic and any(signatures.passes_cases(failure, one) for one in wordings)
        }

    def _state_without_sought(self) -> SearchState:
        """Search for any failure, but first see how the bad end fails, if there is one to compare it with."""
        state = GraphSearch(self.commits, self.samples, self.method).state()
        at_end = self._samples_at(self._bad_end)
        runs = sum(one.runs for one in at_end)
        is_open = all(one.outcome == "good" for one in at_end) and runs < _MOST_RUNS_AT_BAD_END
        if not (state.flaky and self._failures and is_open):
            return state
        more = max(runs, _FIRST_RUNS_AT_BAD_END)
        return replace(state, verdict="undecided", next_commit=self._bad_end, next_runs=more, problem=None)

    def _failing_as(self, forms: Sequence[_Form]) -> set[str]:
        """Return the commits whose failure counts as the sought one.

        One that only has some errors in common with it may be an older failure that was mended. So it counts
        when it is seen to lead up to the sought one, or when the failure keeps changing.
        """
        is_loose = sum(form.is_reworded for form in forms) >= _EXACT_REWORDINGS
        found = {at for form in forms for at in (form.commit, *self._just_like(form.commit))}
        if is_loose or len(forms) > _EXACT_CHANGES:
            compare = signatures.alike if is_loose else signatures.is_same
            found |= {
                at for at, one in self._failures.items() if any(compare(one, form.part) for form in forms)
            }
        found -= self._cleared - self._same
        # A good end that fails in a way that may hide the failure is most likely a mistake, and is reported.
        if self._old_failure and self._good_end not in self._cleared:
            found.add(self._good_end)
        return found

    def _search(self, bad: Collection[str]) -> SearchState:
        """Search with the failures of some commits as bad, and those of the others as good."""
        samples = [
            (commit, Sample("good", runs=sample.runs))
            if sample.outcome == "bad" and commit in self._failures and commit not in bad
            else (commit, sample)
            for commit, sample in self.samples
        ]
        is_flaky = self.method.flaky or any(sample.passes for _, sample in self.samples)
        presumed = self._failures.keys() - self._just_like(self._bad_end) - self._cleared
        return GraphSearch(self.commits, samples, replace(self.method, flaky=is_flaky), presumed).state()

    def _before(self, state: SearchState) -> list[str]:
        """Return the commits just before an answer's candidates."""
        candidates = set(state.candidates)
        parents = (parent for commit in state.candidates for parent in self.commits.parents(commit))
        return [parent for parent in dict.fromkeys(parents) if parent not in candidates]

    def _failing_side(self, state: SearchState) -> Sequence[str]:
        """Return the commits that fail beside an answer."""
        return self._before(state) if self.method.is_fix else state.candidates[-1:]

    def _changes(self, state: SearchState, bad: Collection[str]) -> Iterator[_Change]:
        """Yield each place where an answer rests on another failure."""
        for older in self._before(state):
            newer = state.candidates[-1]
            change = _Change(newer, older) if self.method.is_fix else _Change(older, newer)
            is_other = change.other in self._failures and change.other not in bad
            if is_other and change.other not in self._cleared:
                yield change

    def _may_hide(self, change: _Change, wordings: Sequence[Signature]) -> bool:
        """Return whether the other failure may be the sought one or hide it, as it never shows beside it."""
        other, beside = signatures.telling(self._failures[change.other]), self._failures.get(change.sought)
        if self._is_erratic or not (beside and other.symptoms):
            return True
        if any(signatures.shared(other, one) for one in wordings):
            return True
        return len(signatures.shared(other, beside)) < len(other.symptoms)

    def _in_other_words(self, change: _Change, wordings: Sequence[Signature]) -> Signature | None:
        """Return the sought failure as the other commit words it, if that is all that differs."""
        other, whole = self._failures[change.other], self._failures.get(change.sought)
        if whole is None:
            return None
        parts = filter(None, (signatures.alike(whole, one) for one in wordings))
        sought = signatures.only(whole, {symptom for part in parts for symptom, _ in part.symptoms})
        edit = self.edits.get(change.other if self.method.is_fix else change.sought)
        if edit and self.method.is_fix:
            edit = Edit(removed=edit.added, added=edit.removed)
        found = signatures.alike(other, sought, edit) if sought.symptoms else None
        if not (found and signatures.is_same(other, found)):
            return None
        is_mixture = len(wordings) > 1 and signatures.is_mixture(wordings[-1], wordings[-2], other)
        return None if is_mixture else found

    def _state_behind(self, change: _Change, found: SearchState, forms: Sequence[_Form]) -> SearchState:
        """Find the nearest pass behind another failure, and return all in between as candidates."""
        state = self._search(self._failures.keys() - self._passing([form.part for form in forms]))
        if state.next_commit or state.verdict == "undecided" or state.candidates == found.candidates:
            return state
        bad = self._failing_as(forms)
        if self._is_erratic:
            bad |= self._erratic
        if state.candidates and bad.issuperset(self._failing_side(state)):
            return state  # The sought failure shows again behind the other one.
        seen = (
            f"It fails as the bad end does at {short(change.sought)}:\n{self._quoted(change.sought)}\n"
            f"It fails in another way at {short(change.other)}, which may hide that failure:\n"
            f"{self._quoted(change.other)}"
        )
        if state.verdict == "no-culprit":
            message = "\n".join(filter(None, [state.message, seen, _USE_MATCH]))
            return replace(state, message=message, problem="good-end-fails")
        older, newer = (found, state) if self.method.is_fix else (state, found)
        between = self.commits.between(newer.candidates[-1], (*self._before(older), self.commits.line[0]))
        candidates = list(dict.fromkeys([*older.candidates, *between, *newer.candidates]))
        edge = state.candidates[-1] if self.method.is_fix else state.candidates[0]
        since = f"It passes {'again at' if self.method.is_fix else 'before'} {short(edge)}."
        return replace(
            state, verdict="ambiguous", candidates=candidates, message=f"{seen}\n{since} {_USE_MATCH}"
        )

    def _quoted(self, commit: str) -> str:
        sample = next((one for one in self._samples_at(commit) if one.outcome in ("bad", "hang")), None)
        lines = (sample.error or sample.reason).split("\n") if sample else []
        if commit in self._failures and (cases := signatures.cases_of(self._failures[commit])):
            lines.insert(0, _listed(cases))
        return "\n".join(f"  {line}" for line in lines)

    def _with_remarks(self, state: SearchState, rewordings: Sequence[_Change]) -> SearchState:
        """Add to an answer how its failure differs from the bad end's."""
        if state.verdict != "culprit":
            return state
        remarks = []
        if rewordings:
            commit = rewordings[0].other if self.method.is_fix else rewordings[0].sought
            remarks.append(f"The failure reads differently from {short(commit)} on, with no pass between.")
        edge = self._failing_side(state)[0]
        if self._sought and edge in self._failures and not self._is_erratic:
            passed = set(self._failures[edge].passed)
            if rest := [one for one in signatures.cases_of(self._sought) if signatures.hashed(one) in passed]:
                remarks.append(
                    f"These cases fail at the bad end, but pass at {short(edge)}: {_listed(rest)}. "
                    "To search for one of them, pass --match with its error."
                )
        return replace(state, message="\n".join(remarks))


def _listed(cases: Sequence[str]) -> str:
    more = f" and {len(cases) - _CASES_NAMED:,} more" if len(cases) > _CASES_NAMED else ""
    return ", ".join(cases[:_CASES_NAMED]) + more
