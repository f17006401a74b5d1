"""Comparing how two commits fail: in the same way, in other words, or in another way.

Sameness is the comparison that triage uses. Other words are a weaker likeness, which the search relies on
only between commits that have no pass between them.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tfci.diagnostics import comparison
from tfci.features.bisect.search.model import WHOLE, Edit, Probe, Sample, Signature

# It stands for a case, so that any two timeouts are the same failure, wherever their logs end.
TIMEOUT = "case:(it times out)\n"
# The head of a line that is not known to speak of the failure. It can show that two failures are the same,
# but never that they differ.
CONTEXT = "output:\n"
# A search is worked out anew after each probe, and makes the same comparisons again.
_COMPARISONS_KEPT = 4096

WORD = re.compile(r"\b[^\W\d]\w*")
_PLACE = re.compile(r"(?:[\w.+@~-]*/)*([\w.+@~-]+)(§[0-9a-f]{6})")
_QUOTED = re.compile(r"(\w+)['\"`\u2019]")
_NUMBER = re.compile(r"\b\d+\b")
_HASH = re.compile(r"\b(?=[a-f]*\d)[0-9a-f]{7,}\b")


def hashed(name: str) -> str:
    """Return what a journal has in place of a word or a case's name."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]


def file_word(name: str) -> str:
    """Return the word that stands in an Edit for a change to a file of this name."""
    return f"§{name}"


def pooled(samples: Iterable[Sample]) -> Signature | None:
    """Return the signature of all the failures among some samples, if each has one."""
    bad = [sample.signature for sample in samples if sample.outcome == "bad"]
    return joined([one for one in bad if one]) if bad and all(bad) else None


def joined(signatures: Sequence[Signature]) -> Signature:
    """Return one signature for the runs of several."""
    counts: Counter[str] = Counter()
    for one in signatures:
        counts.update(dict(one.symptoms))
    return Signature(
        tuple(counts.items()),
        sum(one.runs for one in signatures),
        tuple(sorted(set.intersection(*(set(one.passed) for one in signatures)))),
    )


def signature_at(probes: Iterable[Probe], commit: str, test: str) -> Signature | None:
    """Return how a test, or the WHOLE job, fails at a commit. At the bad end, that is what is sought."""
    return pooled(sample for probe in probes if probe.commit == commit and (sample := probe.sample(test)))


def with_other_failures(probe: Probe, probes: Sequence[Probe], bad: str) -> Probe:
    """Return a probe as reports show it: a failure that is not like the bad end's is "other"."""

    def differs(test: str) -> bool:
        ours, sought = signature_at(probes, probe.commit, test), signature_at(probes, bad, test)
        return bool(ours and sought and is_other(ours, sought))

    failed = [test for test, sample in probe.tests.items() if sample.outcome == "bad"]
    if probe.outcome != "bad" or not all(map(differs, failed or [WHOLE])):
        return probe
    tests = {test: replace(probe.tests[test], outcome="other") for test in failed}
    return replace(probe, outcome="other", reason="it fails in another way", tests={**probe.tests, **tests})


def case_of(symptom: str) -> str:
    """Return the name of a symptom's case, if it has one."""
    kind, _, name = symptom.partition("\n")[0].partition(":")
    return name if kind == "case" else ""


def cases_of(signature: Signature) -> list[str]:
    """Return the names of the cases that failed."""
    return list(dict.fromkeys(name for symptom, _ in signature.symptoms if (name := case_of(symptom))))


def only(signature: Signature, symptoms: Collection[str]) -> Signature:
    """Return a part of a signature."""
    return replace(signature, symptoms=tuple(one for one in signature.symptoms if one[0] in symptoms))


def telling(signature: Signature) -> Signature:
    """Return a signature without its context."""
    return only(signature, {one for one, _ in signature.symptoms if not one.startswith(CONTEXT)})


@lru_cache(_COMPARISONS_KEPT)
def shared(ours: Signature, theirs: Signature) -> frozenset[str]:
    """Return those of our symptoms that the other side has too."""
    sides = (comparison.Failures(dict(side.symptoms), side.runs) for side in (ours, theirs))
    return frozenset(symptom for match in comparison.match(*sides) if match.theirs for symptom in match.ours)


def is_same(ours: Signature, theirs: Signature) -> bool:
    """Return whether a case fails alike on both sides, or one side has all that the other has."""
    if bool(telling(ours).symptoms) != bool(telling(theirs).symptoms):
        return False  # What they have in common is only context.
    return _is_enough(ours, shared(ours, theirs), theirs, shared(theirs, ours))


def is_equal(ours: Signature, theirs: Signature) -> bool:
    """Return whether two failures are the same, and neither has in each run what the other never has."""
    return is_same(ours, theirs) and all(
        {symptom for symptom, count in one.symptoms if count >= one.runs} <= shared(one, other)
        for one, other in ((ours, theirs), (theirs, ours))
    )


