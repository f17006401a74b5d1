"""Commit graphs with merges, whose commits have no files."""

from tfci.features.bisect.search import binary
from tfci.features.bisect.search.graph import GraphSearch
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import Sample
from tfci.features.bisect.subjects.commits import CommitRange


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
        samples, method = [], Method(repeats=binary.REPEATED_RUNS, **options)
        while asked := (state := GraphSearch(commits, samples, method).state()).next_commit:
            outcome = "bad" if any(bug(asked) for bug in bugs) else "good"
            samples.append((asked, Sample(outcome, runs=state.next_runs)))
            assert len(samples) < 300
        return state, len(samples)

    def range(self, old, new):
        return CommitRange(self.project.root, old, new)


def grow(graph, chance):
    for _ in range(24):
        recent = list(graph.parents)[-5:]
        newest = graph.add(*chance.sample(recent, min(len(recent), chance.choice([1, 1, 2, 2, 3]))))
    return chance.choice([one for one in list(graph.parents)[:8] if one in graph.ancestors[newest]]), newest
