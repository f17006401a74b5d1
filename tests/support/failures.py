"""Simulated histories in which a test fails in several ways, with an oracle for who is to blame."""

import random
from collections import Counter
from typing import NamedTuple

from tfci.features.bisect.search import binary
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import Costs, Edit, Probe, Sample, Signature
from tfci.features.bisect.search.per_test import PerTestSearch
from tfci.features.bisect.search.signatures import file_word, hashed

METHOD = Method(repeats=binary.REPEATED_RUNS, costs=Costs(move=100, revisit=100))
KINDS = (
    "one failure",
    "an older one was mended",
    "the same case was mended",
    "one of its cases was mended",
    "more cases were mended",
    "a second case breaks later",
    "two overlap",
    "two overlap, with no cases",
    "the older one hides it",
    "a later one hid it for a time",
    "a value drifts once",
    "a value drifts at every commit",
    "reworded twice",
    "its case is renamed",
    "mended, and then drift",
    "each run fails another case",
)
_MANY_CASES = [f"case_{number}" for number in range(30)]


class Bug(NamedTuple):
    """It is in the commits from `start` to before `end`."""

    start: int
    end: int
    case: str
    text: str


class History:
    """A straight history, whose commits are named by their positions. `culprit` broke its last one."""

    def __init__(self, kind, seed, commits, percent=100):
        self.chance = random.Random(f"{kind}/{seed}")
        self.kind, self.percent, self.edits = kind, percent, {}
        self.line = tuple(map(str, range(commits + 1)))
        a, b, c, d = sorted(self.chance.sample(range(1, commits + 1), 4))
        end, got = commits + 1, "t.cc§00000a expected 1, got"

        def sought(start, stop=end, case="sum", text=f"{got} 2"):
            return Bug(start, stop, case, text)

        def other(start, stop, case="load", text="t.cc§00000b cannot open the table"):
            return Bug(start, stop, case, text)

        # Where one failure stops the test, the first of these that a commit has is the one that shows.
        self.stops_early = kind in ("the older one hides it", "a later one hid it for a time")
        self.culprit, self.bugs = {
            "one failure": (b, [sought(b)]),
            "an older one was mended": (c, [other(a, b), sought(c)]),
            "the same case was mended": (c, [other(a, b, "sum", f"{got} 7"), sought(c)]),
            "one of its cases was mended": (c, [sought(a, b), sought(c), other(c, end)]),
            "more cases were mended": (c, [sought(a, b), other(a, b), sought(c)]),
            "a second case breaks later": (a, [sought(a), other(c, end)]),
            "two overlap": (b, [other(a, c), sought(b)]),
            "two overlap, with no cases": (b, [other(a, c, ""), sought(b, case="")]),
            "the older one hides it": (b, [other(a, c), sought(b)]),
            "a later one hid it for a time": (a, [other(b, c), sought(a)]),
            "a value drifts once": (a, [sought(a, c), sought(c, text=f"{got} 3")]),
            "a value drifts at every commit": (b, [sought(b, text=f"{got} {{at}}")]),
            "reworded twice": (
                a,
                [
                    sought(a, b),
                    sought(b, c, text="t.cc§00000c wanted 1, got 2"),
                    sought(c, text="t.cc§00000d odd total"),
                ],
            ),
            "its case is renamed": (a, [sought(a, c), sought(c, case="total")]),
            "mended, and then drift": (c, [other(a, b), sought(c, d), sought(d, text=f"{got} 3")]),
            "each run fails another case": (b, [sought(b)]),
        }[kind]
        if kind == "reworded twice":
            self.edits = {b: edit("expected", "wanted"), c: edit("wanted got", "odd total")}
        if kind == "its case is renamed":
            self.edits = {c: edit("sum", "total")}

    def parents(self, commit):
        return [str(int(commit) - 1)]

    def between(self, commit, cleared):
        return list(self.line[max(map(int, cleared)) + 1 : int(commit) + 1])

    def sample(self, at, runs):
        bugs = [bug for bug in self.bugs if bug.start <= at < bug.end][: 1 if self.stops_early else None]
        failures = sum(self.chance.random() * 100 < self.percent for _ in range(runs)) if bugs else 0
        if not failures:
            return Sample("good", runs=runs)
        if self.kind == "each run fails another case":
            failed = Counter(self.chance.choices(_MANY_CASES, k=failures))
            symptoms = tuple((f"case:{case}\nout of memory", count) for case, count in failed.items())
            passed = tuple(hashed(case) for case in _MANY_CASES if case not in failed)
            return Sample("bad", "", runs, runs - failures, signature=Signature(symptoms, failures, passed))
        texts = [f"{f'case:{bug.case}' if bug.case else 'error:'}\n{bug.text.format(at=at)}" for bug in bugs]
        failed = {bug.case for bug in bugs}
        passed = () if self.stops_early or "" in failed else {"load", "rest"} - failed
        if passed and not failed & {"sum", "total"}:
            passed = {*passed, "sum"}
        signature = Signature(
            tuple((text, failures) for text in texts), failures, tuple(map(hashed, sorted(passed)))
        )
        return Sample("bad", "the test failed", runs, runs - failures, texts[0], signature=signature)

    def search(self, method=METHOD, *, steps_back=False, has_signatures=True):
        """The last state, and the probes."""
        bad, probes = self.line[-1], []
        good_ends = self.line[-2::-1] if steps_back else self.line[:1]
        searches = PerTestSearch(lambda good: Part(self, self.line[int(good) :]), good_ends, bad, method)
        while asked := (state := searches.states(["//:t"], probes)["//:t"]).next_commit:
            sample = self.sample(int(asked), state.next_runs)
            if not has_signatures:
                sample = Sample(sample.outcome, sample.reason, sample.runs, sample.passes)
            found = {"tests": {"//:t": sample}, "edit": self.edits.get(int(asked))}
            probes.append(Probe(asked, sample.outcome, "", 0, "", runs=sample.runs, **found))
            assert len(probes) < 400
        return state, probes


class Part:
    """The range from some good end on."""

    def __init__(self, history, line):
        self.line, self.parents, self.between = line, history.parents, history.between


def edit(removed, added):
    return Edit(tuple(map(hashed, [*removed.split(), file_word("t.cc")])), tuple(map(hashed, added.split())))
