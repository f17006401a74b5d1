"""The search on commit graphs: merges, and bugs that were fixed again. Probes are answered without a run."""

import random

import pytest

from support.graphs import Graph, grow


@pytest.fixture
def graph(project):
    return Graph(project)


@pytest.mark.parametrize("seed", range(6))
def test_any_culprit_and_any_fix_is_found_in_any_history(graph, seed):
    old, new = grow(graph, random.Random(seed))
    commits = graph.range(old, new)
    for change in sorted(graph.ancestors[new] - graph.ancestors[old]):
        for state, _ in (
            graph.search(commits, graph.has(change)),
            graph.search(commits, graph.has(graph.root, fix=change), is_fix=True),
        ):
            assert (state.verdict, state.candidates) == ("culprit", [change])


@pytest.mark.parametrize("seed", range(6))
def test_among_bugs_that_were_fixed_again_a_named_commit_fails_and_each_parent_passes(graph, seed):
    chance, named = random.Random(seed), 0
    old, new = grow(graph, chance)
    commits, history = graph.range(old, new), sorted(graph.ancestors[new])
    for _ in range(100):
        culprit, fix = (
            chance.choice(sorted(graph.ancestors[new] - graph.ancestors[old])),
            chance.choice(history),
        )
        bugs = graph.has(culprit), graph.has(chance.choice(sorted(graph.ancestors[fix])), fix)
        state, _ = graph.search(commits, *bugs)
        if state.verdict == "culprit":
            named += 1
            [commit] = state.candidates
            fails = [any(bug(one) for bug in bugs) for one in (commit, *graph.parents[commit])]
            assert fails == [True] + [False] * len(graph.parents[commit])
            assert commit == culprit or fix not in graph.ancestors[old]
    assert named > 30


def test_a_branch_that_took_in_a_bug_that_main_fixed_before_the_good_end(graph):
    old_bug = graph.add(graph.root)
    good = graph.add(old_bug)
    sync = graph.add(graph.add(graph.root), old_bug)
    culprit = graph.add(graph.add(sync))
    merge = graph.add(good, culprit)
    state, _ = graph.search(graph.range(good, merge), graph.has(old_bug, fix=good), graph.has(culprit))
    assert state.verdict == "ambiguous"
    assert culprit in state.candidates
    assert old_bug not in state.candidates


@pytest.mark.parametrize("flaky", [False, True])
def test_a_bug_that_its_own_branch_fixed_is_not_blamed_for_the_merge(graph, flaky):
    early = graph.add(graph.root)
    fix = graph.add(graph.add(graph.add(early)))
    merge = graph.add(graph.add(graph.root), fix)
    state, _ = graph.search(
        graph.range(graph.root, merge), graph.has(early, fix), graph.has(merge), flaky=flaky
    )
    assert (state.verdict, state.candidates) == ("culprit", [merge])


def test_merges_that_nest_deeply_take_few_probes(graph):
    line = [graph.root]
    for _ in range(80):
        line.append(graph.add(line[-1]))
    tip = line[-1]
    for fork in line[-2::-1]:
        tip = graph.add(fork, tip)
    commits = graph.range(graph.root, tip)
    for culprit in (line[-1], line[40], list(graph.parents)[120]):
        state, probes = graph.search(commits, graph.has(culprit))
        assert state.candidates == [culprit]
        assert probes <= 22