def is_mixture(both: Signature, one: Signature, other: Signature) -> bool:
    """Return whether a failure is like two that are unlike, as "failed: a b" is like "failed: a" and "b"."""
    compare = alike if telling(both).symptoms else is_same
    return bool(compare(both, one) and compare(both, other) and not compare(one, other))


def is_other(ours: Signature, theirs: Signature) -> bool:
    """Return whether two failures are not the same, nor the same in other words."""
    return not (is_same(ours, theirs) or alike(ours, theirs))


def passes_cases(ours: Signature, sought: Signature) -> bool:
    """Return whether a failure is made of cases, and all of those are seen to pass on our side."""
    cases = {case_of(symptom) for symptom, _ in sought.symptoms}
    return "" not in cases and set(map(hashed, cases)) <= set(ours.passed)


def is_erratic(signature: Signature) -> bool:
    """Return whether no way of failing is in more than half of the runs, as when a race hits any case."""
    counts, ways = dict(signature.symptoms), Counter[object]()
    for symptom, wording in _wordings(telling(signature)).items():
        ways[wording.case or frozenset(wording.words)] += counts[symptom]
    return bool(ways) and 2 * max(ways.values()) <= signature.runs


def alike(ours: Signature, theirs: Signature, edit: Edit | None = None) -> Signature | None:
    """Return the part of our failure that is theirs in other words, if there is one.

    `edit` is what leads from our commit to theirs.
    """
    whole, ours, theirs = ours, telling(ours), telling(theirs)
    if not (ours.symptoms and theirs.symptoms):
        return None if ours.symptoms or theirs.symptoms else whole
    removed, added = (set(edit.removed), set(edit.added)) if edit else (set(), set())
    our_part, their_part = set(shared(ours, theirs)), set(shared(theirs, ours))
    their_wordings = _wordings(theirs)
    for symptom, wording in _wordings(ours).items():
        for other, other_wording in their_wordings.items():
            if _is_reworded(wording, other_wording, removed, added):
                our_part.add(symptom)
                their_part.add(other)
    if not _is_enough(ours, our_part, theirs, their_part):
        return None
    return only(whole, our_part | {one for one, _ in whole.symptoms if one.startswith(CONTEXT)})


def _is_enough(ours: Signature, our_part: Set[str], theirs: Signature, their_part: Set[str]) -> bool:
    # One line in common is too little, since a script ends all its failures with the same one.
    is_whole = len(our_part) == len(ours.symptoms) or len(their_part) == len(theirs.symptoms)
    return is_whole or any(map(case_of, our_part))


class _Wording(NamedTuple):
    """The parts of a symptom."""

    case: str
    words: set[str]
    places: list[tuple[str, str]]  # Each file's name, with the mark of the line.
    quoted: set[str]
    numbers: list[str]


def _wordings(signature: Signature) -> dict[str, _Wording]:
    found, counts = {}, Counter[str]()
    for symptom, count in signature.symptoms:
        text = symptom.partition("\n")[2]
        rest = _HASH.sub("", _PLACE.sub(" ", text))
        words, quoted = set(WORD.findall(rest)), set(_QUOTED.findall(rest))
        found[symptom] = _Wording(
            case_of(symptom), words, _PLACE.findall(text), quoted, _NUMBER.findall(rest)
        )
        counts.update(dict.fromkeys(words, count))
    for symptom, wording in found.items():
        # A few words that only one of several runs has are random, as a temporary name is.
        steady = {word for word in wording.words if counts[word] > 1}
        if signature.runs > 1 and 2 * len(steady) >= len(wording.words):
            found[symptom] = wording._replace(words=steady)
    return found


def _is_reworded(old: _Wording, new: _Wording, removed: set[str], added: set[str]) -> bool:
    """Return whether two symptoms differ only in values, in a few more words, or as a diff explains."""
    if bool(old.case) != bool(new.case):
        return False
    if old.case and old.case == new.case and old.places and old.places == new.places:
        return True  # The same assertion.
    gone, come = old.words - new.words, new.words - old.words
    is_longer = not (gone and come) and len(gone | come) <= len(old.words & new.words)
    if is_longer:
        gone, come = set(), set()
    elif not (old.case or _is_about_the_same(old, new)):
        return False
    if old.case != new.case:
        old_name, new_name = set(re.findall(r"\w+", old.case)), set(re.findall(r"\w+", new.case))
        if gone - old_name or come - new_name or not (old_name - new_name and new_name - old_name):
            return False
        gone, come = old_name - new_name, new_name - old_name
    if old.case:
        # A line that has changed in a file that has not is another assertion.
        gone |= {file_word(name) for name, _ in set(old.places) - set(new.places)}
    return set(map(hashed, gone)) <= removed and set(map(hashed, come)) <= added


def _is_about_the_same(old: _Wording, new: _Wording) -> bool:
    """Return whether two errors keep their names, and half their words or all their values.

    A diff that trades one error for another also takes out the words of one and puts in those of the other.
    """
    if old.quoted - new.words:
        return False
    has_same_values = len(old.numbers) > 1 and old.numbers == new.numbers
    return has_same_values or 2 * len(old.words & new.words) >= min(len(old.words), len(new.words))
