"""The search of a number, with probes that are answered without a run."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfci.features.bisect.metric.search import MetricSearch
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import Costs
from tfci.features.bisect.subjects.packages import VersionRange

from support import machines
from support.graphs import Graph, grow

DEAR_MOVES, CHEAP_MOVES, DEAR_RUNS = Costs(100, 100, 0, 1), Costs(0.2, 0.2, 0.1, 0.2), Costs(1, 1, 0, 600)


def search(commits, value_at, costs=DEAR_MOVES, single_runs=False):
    """The last state and the probes. `value_at` gets a commit and its visit's number. None is a skip."""
    probes, ends = [], ([commits.line[0]], commits.line[-1])

    def measure(commit, runs):
        values = [value_at(commit, len(probes)) for _ in range(runs)]
        return [value for value in values if value is not None]

    one = MetricSearch(lambda _: commits, *ends, Method(costs=costs), single_runs, probes)
    state = machines.finish(one, measure)
    assert state == one.state()
    return state, probes


def along(count, value_at, **options):
    line = VersionRange([str(at) for at in range(count + 1)])
    return search(line, lambda commit, visit: value_at(int(commit), visit), **options)


def named(state):
    return [int(step.new) for step in state.measurements.steps]


def noisy(seed):
    chance = random.Random(seed)
    return lambda value: value * chance.gauss(1, 0.05) * (1.5 if chance.random() < 0.05 else 1)


@pytest.mark.parametrize(
    ("before", "after"), [(10, 11), (11, 10), (0, 1e-9), (-5, 5), (1e15, 1e15 + 1), (0.1, 0.3)]
)
@pytest.mark.parametrize("culprit", [1, 37, 64])
def test_an_exact_step_of_any_size_and_direction_takes_a_plain_bisections_builds(before, after, culprit):
    state, probes = along(64, lambda at, _: after if at >= culprit else before)
    [step] = state.measurements.steps
    assert (state.verdict, named(state), state.confidence) == ("culprit", [culprit], 0.98)
    assert (step.before.value, step.after.value, step.change.error) == (before, after, 0)
    assert len({probe.commit for probe in probes}) == 8


@pytest.mark.parametrize("costs", [DEAR_MOVES, CHEAP_MOVES, DEAR_RUNS])
@pytest.mark.parametrize("seed", range(5))
def test_a_step_is_found_in_noise_with_outliers(costs, seed):
    blur = noisy(seed)
    state, _ = along(200, lambda at, _: blur(120 if at >= 77 else 100), costs=costs)
    [step] = state.measurements.steps
    assert (named(state), state.confidence) == ([77], 0.98)
    assert abs(step.change.value - 20) < 2 * step.change.margin


def test_the_runs_follow_the_noise_and_the_costs():
    def runs(after, costs):
        blur = noisy(1)
        _, probes = along(200, lambda at, _: blur(after if at >= 77 else 100), costs=costs)
        return sum(len(probe.values) for probe in probes)

    assert runs(106, DEAR_MOVES) > 2 * runs(130, DEAR_MOVES)
    assert runs(110, DEAR_MOVES) > runs(110, DEAR_RUNS)


def test_equal_ends_give_the_change_that_would_have_shown():
    blur = noisy(0)
    state, probes = along(200, lambda at, _: blur(100))
    assert (state.verdict, state.measurements.is_gradual) == ("no-culprit", False)
    assert 1 < state.measurements.resolution < 5
    assert {probe.commit for probe in probes} == {"0", "200"}


def test_it_goes_on_while_much_is_left_and_ignores_the_rest():
    state, _ = along(500, lambda at, _: at + 5000 * (at >= 400) + 2000 * (at >= 20) + 100 * (at >= 250))
    found = state.measurements
    assert named(state) == [20, 400]
    assert [round(found.share_of(step), 2) for step in found.steps] == [0.26, 0.66]


@pytest.mark.parametrize("count", [8, 30, 500])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_slow_growth_blames_nobody(count, is_noisy):
    blur = noisy(2) if is_noisy else float
    state, _ = along(count, lambda at, _: blur(100 + 20 * at / count))
    assert (state.verdict, state.measurements.is_gradual) == ("no-culprit", True)


MACHINES = [
    machines.steady,
    machines.wandering,
    machines.neighbour,
    machines.bursts,
    machines.periodic,
    machines.warming_up,
    machines.coarse_timer,
]


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("has_good", [True, False])
def test_no_machine_blames_the_innocent_or_explains_a_step_away(machine, has_good):
    found = {
        steps: [machines.simulate(machine, steps, seed, has_good=has_good, commits=32) for seed in range(12)]
        for steps in [(), (0.2,), (0.15, 0.1)]
    }
    assert not any(one.blames_innocent for row in found.values() for one in row)
    assert not any(one.state.verdict == "no-culprit" for one in found[0.2,] + found[0.15, 0.1])
    assert all("Noise may hide" in one.state.message for one in found[()] if one.is_undecided)
    if machine is not machines.periodic:
        assert sum(one.is_right for one in found[0.2,]) >= 10


