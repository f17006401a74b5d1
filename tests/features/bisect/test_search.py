import random
import subprocess
import sys
from collections import Counter
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfci.features.bisect.search import bayesian, binary
from tfci.features.bisect.search.model import Costs, Probe, SearchOutcome, measure_costs, weights_for

GOOD, BAD, SKIP = SearchOutcome.GOOD, SearchOutcome.BAD, SearchOutcome.SKIP
COSTLY_BUILDS = Costs(move=100, revisit=100)
both_searches = pytest.mark.parametrize("search", [binary, bayesian], ids=["steady", "flaky"])


def run(search, n, culprit, *, rates=(0, 1), broken=(), relevant=(), seed=0, evidence=(), **options):
    """The last advice and all the evidence, checking what must hold at every step."""
    rng = random.Random(seed)
    weights = weights_for(n, relevant)
    evidence = list(evidence)
    while True:
        advice = search.advise(weights, evidence, **options)
        assert len(advice.chances) == n + 1
        assert sum(advice.chances) == pytest.approx(1)
        assert 0 not in advice.candidates
        if advice.probe is None:
            assert advice.probes_left == 0
            return advice, evidence
        assert advice.verdict == "undecided"
        assert advice.probes_left >= 1
        assert (advice.probe, SKIP) not in evidence
        assert len(evidence) < 3000
        if advice.probe in broken:
            evidence.append((advice.probe, SKIP))
            continue
        for _ in range(advice.runs):
            evidence.append((advice.probe, BAD if rng.random() < rates[advice.probe >= culprit] else GOOD))


def hidden_with(culprit, broken):
    first = last = culprit
    while first - 1 in broken:
        first -= 1
    while last in broken:
        last += 1
    return list(range(first, last + 1))


@st.composite
def histories(draw):
    n = draw(st.integers(1, 40))
    positions = st.integers(1, n)
    return n, draw(positions), draw(st.sets(positions)) - {n}, draw(st.sets(positions))


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(histories())
def test_steady_finds_any_culprit_in_any_history(history):
    n, culprit, broken, relevant = history
    advice, evidence = run(binary, n, culprit, broken=broken, relevant=relevant)
    expected = hidden_with(culprit, broken)
    assert list(advice.candidates) == expected
    assert advice.verdict == ("culprit" if len(expected) == 1 else "ambiguous")
    assert advice.confidence is None
    assert evidence[:2] == [(n, BAD), (0, GOOD)]
    assert {item for item, count in Counter(evidence).items() if count > 1} == {
        (expected[0] - 1, GOOD),
        (expected[-1], BAD),
    }


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(histories(), st.sampled_from([Costs(), COSTLY_BUILDS]))
def test_flaky_finds_any_culprit_of_a_steady_test(history, costs):
    n, culprit, broken, relevant = history
    advice, _ = run(bayesian, n, culprit, broken=broken, relevant=relevant, costs=costs)
    assert sorted(advice.candidates) == hidden_with(culprit, broken)
    assert advice.verdict == ("culprit" if len(advice.candidates) == 1 else "ambiguous")
    assert advice.confidence >= bayesian.DEFAULT_CONFIDENCE


@pytest.mark.parametrize("culprit", [1, 2, 341, 512, 513, 1024])
def test_steady_takes_fourteen_probes(culprit):
    assert len(run(binary, 1024, culprit)[1]) == 14
    # The last probe runs twice even then: confirming it later would cost another build.
    assert len(run(binary, 1024, culprit, confirm=False)[1]) == 13


@pytest.mark.parametrize(("first", "over_ten"), [(1, []), (32, []), (16, [11])])
def test_relevant_commits_take_ten_probes(first, over_ten):
    # From 16 on, 32 commits and 33 gaps are one case more than six probes can tell apart.
    relevant = range(first, 1025, 32)
    counts = [len(run(binary, 1024, culprit, relevant=relevant)[1]) for culprit in relevant]
    assert [count for count in counts if count > 10] == over_ten


@both_searches
def test_a_culprit_outside_the_build_graph_is_found(search):
    advice, evidence = run(search, 1024, 333, relevant=range(32, 1025, 32))
    assert (advice.verdict, advice.candidates) == ("culprit", (333,))
    assert len(evidence) <= (15 if search is binary else 30)


@both_searches
@pytest.mark.parametrize("culprit", [100, 398, 602, 900])
def test_an_unbuildable_stretch_is_not_walked(search, culprit):
    advice, evidence = run(search, 1024, culprit, broken=range(400, 600))
    assert (advice.verdict, advice.candidates) == ("culprit", (culprit,))
    assert sum(outcome == SKIP for _, outcome in evidence) <= 20


