"""Measuring what a build and a run cost, from the probes so far."""

from collections.abc import Sequence
from statistics import median

from tfci.features.bisect.result import Probe
from tfci.features.bisect.search import Costs

# Until a probe has repeated a run. It makes the next one do so.
_UNMEASURED = Costs(move=4, revisit=2, stay=0, run=1)
_SHORTEST_RUN = 0.001


def measure_costs(probes: Sequence[Probe]) -> Costs:
    """Return the seconds of a run, and the median of each kind of move."""
    repeats = [probe.run_seconds for probe in probes if probe.run_seconds is not None]
    if not repeats:
        return _UNMEASURED
    # The least has the least of a call's own overhead in it.
    run = max(min(repeats), _SHORTEST_RUN)
    moves, revisits, stays = [], [], []
    built: set[str] = set()
    for index, probe in enumerate(probes):
        if probe.outcome in ("skip", "hang"):
            continue
        seconds = max(0.0, (probe.first_seconds or probe.seconds) - run)
        if probe.commit not in built:
            moves.append(seconds)
        elif probe.commit == probes[index - 1].commit:
            stays.append(seconds)
        else:
            revisits.append(seconds)
        built.add(probe.commit)
    # The first build began with nothing.
    move = median(moves[1:] or moves or [0.0])
    return Costs(move, median(revisits or [move / 2]), median(stays or [0.0]), run)
