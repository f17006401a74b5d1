"""Adding up the calls of the job at one commit, as one probe."""

from collections.abc import Sequence
from dataclasses import replace

from tfci.features.bisect.result import WHOLE, Probe, Sample


def merged(calls: Sequence[Probe]) -> Probe:
    """Return one probe for all the calls of the job at a commit."""
    deciding = next((call for call in calls if call.outcome == "bad"), calls[0])
    with_tests = next((call for call in calls if call.tests), deciding)
    labels = dict.fromkeys(label for call in calls for label in call.tests)
    tests = {label: _total([sample for call in calls if (sample := call.sample(label))]) for label in labels}
    probe = replace(
        with_tests,
        outcome=deciding.outcome,
        reason=deciding.reason,
        error=deciding.error,
        log=deciding.log,
        tests=tests,
        values=tuple(value for call in calls for value in call.values),
        failed_values=tuple(value for call in calls for value in call.failed_values),
    )
    if tests:
        return replace(
            probe, runs=sum(call.runs for call in calls), passes=max(one.passes for one in tests.values())
        )
    whole = _total([sample for call in calls if (sample := call.sample(WHOLE))])
    return replace(probe, outcome=whole.outcome, runs=whole.runs, passes=whole.passes)


def _total(samples: Sequence[Sample]) -> Sample:
    """Add up samples. Those that give no result count only if no other does."""
    bad = [sample for sample in samples if sample.outcome == "bad"]
    passes = sum(sample.runs for sample in samples if sample.outcome == "good")
    if bad:
        return replace(
            bad[0], runs=passes + sum(one.runs for one in bad), passes=passes + sum(one.passes for one in bad)
        )
    first = next((sample for sample in samples if sample.outcome == "good"), samples[0])
    return replace(first, runs=sum(sample.runs for sample in samples if sample.outcome == first.outcome))