@pytest.mark.parametrize(
    ("evidence", "problem", "verdict"),
    [
        ([(8, GOOD)], "bad-end-passes", "no-culprit"),
        ([(8, BAD), (0, BAD)], "good-end-fails", "no-culprit"),
        ([(8, SKIP)], "end-skipped", "undecided"),
        ([(8, BAD), (0, SKIP)], "end-skipped", "undecided"),
        ([(8, BAD), (0, GOOD), (8, GOOD)], "contradiction", "undecided"),
        ([(8, BAD), (0, GOOD), (0, BAD)], "contradiction", "undecided"),
        ([(8, BAD), (0, GOOD), (4, BAD), (4, GOOD)], "contradiction", "undecided"),
        ([(8, BAD), (0, GOOD), (3, BAD), (5, GOOD)], "contradiction", "undecided"),
    ],
)
def test_steady_gives_up(evidence, problem, verdict):
    advice = binary.advise(weights_for(8, ()), evidence)
    assert (advice.probe, advice.problem, advice.verdict) == (None, problem, verdict)


def test_a_skipped_confirmation_is_retried_once():
    weights = weights_for(3, ())
    evidence = [(3, BAD), (0, GOOD), (1, GOOD), (2, BAD), (2, SKIP)]
    assert binary.advise(weights, evidence).probe == 2
    assert binary.advise(weights, [*evidence, (2, BAD), (1, GOOD)]).verdict == "culprit"
    advice, _ = run(binary, 3, 2, evidence=[*evidence, (2, SKIP)])
    assert (advice.verdict, advice.candidates) == ("ambiguous", (2, 3))


def test_evidence_survives_splicing_in_a_merge():
    _, evidence = run(binary, 16, 6, confirm=False)
    moved = [(at + 7 if at >= 6 else at, outcome) for at, outcome in evidence]
    advice, evidence = run(binary, 23, 9, evidence=moved)
    assert advice.candidates == (9,)
    assert len(evidence) - len(moved) == 3 + 2


def test_flaky_recovers_from_a_contradiction():
    misleading = [(64, BAD), (0, GOOD), (32, GOOD), (48, BAD), (40, GOOD), (44, BAD), (44, GOOD)]
    assert run(bayesian, 64, 20, rates=(0, 0.5), evidence=misleading)[0].candidates == (20,)


@pytest.mark.parametrize("rates", [(0, 0.5), (0.1, 1), (0.2, 0.8)])
def test_flaky_is_nearly_always_right(rates):
    results = [run(bayesian, 50, 1 + 2 * seed, rates=rates, seed=seed)[0] for seed in range(25)]
    assert sum(advice.candidates == (1 + 2 * seed,) for seed, advice in enumerate(results)) >= 23


def test_flaky_does_not_dwell_on_the_edges_of_a_stretch_that_hides_the_culprit():
    advice, evidence = run(bayesian, 1024, 510, broken=range(500, 520))
    assert (advice.verdict, advice.candidates) == ("ambiguous", tuple(range(500, 521)))
    assert len(evidence) <= 50


def test_a_strong_prior_does_not_convict_by_itself():
    assert run(bayesian, 12, 11, broken={9}, relevant={9})[0].candidates == (11,)


def test_a_few_lucky_runs_do_not_pass_for_a_large_rise():
    # A test that goes from 10% to 30% at an earlier commit can do this, too.
    evidence = [(3, GOOD)] * 12 + [(4, BAD)] * 4 + [(4, GOOD)] * 2
    assert bayesian.advise(weights_for(8, ()), evidence).verdict == "undecided"
    assert bayesian.advise(weights_for(8, ()), evidence * 2).verdict == "culprit"


def test_a_rise_from_10_to_30_percent_is_not_ruled_out_early():
    # 6 of 30 at each end is no rare sight for it.
    evidence = [(end, outcome) for end in (0, 64) for outcome in [BAD] * 6 + [GOOD] * 24]
    assert bayesian.advise(weights_for(64, ()), evidence).verdict == "undecided"
    assert bayesian.advise(weights_for(64, ()), evidence * 4).verdict == "no-culprit"


@pytest.mark.parametrize("costs", [Costs(), COSTLY_BUILDS])
def test_a_verdict_states_less_than_the_priors_give_it(costs):
    advice, _ = run(bayesian, 64, 20, rates=(0.1, 0.6), costs=costs)
    assert bayesian.DEFAULT_CONFIDENCE <= advice.confidence < advice.chances[20]


def test_a_lone_commit_is_not_blamed_for_chance_failures():
    assert bayesian.advise([0, 1], [(1, BAD), (0, GOOD)] * 2).verdict == "undecided"


@pytest.mark.parametrize("n", [1, 1024])
@pytest.mark.parametrize(("rate", "at_most"), [(0, 80), (1, 20), (0.3, 400)])
def test_one_rate_everywhere_has_no_culprit(n, rate, at_most):
    advice, evidence = run(bayesian, n, 1, rates=(rate, rate))
    assert (advice.verdict, advice.candidates) == ("no-culprit", ())
    assert 0.7 < advice.confidence <= advice.chances[0] < 1
    assert len(evidence) <= at_most


