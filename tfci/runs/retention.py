"""Choosing the runs that a history lets go."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tfci.runs import series
from tfci.runs.entries import Entry


class Limits(NamedTuple):
    """The most runs and bytes that a history keeps. 0 is no limit."""

    runs: int
    size: int

    def are_exceeded(self, runs: int, size: int) -> bool:
        return 0 < self.runs < runs or 0 < self.size < size

    def with_room(self) -> "Limits":
        """Return limits that are 1% lower. Pruning reads every entry, so not every run should need it."""
        return Limits(self.runs - self.runs // 100, self.size - self.size // 100)


def expired(entries: Sequence[Entry], limits: Limits, *, keep: str) -> list[Entry]:
    """Return the oldest entries past either limit. The run `keep`, and those that `--failed` needs, stay."""
    sizes: Counter[str] = Counter()  # Newest first. Probes and trials go with the entry that owns them.
    for entry in entries:
        sizes[entry.owner] += entry.size
    # The run that is going on may yet pass, and then the red one before it is the latest.
    ended = [one for one in entries if one.kind == "run" and (one.id, one.verdict) != (keep, "running")]
    kept = {keep, *_still_open([one for one in ended if one.scope != "unrelated"])}
    total = sum(sizes[owner] for owner in kept)
    for owner in (owner for owner in sizes if owner not in kept):
        total += sizes[owner]
        if limits.are_exceeded(len(kept) + 1, total):
            break
        kept.add(owner)
    return [entry for entry in entries if entry.owner not in kept]


def _still_open(runs: Sequence[Entry]) -> list[str]:
    red = series.latest_red(runs)
    if red is None or series.settling_run(red, runs):
        return []
    return [entry.id for entry in (red, series.red_before(red, runs)) if entry]
