"""The rules by which the history alone excuses a failure. `scripts/bench gate` simulates more changes."""

from collections import Counter

import pytest

from tfci import record
from tfci.features.triage.evidence import FailureFacts
from tfci.features.triage.shortcuts import Precedent, excuse
from tfci.features.triage.verdicts import judge
from tfci.record import NO_RESULT

from support.flaky_suites import RATES, FlakySuite, Tally
from support.shared_histories import SYMPTOM, runs

FLAKY = Precedent(runs(0, 1), runs(10, 100), has_flaked=True)
UNBUILT = record.TestRuns("unbuilt", symptoms=Counter([SYMPTOM]))


def failing(count, flakes=NO_RESULT):
    return Precedent(runs(count, count), flakes, has_flaked=bool(flakes.failed_runs))


def with_case(outcome, count):
    return outcome._replace(symptoms=outcome.symptoms + Counter({"case:T.other\nno": count}))


@pytest.mark.parametrize(
    ("here", "precedent", "is_reached", "verdict"),
    [
        (runs(0, 1), FLAKY, True, "flaky"),
        (runs(1, 2), FLAKY, True, "flaky"),
        (runs(2, 3), FLAKY, True, None),
        (runs(20, 20), FLAKY, False, None),
        (runs(2, 3), Precedent(runs(1, 2), runs(1, 2), True), True, "flaky"),
        (runs(3, 4), Precedent(runs(1, 2), runs(1, 2), True), True, None),
        (runs(0, 1), Precedent(runs(0, 1), runs(10, 100), True, passes_since_flake=80), True, None),
        (runs(0, 1), Precedent(runs(0, 1), runs(1, 16), True, passes_since_flake=15), True, None),
        (runs(0, 1), Precedent(runs(0, 1), runs(1, 300), True, passes_since_flake=200), True, "flaky"),
        (runs(0, 1), Precedent(runs(0, 1), runs(0, 100)), False, None),
        (runs(3, 3), failing(6), True, "already-failing"),
        (runs(1, 1), failing(6), True, None),
        (runs(3, 3), failing(1), True, None),
        (runs(3, 3), failing(1), False, "already-failing"),
        (runs(3, 3), failing(6, flakes=runs(8, 10)), True, None),
        (with_case(runs(3, 3), 3), Precedent(with_case(runs(22, 22), 8), NO_RESULT), True, None),
        (UNBUILT, Precedent(UNBUILT, NO_RESULT, failed_builds=1), True, None),
        (UNBUILT, Precedent(UNBUILT, NO_RESULT, failed_builds=2), True, "already-failing"),
    ],
)
def test_excuses(here, precedent, is_reached, verdict):
    known = excuse(FailureFacts(here, NO_RESULT, [SYMPTOM]), precedent, lambda: is_reached)
    assert (known and judge(known).verdict) == verdict


def test_a_known_flake_that_has_failed_in_a_new_way_is_not_excused():
    assert (
        excuse(FailureFacts(runs(0, 1), NO_RESULT, ["case:T.test\nwrong sum"]), FLAKY, lambda: False) is None
    )


def test_innocent_changes_pass_with_few_reruns_and_breaks_never_do(project):
    suite = FlakySuite(project, seed=0, merges=120)
    innocent, before, breaking = Tally(), Tally(), Tally()
    for number in range(120):
        suite.merge()
        suite.gate(breaking, RATES | {f"//:flaky_{number % 10}": 1})
        if number >= 80:
            suite.gate(innocent)
            suite.gate(before, has_history=False)
    assert breaking.red == breaking.changes
    assert innocent.red <= 1
    assert 5 * innocent.reruns < before.reruns


@pytest.mark.parametrize("option", ["--failed", "--only=//:a", "--from=0000aaaa"])
def test_a_part_of_a_job_is_no_gate(project, option):
    project.job("job", "true")
    assert "--triage goes with none" in project.tfci("run", "job", "--triage", option, code=2).err


@pytest.mark.parametrize(("script", "code", "errors"), [("true", 0, 0), ("exit 7", 7, 1)])
def test_a_job_without_tests_keeps_its_exit_code(project, script, code, errors):
    project.job("job", script)
    done = project.tfci("run", "job", "--triage", code=code, env={"GITHUB_ACTIONS": "true"})
    assert project.result["triage"]["cleared"] == (code == 0)
    assert done.out.count("\n::error") == errors