def test_a_commit_is_named_only_after_fresh_rounds_with_its_parent_in_both_orders():
    blur = noisy(0)
    _, probes = along(64, lambda at, _: blur(150 if at >= 37 else 100))
    commits = [probe.commit for probe in probes]
    chosen = max(commits.index("36"), commits.index("37")) + 1
    fresh = [commit for commit in commits[chosen:] if commit in ("36", "37")]
    assert len(fresh) == 16
    assert set(zip(fresh[::2], fresh[1::2], strict=True)) == {("36", "37"), ("37", "36")}


@pytest.mark.parametrize("machine", [machines.steady, machines.wandering])
def test_each_start_of_a_journal_asks_for_its_next_probe_whatever_the_costs(machine):
    done = machines.simulate(machine, (0.15, 0.1), 0, has_good=False, commits=32).search
    for count, probe in enumerate(done.probes):
        method = replace(done.method, costs=[DEAR_MOVES, CHEAP_MOVES, DEAR_RUNS][count % 3])
        assert replace(done, method=method, probes=done.probes[:count]).state().next_commit == probe.commit


def test_a_higher_confidence_goes_on_with_the_confirmation():
    done = machines.simulate(machines.steady, (0.2,), 0, commits=32)
    [step] = done.state.measurements.steps
    state = replace(done.search, method=replace(done.search.method, confidence=0.999)).state()
    assert (state.next_commit in (step.old, step.new), state.candidates) == (True, [step.new])


def test_noise_that_hides_a_second_step_is_not_called_slow_growth():
    chance = random.Random(0)
    state, _ = along(
        64, lambda at, _: 100 + 50 * (at >= 50) + 50 * (at >= 20) + (0 < at < 40) * chance.gauss(0, 900)
    )
    assert not state.measurements.is_gradual


@pytest.mark.parametrize("seed", range(8))
def test_a_machine_whose_speed_changes_blames_nobody(seed):
    blur, speeds = noisy(seed), random.Random(seed).choices([100, 100, 130], k=400)
    for speed_at in (lambda visit: speeds[visit], lambda visit: 100 + 8 * visit):
        state, _ = along(200, lambda _, visit, at=speed_at: blur(at(visit)), costs=CHEAP_MOVES)
        assert named(state) == []


@pytest.mark.parametrize("seed", range(8))
def test_a_coarsely_rounded_number_is_not_taken_for_an_exact_one(seed):
    chance = random.Random(seed)
    state, _ = along(200, lambda at, _: 3 + (chance.random() < 0.3) + 2 * (at >= 50), costs=CHEAP_MOVES)
    assert named(state) == [50]


def test_skips_are_passed_by_or_hide_the_step():
    def value_at(broken):
        return lambda at, _: None if at in broken else 100 + 10 * (at >= 40)

    assert named(along(64, value_at(range(10, 38)))[0]) == [40]
    state, _ = along(64, value_at(range(38, 41)))
    assert (state.verdict, list(state.candidates)) == ("ambiguous", ["38", "39", "40", "41"])


@settings(deadline=None, max_examples=150, derandomize=True)
@given(
    st.lists(
        st.none() | st.sampled_from([0.0, 1.0, 2.0, 1e-300]) | st.floats(-1e99, 1e99), min_size=1, max_size=40
    ),
    st.sampled_from([DEAR_MOVES, CHEAP_MOVES, DEAR_RUNS]),
    st.integers(1, 12),
    st.booleans(),
)
def test_any_numbers_at_all_end_in_a_verdict(numbers, costs, count, single_runs):
    chance = random.Random(0)
    state, probes = along(count, lambda *_: chance.choice(numbers), costs=costs, single_runs=single_runs)
    assert state.verdict != "undecided" or state.message or len(probes) == 400


@pytest.mark.parametrize("seed", range(3))
def test_a_step_is_found_in_any_history(project, seed):
    graph = Graph(project)
    old, new = grow(graph, random.Random(seed))
    commits = graph.range(old, new)
    for change in sorted(graph.ancestors[new] - graph.ancestors[old]):
        state, _ = search(commits, lambda commit, _, has=graph.has(change): 100 + 9 * has(commit))  # noqa: B008
        assert [step.new for step in state.measurements.steps] == [change]


def test_a_merge_is_not_blamed_for_what_its_branch_lacked_or_took_in(project):
    graph = Graph(project)
    on_main = graph.add(graph.root)
    on_branch = graph.add(graph.add(graph.root))
    for tip in (graph.add(on_branch), graph.add(graph.add(on_branch, on_main))):
        commits = graph.range(graph.root, graph.add(graph.add(graph.add(on_main), tip)))
        state, _ = search(
            commits, lambda one, _: 15 * graph.has(on_main)(one) + 10 * graph.has(on_branch)(one)
        )
        assert [step.new for step in state.measurements.steps] == [on_main, on_branch]
