"""The rules that turn evidence into a verdict."""

import functools
import random
from collections import Counter

import pytest

from tfci import record
from tfci.diagnostics.symptoms import CUT_SHORT, INCOMPLETE, MACHINE, TIMEOUT
from tfci.features.triage.evidence import FailureFacts
from tfci.features.triage.sampling import needs_run
from tfci.features.triage.verdicts import judge
from tfci.record import NO_RESULT
from tfci.result import EXCUSED

A, B, OTHER_A, LINE = "case:A\nno", "case:B\nno", "case:A\nnever", "output:\nan error"


def ran(failed, runs, symptoms=None):
    return record.TestRuns(
        "failed" if failed else "passed", runs, failed, Counter(symptoms or ({A: failed} if failed else {}))
    )


def unbuilt(*names):
    return record.TestRuns("unbuilt", symptoms=Counter(names))


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        (FailureFacts(ran(3, 3), ran(0, 3)), "new"),
        (FailureFacts(ran(3, 3), ran(6, 6)), "already-failing"),
        (FailureFacts(ran(3, 3), ran(6, 6), doubt="it may need a file"), "unknown"),
        (FailureFacts(ran(3, 3), ran(6, 6, {A: 6, B: 6})), "already-failing"),
        (FailureFacts(ran(3, 3, {A: 3, B: 3}), ran(6, 6)), "new"),
        (FailureFacts(ran(3, 3, {OTHER_A: 3}), ran(6, 6)), "new"),
        (FailureFacts(ran(3, 3, {A: 12}), ran(6, 6, {A: 18})), "unknown"),
        (FailureFacts(ran(3, 3, {A: 3, LINE: 2}), ran(6, 6)), "unknown"),
        (FailureFacts(ran(3, 3, {A: 3, "exit:139\n": 2}), ran(6, 6, {A: 6, "exit:1\n": 5})), "unknown"),
        (FailureFacts(unbuilt(MACHINE), unbuilt(MACHINE)), "unknown"),
        (FailureFacts(ran(3, 3, {A: 3, B: 3}), ran(20, 20, {A: 20, B: 1})), "new"),
        (FailureFacts(ran(3, 3), ran(6, 6), in_red_run=[A, B]), "unknown"),
        (FailureFacts(ran(3, 3, {A: 3, LINE: 3}), ran(6, 6)), "unknown"),
        (FailureFacts(ran(3, 3, {A: 3, LINE: 1}), ran(6, 6)), "already-failing"),
        (FailureFacts(ran(3, 3, {TIMEOUT: 3}), ran(6, 6, {LINE: 6})), "new"),
        (FailureFacts(ran(3, 3, {TIMEOUT: 3}), ran(6, 6, {TIMEOUT: 6})), "unknown"),
        (FailureFacts(ran(3, 3, {CUT_SHORT: 3}), ran(6, 6, {CUT_SHORT: 6})), "unknown"),
        (FailureFacts(ran(4, 20, {TIMEOUT: 4}), ran(4, 20, {TIMEOUT: 4})), "flaky"),
        (FailureFacts(ran(3, 3, {INCOMPLETE: 3}), ran(6, 6, {INCOMPLETE: 6})), "unknown"),
        (FailureFacts(ran(3, 3), ran(6, 6, {INCOMPLETE: 6})), "unknown"),
        (FailureFacts(ran(20, 20), ran(19, 20)), "unknown"),
        (FailureFacts(ran(20, 20), ran(10, 20)), "new"),
        (FailureFacts(ran(10, 20), ran(9, 20)), "flaky"),
        (FailureFacts(ran(0, 20), ran(0, 100), [A]), "unknown"),
        (FailureFacts(ran(0, 20), ran(1, 100), [A]), "flaky"),
        (FailureFacts(ran(0, 20), ran(5, 20), [OTHER_A]), "unknown"),
        (FailureFacts(ran(1, 20), ran(0, 20), [A], earlier_flakes=ran(1, 2)), "flaky"),
        (FailureFacts(ran(1, 20), ran(0, 20), [A], earlier_flakes=ran(1, 2, {B: 1})), "unknown"),
        (FailureFacts(ran(4, 20), ran(0, 20), [A], earlier_flakes=ran(1, 2)), "unknown"),
        (FailureFacts(ran(0, 3), record.TestRuns("absent")), "new"),
        (FailureFacts(ran(0, 3), ran(1, 3), [A], is_same_code=False), "unknown"),
        (FailureFacts(record.TestRuns("passed"), record.TestRuns("passed"), [LINE]), "unknown"),
        (FailureFacts(ran(3, 3), unbuilt("error:\nx")), "unknown"),
        (FailureFacts(ran(3, 3), NO_RESULT), "unknown"),
        (FailureFacts(NO_RESULT, ran(3, 3)), "unknown"),
        (FailureFacts(unbuilt("error:\nx"), ran(3, 3)), "new"),
        (FailureFacts(unbuilt("error:\nx"), unbuilt("error:\nx")), "already-failing"),
        (FailureFacts(unbuilt("needs://:a\n", "needs://:b\n"), unbuilt("needs://:a\n")), "new"),
    ],
)
def test_verdicts(case, verdict):
    assert judge(case).verdict == verdict


@functools.cache
def evidence_of(failed, runs):
    """Added up run by run."""
    if not runs:
        return NO_RESULT
    last = int(failed > 0)
    return evidence_of(failed - last, runs - 1).plus(ran(last, 1))


@functools.cache
def facts_after(here, base):
    """Each side is its failed runs and its runs. The simulated triages often come to the same."""
    return FailureFacts(evidence_of(*here), evidence_of(*base), [A])


def share_excused(before, after, *, has_time=True):
    """As a triage gathers its evidence."""
    generator, excused = random.Random(0), 0
    for _ in range(300):
        counts = {"here": (0, 0), "base": (0, 0)}
        for side in ("here", "base", "here", "base", "here"):
            failed, runs = counts[side]
            while not runs or needs_run(facts_after(**counts), side, has_time=has_time):
                failed += generator.random() < (after if side == "here" else before)
                runs += 1
                counts[side] = (failed, runs)
        excused += judge(facts_after(**counts)).verdict in EXCUSED
    return excused / 300


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.3, 0.5, 0.9, 1])
def test_an_unchanged_rate_is_nearly_always_excused(rate):
    assert share_excused(rate, rate) >= 0.95


@pytest.mark.parametrize("has_time", [True, False])
@pytest.mark.parametrize("after", [0.01, 0.2, 1])
def test_a_test_that_was_steady_is_never_excused(after, has_time):
    assert share_excused(0, after, has_time=has_time) == 0


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.6), (0.3, 0.9), (0.5, 1)])
def test_a_clear_rise_is_hardly_ever_excused(before, after):
    assert share_excused(before, after) <= 0.02
