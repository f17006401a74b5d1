"""What a journal's probes count as, which can change as the search learns more."""

from collections.abc import Sequence

from tfci.features.bisect.journal import Journal
from tfci.features.bisect.search.model import Probe
from tfci.features.bisect.spec import BisectSpec


class Evidence:
    """The probes of a journal, as the searches should see them."""

    def __init__(self, spec: BisectSpec, journal: Journal) -> None:
        self._spec, self._journal = spec, journal
        self._outdated = _outdated(spec, journal.probes) | _without_signatures(spec, journal)

    def probes(self) -> list[Probe]:
        """Return the probes that still count. One that hung does not, once the time limit is longer."""
        limit = self._journal.options.probe_timeout or 0
        return [
            probe
            for index, probe in enumerate(self._journal.probes)
            if index not in self._outdated and not (probe.outcome == "hang" and (probe.timeout or 0) < limit)
        ]


def _outdated(spec: BisectSpec, earlier: Sequence[Probe]) -> set[int]:
    """Return the positions in the journal of the probes that a resume repeats.

    Whatever kept an end, or every commit, from giving a result may have been fixed since.
    """
    skips = {
        index
        for index, probe in enumerate(earlier)
        if probe.outcome == "skip" and all(one.outcome == "skip" for one in probe.tests.values())
    }
    if len(skips) == len(earlier):
        return skips
    return {index for index in skips if spec.is_given_end(earlier[index].commit)}


def _without_signatures(spec: BisectSpec, journal: Journal) -> set[int]:
    """Return the positions of the probes to repeat because an older release did not note how they failed.

    A search that such a release has finished keeps its answer.
    """
    probes = journal.probes
    if spec.match or spec.metric or (journal.finished and not any(probe.is_signed for probe in probes)):
        return set()
    unsigned = {index for index, probe in enumerate(probes) if probe.outcome == "bad" and not probe.is_signed}
    older = probes[: max(unsigned, default=-1) + 1]
    # The passes alone would make a flaky test look better than it is.
    return set(range(len(older))) if any(probe.flaky or probe.passes for probe in older) else unsigned