@pytest.mark.parametrize("broken", [{0}, {30}, {0, 30}])
def test_flaky_tolerates_skipped_ends(broken):
    advice, _ = run(bayesian, 30, 12, broken=broken)
    assert (advice.verdict, advice.candidates) == ("culprit", (12,))


@pytest.mark.parametrize("end", [0, 4])
def test_a_skipped_end_hides_the_commit_beside_it(end):
    advice, _ = run(bayesian, 4, max(1, end), broken={end})
    assert (advice.verdict, advice.candidates) == ("ambiguous", (max(1, end),))
    assert advice.confidence + advice.chances[0] >= bayesian.DEFAULT_CONFIDENCE


@pytest.mark.parametrize("confidence", [0.5, 0.98, 1 - 1e-16])
def test_flaky_ends_when_nothing_builds(confidence):
    advice, _ = run(bayesian, 10, 5, broken=range(11), confidence=confidence)
    assert advice.verdict == "ambiguous"
    assert 5 in advice.candidates


def test_an_unfinished_search_lists_the_fewest_candidates_best_first():
    evidence = [(100, BAD), (0, GOOD), (50, BAD), (25, GOOD)] * 3
    advice = bayesian.advise(weights_for(100, {40}), evidence, confidence=0.99)
    chances = [advice.chances[at] for at in advice.candidates]
    assert advice.candidates[0] == 40
    assert chances == sorted(chances, reverse=True)
    assert advice.confidence == pytest.approx(sum(chances))
    assert sum(chances[:-1]) < 1 - 0.01 / 4 <= sum(chances) + advice.chances[0]


@pytest.mark.parametrize(
    ("evidence", "verdict"), [([(4, GOOD), (5, BAD)], "culprit"), ([(0, BAD), (9, GOOD)], "no-culprit")]
)
def test_a_mass_of_evidence_does_not_underflow(evidence, verdict):
    assert bayesian.advise(weights_for(9, ()), evidence * 5000).verdict == verdict


def test_weights():
    assert weights_for(4, ()) == weights_for(4, {0, 9}) == [0, 0.25, 0.25, 0.25, 0.25]
    assert weights_for(4, {2}) == pytest.approx([0, 0.025, 0.925, 0.025, 0.025])


@both_searches
@pytest.mark.parametrize(
    ("weights", "evidence"), [([0], []), ([0, 1, 0], []), ([0, 1], [(2, BAD)]), ([0, 1], [(-1, BAD)])]
)
def test_impossible_arguments_are_refused(search, weights, evidence):
    with pytest.raises(ValueError, match=r"position|weight"):
        search.advise(weights, evidence)


@pytest.mark.parametrize("confidence", [0, 1, float("nan")])
def test_an_unreachable_confidence_is_refused(confidence):
    with pytest.raises(ValueError, match="between 0 and 1"):
        bayesian.advise([0, 1], [], confidence=confidence)


def test_the_steady_search_does_not_load_numpy():
    code = "import sys, tfci.features.bisect.search.binary; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def moves(evidence):
    return [at for at, _ in groupby(at for at, _ in evidence)]


@pytest.mark.parametrize("culprit", [1, 341, 1024])
def test_repeats_cost_a_steady_test_no_further_probe_and_ten_runs(culprit):
    _, evidence = run(binary, 1024, culprit, repeats=binary.REPEATED_RUNS)
    assert len(moves(evidence)) <= 14
    assert len(evidence) <= 24


def test_costly_builds_buy_more_runs_and_fewer_moves():
    cheap, costly = (
        run(bayesian, 1024, 700, rates=(0, 0.5), costs=costs) for costs in (Costs(), COSTLY_BUILDS)
    )
    assert cheap[0].candidates == costly[0].candidates == (700,)
    assert len(moves(costly[1])) <= 13 < len(moves(cheap[1])) / 2
    assert len(costly[1]) > len(cheap[1])


def test_a_commit_that_is_built_is_preferred_if_going_back_is_cheap():
    evidence = [(64, BAD), (64, GOOD), *[(0, GOOD)] * 20, (30, GOOD), (64, BAD), (0, GOOD)]
    probes = [
        bayesian.advise(weights_for(64, ()), evidence, costs=Costs(move=100, revisit=revisit)).probe
        for revisit in (100, 5)
    ]
    assert probes[0] != probes[1] == 30


def test_costs_are_measured_from_the_probes():
    def probe(commit, first_seconds, outcome="good"):
        return Probe(commit, outcome, "", 0, "", runs=2, first_seconds=first_seconds, run_seconds=2)

    probes = [probe("a", 9000), probe("b", 602), probe("b", 5), probe("c", 1, "skip"), probe("a", 62)]
    assert measure_costs(probes) == Costs(move=600, revisit=60, stay=3, run=2)
