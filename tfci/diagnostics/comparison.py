"""Comparing two failures: which symptoms of one side the other side has too.

Two symptoms are the same if their heads are equal, and their texts differ only in what has been seen to
vary from run to run, such as a port, a time or a temporary name. Nothing is ignored for its looks alone.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

_TIME = (
    r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?Z?|1\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b"
    r"|\d+(?:\.\d+)?(?:e-\d+)? ?(?:[mµun]?s|secs?|seconds?)\b"
)
_IS_TIME = re.compile(_TIME).fullmatch
_TOKEN = re.compile(
    rf"{_TIME}|[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|(?<!\w)-?\d+(?:\.\d*)?(?:e[-+]?\d+)?(?!\w)"
    r"|§\w+|\w+|\S"
)
_HAS_DIGIT = re.compile(r"\d").search
_LEAST_RANDOM_NAMES = 4
_LEAST_ORDERS = 3

# A symptom's head, then its tokens, with None for each one that may vary.
_Template = tuple[str | None, ...]


class Failures(NamedTuple):
    """The symptoms of some runs that failed, with how often each was seen."""

    symptoms: Mapping[str, int]
    runs: int


class Match(NamedTuple):
    """The wordings of one symptom on each side. `theirs` is empty if the other side never showed it."""

    ours: list[str]
    theirs: list[str]


def match(ours: Failures, theirs: Failures) -> list[Match]:
    """Return each of our symptoms once, with the other side's wordings of it."""
    our_tokens, their_tokens = _tokens_of(ours), _tokens_of(theirs)
    _sort_unordered(our_tokens, their_tokens)
    shared = _vocabulary(our_tokens) & _vocabulary(their_tokens)
    their_groups = _grouped(theirs, their_tokens, shared)
    matches = []
    for template, group in _grouped(ours, our_tokens, shared).items():
        matches += _match_group(group, their_groups.get(template) or _Group(0))
    return matches


@dataclass
class _Group:
    """One side's symptoms that have the same template. Its gaps are the slots."""

    failed_runs: int
    values: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Of the slots, by symptom.
    counts: Counter[str] = field(default_factory=Counter)

    @cached_property
    def slots(self) -> "defaultdict[int, _Slot]":
        counters: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for symptom, values in self.values.items():
            for index, value in enumerate(values):
                counters[index][value] += self.counts[symptom]
        runs = min(self.failed_runs, self.counts.total())
        slots = {index: _Slot(counter, runs) for index, counter in counters.items()}
        return defaultdict(lambda: _Slot(Counter(), 0), slots)


@dataclass
class _Slot:
    """The values that one side has had in one slot."""

    counts: Counter[str]
    runs: int

    def is_steady(self, value: str) -> bool:
        return self.counts[value] >= max(self.runs, 2)

    @cached_property
    def varies(self) -> bool:
        return sum(count < self.runs for count in self.counts.values()) > 1

    @cached_property
    def single_lengths(self) -> Counter[int]:
        """How many values of each length were seen only once."""
        return Counter(len(value) for value, count in self.counts.items() if count == 1)


def _match_group(ours: _Group, theirs: _Group) -> list[Match]:
    matches: dict[_Template, Match] = {}
    indexes: dict[tuple[bool, ...], dict[_Template, list[str]]] = {}
    for symptom, values in ours.values.items():
        noise = tuple(_is_noise(one, ours.slots[at], theirs.slots[at]) for at, one in enumerate(values))
        if noise not in indexes:
            indexes[noise] = defaultdict(list)
            for other, other_values in theirs.values.items():
                indexes[noise][_without(noise, other_values)].append(other)
        key = _without(noise, values)
        matches.setdefault(key, Match([], indexes[noise][key])).ours.append(symptom)
    return list(matches.values())


def _is_noise(value: str, ours: _Slot, theirs: _Slot) -> bool:
    """Return whether one of our values says nothing of the failure."""
    if _IS_TIME(value):  # A clock may stand still for a few quick runs.
        return ours.varies or theirs.varies
    if ours.is_steady(value):
        return False
    if _HAS_DIGIT(value):
        return theirs.varies or (ours.varies and theirs.runs <= 1)
    # A few words that take turns are as many errors. Random names have one length, and never come twice.
    here, there = ours.single_lengths[len(value)], theirs.single_lengths[len(value)]
    return ours.counts[value] == 1 and there > 0 and here + there >= _LEAST_RANDOM_NAMES


def _without(noise: tuple[bool, ...], values: tuple[str, ...]) -> _Template:
    return tuple(None if is_noise else value for is_noise, value in zip(noise, values, strict=True))


def _tokens_of(failures: Failures) -> dict[str, list[str]]:
    return {symptom: _TOKEN.findall(symptom.partition("\n")[2]) for symptom in failures.symptoms}


def _sort_unordered(ours: dict[str, list[str]], theirs: dict[str, list[str]]) -> None:
    """Sort the tokens of each symptom that the other side words in many orders, as when it prints a set."""
    orders = Counter((one.partition("\n")[0], *sorted(tokens)) for one, tokens in theirs.items())
    for side in (ours, theirs):
        for one, tokens in side.items():
            if orders[one.partition("\n")[0], *sorted(tokens)] >= _LEAST_ORDERS and one.startswith("case:"):
                tokens.sort()


def _vocabulary(tokens: Mapping[str, list[str]]) -> set[str]:
    return {token for some in tokens.values() for token in some}


def _grouped(
    failures: Failures, tokens: Mapping[str, list[str]], shared: set[str]
) -> dict[_Template, _Group]:
    groups: dict[_Template, _Group] = defaultdict(lambda: _Group(failures.runs))
    for symptom, count in failures.symptoms.items():
        marked = [(token, _may_vary(token, shared)) for token in tokens[symptom]]
        group = groups[symptom.partition("\n")[0], *(None if is_slot else token for token, is_slot in marked)]
        group.values[symptom] = tuple(token for token, is_slot in marked if is_slot)
        group.counts[symptom] = count
    return groups


def _may_vary(token: str, shared: set[str]) -> bool:
    """Return whether a token is a number, or a word that only one side has. A place's mark is neither."""
    if token.startswith("§"):
        return False
    return bool(_HAS_DIGIT(token)) or (token not in shared and token.isidentifier())
