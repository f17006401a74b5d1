"""The search on commit graphs: merges, and bugs that were fixed again. Probes are answered without a run."""

import random

import pytest

from tfci.bisect import steady
from tfci.bisect.commit_range import CommitRange
from tfci.bisect.line_search import Method
from tfci.bisect.result import Sample
from tfci.bisect.strategy import Strategy


class Graph:
    def __init__(self, project):
        self.project = project
        self.root, self.tree = project.git("rev-parse", "HEAD", "HEAD^{tree}").split()
        self.parents, self.ancestors = {self.root: []}, {self.root: {self.root}}

    def add(self, *parents):
        options = (f"-p{parent}" for parent in parents)
        commit = self.project.git("commit-tree", self.tree, "-m", str(len(self.parents)), *options)
        self.parents[commit] = parents
        self.ancestors[commit] = {commit}.union(*(self.ancestors[parent] for parent in parents))
        return commit

    def has(self, bug, fix=None):
        return lambda commit: bug in self.ancestors[commit] and fix not in self.ancestors[commit]

    def search(self, commits, *bugs, **options):
        """The last state, and the number of probes."""
        samples, method = [], Method(repeats=steady.REPEATED_RUNS, **options)
        while asked := (state := Strategy(commits, samples, method).state()).next_commit:
            outcome = "bad" if any(bug(asked) for bug in bugs) else "good"
            samples.append((asked, Sample(outcome, runs=state.next_runs)))
            assert len(samples) < 300
        return state, len(samples)

    def range(self, old, new):
        return CommitRange(self.project.root, old, new)


@pytest.fixture
def graph(project):
    return Graph(project)


def grow(graph, chance):
    for _ in range(24):
        recent = list(graph.parents)[-5:]
        newest = graph.add(*chance.sample(recent, min(len(recent), chance.choice([1, 1, 2, 2, 3]))))
    return chance.choice([one for one in list(graph.parents)[:8] if one in graph.ancestors[newest]]), newest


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
