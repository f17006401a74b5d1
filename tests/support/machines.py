"""Simulated machines, whose speed depends on the time alone, and searches of a number on them."""

import math
import random
from functools import cache
from itertools import groupby
from typing import NamedTuple

from tfci.features.bisect.metric.search import MetricSearch, Replay
from tfci.features.bisect.metric.visits import ProbeNeeded, Visits
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import Costs, Probe, SearchState
from tfci.features.bisect.spec import SearchOptions
from tfci.features.bisect.subjects.packages import VersionRange

# Time is counted in runs.
BUILDS = Costs(move=100, revisit=100)
NO_BUILDS = Costs(move=1, revisit=1)


def steady(rng):
    return lambda time: rng.gauss(1, 0.02)


def exact(_rng):
    return lambda time: 1.0


def jittery(rng):
    """Each run has 5% noise, and one in twenty is 50% slower."""
    return lambda time: rng.gauss(1, 0.05) * (1.5 if rng.random() < 0.05 else 1)


def wandering(rng, memory=300):
    last, offset = 0.0, rng.gauss(0, 0.03)

    def slowness(time):
        nonlocal last, offset
        kept = math.exp((last - time) / memory)
        last, offset = time, kept * offset + rng.gauss(0, 0.03 * math.sqrt(1 - kept**2))
        return rng.gauss(1, 0.02) + offset

    return slowness


def neighbour(rng, spell=3, noise=0.02):
    """It is 25% slower for 30% of the time, in spells of this mean length."""
    is_busy, until = rng.random() < 0.7, 0.0

    def slowness(time):
        nonlocal is_busy, until
        while until <= time:
            is_busy = not is_busy
            until += rng.expovariate(1 / spell if is_busy else 0.3 / 0.7 / spell)
        return rng.gauss(1, noise) * (1.25 if is_busy else 1)

    return slowness


def bursts(rng):
    return neighbour(rng, spell=200)


def periodic(rng):
    """The neighbour comes back about every second visit."""
    period, phase = rng.uniform(200, 270), rng.random()
    return lambda time: rng.gauss(1, 0.02) * (1.25 if (time / period + phase) % 1 < 0.3 else 1)


def warming_up(rng):
    return lambda time: rng.gauss(1, 0.02) * (1 + 0.1 * math.exp(-time / 500))


def coarse_timer(rng):
    """The runs of a visit nearly always agree, as if the number were exact."""
    return neighbour(rng, spell=200, noise=0)


class Search(NamedTuple):
    """One simulated search."""

    search: MetricSearch  # With all the probes.
    state: SearchState
    is_right: bool
    blames_innocent: bool
    is_undecided: bool
    moves: int
    runs: int


class _LiveVisits(Visits):
    """Probes on the spot, and adds that to the search's probes."""

    def __init__(self, search, measure):
        self._search, self._measure = search, measure
        super().__init__([], search.method.costs, is_exact=search.single_runs)

    def _find(self, commit, start, change):
        try:
            return super()._find(commit, start, change)
        except ProbeNeeded as needed:
            if len(self._readings) >= SearchOptions.max_probes:
                raise
            values = self._measure(commit, needed.runs)
            self._search.probes.append(probe_of(commit, values))
            self._readings.append((commit, values))
            return len(self._readings) - 1


def probe_of(commit, values):
    return Probe(commit, "good" if values else "skip", "", 0, "", runs=len(values), values=tuple(values))


def finish(search, measure):
    """Return the last state of a new search, without replaying it for each probe.

    `measure` gets a commit and a number of runs, and returns their values.
    """
    return Replay(search, _LiveVisits(search, measure)).state()


def simulate(machine, steps, seed, *, growth=0.0, has_good=True, commits=1024, costs=BUILDS):
    """Search a history with steps of some sizes at random commits, and with growth spread over all."""
    rng = random.Random(f"{machine.__name__} {steps} {has_good} {seed}")
    culprits = dict(zip(rng.sample(range(1, commits + 1), len(steps)), steps, strict=True))
    slowness, probes, time = machine(rng), [], 0.0

    def measure(commit, runs):
        nonlocal time
        time += costs.move if not probes or probes[-1].commit != commit else 0
        value = 100 * (1 + growth * int(commit) / commits)
        value *= math.prod(1 + step for at, step in culprits.items() if int(commit) >= at)
        values = tuple(value * slowness(time + run) for run in range(runs))
        time += runs
        return values

    line = [str(at) for at in range(commits + 1)]
    range_from = cache(lambda good: VersionRange(line[int(good) :]))
    good_ends, method = (
        line[:1] if has_good else line[-2::-1],
        Method(costs=costs, is_good_end_given=has_good),
    )
    search = MetricSearch(range_from, good_ends, line[-1], method, False, probes)
    state = finish(search, measure)

    named = {int(step.new) for step in state.measurements.steps}
    if culprits:
        # Stepping back finds only the steps since the first commit that differs.
        is_right = state.verdict == "culprit" and named == {at for at in culprits if at > int(state.line[0])}
    else:
        is_right = state.verdict == "no-culprit" and state.measurements.is_gradual == bool(growth)
    moves = len(list(groupby(one.commit for one in probes)))
    runs = sum(one.runs for one in probes)
    return Search(
        search, state, is_right, bool(named - set(culprits)), state.verdict == "undecided", moves, runs
    )
