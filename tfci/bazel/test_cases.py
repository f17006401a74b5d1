"""A test's cases across its shards, runs and attempts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tfci.bazel.test_xml import may_have_flaky_cases, read_cases
from tfci.result import Attempt, Case, Target

_Key = tuple[object, ...]


def failed_attempts(test: Target) -> list[Attempt]:
    """Return the last attempts that failed, or for a flaky test, the ones that were retried."""
    failed = [attempt for attempt in test.attempts if not attempt.passed]
    return [attempt for attempt in failed if attempt.is_last] or failed


def has_flaky_cases(test: Target) -> bool:
    """Return whether a test's own runner says that it retried a case."""
    paths = (attempt.xml for attempt in test.attempts if may_have_flaky_cases(attempt.xml))
    return any(case.flaky_failures for path in paths for case in read_cases(path))


def spread(test: Target) -> str:
    """Say how much of a test failed, such as "4 of 4 shards" or "1 of 3 runs"."""
    failed = failed_attempts(test)
    parts = []
    for noun, some, every in (
        ("shards", {one.shard for one in failed}, {one.shard for one in test.attempts}),
        ("runs", {one.run for one in failed}, {one.run for one in test.attempts}),
    ):
        if some and len(every) > 1:
            parts.append(f"{len(some)} of {len(every)} {noun}")
    return ", ".join(parts)


def numbered(cases: Iterable[Case]) -> Iterator[Case]:
    """Yield a file's cases, each with its repetition, so that no two have one identity."""
    counts: Counter[int] = Counter()  # By hash, since there may be a million.
    for case in cases:
        key = hash(case.identity)
        case.repetition = counts[key]
        counts[key] += 1
        yield case


def final_cases(test: Target) -> Iterator[Case]:
    """Yield each case once, as its last attempt left it. Over several runs, one failure fails it."""
    attempts = [attempt for attempt in test.attempts if attempt.is_last and attempt.xml]
    runs = len({attempt.run for attempt in attempts})
    if runs <= 1:
        for path in dict.fromkeys(attempt.xml for attempt in attempts):
            yield from read_cases(path)
        return
    failed = _failures_over_runs(attempts, runs)
    seen = set()
    for attempt in attempts:
        for case in numbered(read_cases(attempt.xml)):
            key = _key(attempt, case)
            if key not in seen:
                seen.add(key)
                yield failed.get(key, case)


def _failures_over_runs(attempts: Sequence[Attempt], runs: int) -> dict[_Key, Case]:
    """Return each case that failed, as it first did, with a message that says how often."""
    cases: dict[_Key, Case] = {}
    failed_runs: dict[_Key, set[int]] = {}
    for attempt in (attempt for attempt in attempts if not attempt.passed):
        for case in (case for case in numbered(read_cases(attempt.xml)) if case.failures):
            first = cases.setdefault(_key(attempt, case), case)
            first.failures += [failure for failure in case.failures if failure not in first.failures]
            failed_runs.setdefault(_key(attempt, case), set()).add(attempt.run)
    for key, case in cases.items():
        case.failures[0].message = f"{len(failed_runs[key])} of {runs} runs: {case.failures[0].message}"
    return cases


def _key(attempt: Attempt, case: Case) -> _Key:
    # A placeholder's name may tell the run.
    return (attempt.shard,) if case.is_placeholder else (attempt.shard, *case.identity)
