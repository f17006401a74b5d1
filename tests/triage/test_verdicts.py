"""The rules that turn evidence into a verdict."""

import random
from collections import Counter

import pytest

from tfci.diagnostics.symptoms import NO_XML, TIMEOUT, symptom
from tfci.triage.verdicts import (
    EXCUSED,
    FEW_RUNS,
    MANY_RUNS,
    NO_RESULT,
    Evidence,
    FailureFacts,
    judge,
    needs_more_runs,
)

A, B = "case:A", "case:B"


def ran(failed, runs, symptoms=None):
    return Evidence("built", runs, failed, Counter(symptoms or ({A: failed} if failed else {})))


def unbuilt(*names):
    return Evidence("unbuilt", symptoms=Counter(names))


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        (FailureFacts(ran(3, 3), ran(0, 3)), "new"),
        (FailureFacts(ran(3, 3), ran(3, 3)), "already-failing"),
        (FailureFacts(ran(3, 3), ran(3, 3, {A: 3, B: 3})), "already-failing"),
        (FailureFacts(ran(3, 3, {A: 3, B: 3}), ran(3, 3)), "new"),
        (FailureFacts(ran(3, 3, {A: 3, B: 3}), ran(20, 20, {A: 20, B: 1})), "new"),
        (FailureFacts(ran(3, 3), ran(3, 3), failed_cases=["B"]), "unknown"),
        (FailureFacts(ran(3, 3, {A: 3, NO_XML: 3}), ran(3, 3)), "new"),
        (FailureFacts(ran(3, 3, {TIMEOUT: 3}), ran(3, 3, {"output:no": 3})), "new"),
        (
            FailureFacts(ran(2, 2, {"output:id x": 1, "output:id y": 1}), ran(3, 3, {"output:id z": 1})),
            "already-failing",
        ),
        (FailureFacts(ran(23, 23), ran(2, 3)), "unknown"),
        (FailureFacts(ran(23, 23), ran(10, 20)), "new"),
        (FailureFacts(ran(11, 23), ran(9, 20)), "flaky"),
        (FailureFacts(ran(0, 23), ran(0, 20)), "flaky"),
        (FailureFacts(ran(4, 23), ran(0, 20)), "unknown"),
        (FailureFacts(ran(4, 23), ran(0, 20), has_flaked=True), "flaky"),
        (FailureFacts(ran(11, 23), ran(0, 20), has_flaked=True), "new"),
        (FailureFacts(ran(0, 3), Evidence("absent")), "new"),
        (FailureFacts(ran(0, 3), ran(0, 3), is_same_code=False), "unknown"),
        (FailureFacts(ran(3, 3), unbuilt("error:x")), "unknown"),
        (FailureFacts(ran(3, 3), NO_RESULT), "unknown"),
        (FailureFacts(NO_RESULT, ran(3, 3)), "unknown"),
        (FailureFacts(unbuilt("error:x"), ran(3, 3)), "new"),
        (FailureFacts(unbuilt("error:x"), unbuilt("error:x")), "already-failing"),
        (FailureFacts(unbuilt("needs://:a", "needs://:b"), unbuilt("needs://:a")), "new"),
    ],
)
def test_verdicts(case, verdict):
    assert judge(case).verdict == verdict


def share_excused(before, after):
    """As a triage gathers its evidence on a quick test."""
    generator, excused = random.Random(0), 0

    def trial(rate, runs):
        return ran(sum(generator.random() < rate for _ in range(runs)), runs)

    for _ in range(1000):
        case = FailureFacts(trial(after, FEW_RUNS), trial(before, MANY_RUNS))
        if needs_more_runs(case):
            case = FailureFacts(case.here.plus(trial(after, MANY_RUNS)), case.base)
        excused += judge(case).verdict in EXCUSED
    return excused / 1000


@pytest.mark.parametrize("rate", [0.02, 0.05, 0.1, 0.3, 0.5, 0.9, 1])
def test_an_unchanged_rate_is_mostly_excused(rate):
    assert share_excused(rate, rate) >= 0.85


@pytest.mark.parametrize(("before", "after"), [(0, 1), (0, 0.4), (0.1, 0.7), (0.5, 1)])
def test_a_clear_rise_is_hardly_ever_excused(before, after):
    assert share_excused(before, after) <= 0.02


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("/a/1f/x.cc:3:9: error: no", "/b/2e/x.cc:41:2: error: no", True),
        ('File "t.py", line 4, in f', 'File "t.py", line 12, in f', True),
        ("==12==ERROR at 0x6020 after 0.25s", "==7==ERROR at 0x7ff0 after 1.5s", True),
        ("accuracy 0.89 is too low", "accuracy 0.02 is too low", False),
        ("check 1 failed", "check 2 failed", False),
        ("x.cc:3: error: no", "y.cc:3: error: no", False),
    ],
)
def test_a_symptom_leaves_out_only_what_is_incidental(one, other, is_same):
    assert (symptom("error", one) == symptom("error", other)) == is_same
