"""A test's cases across its shards, runs and attempts."""

from collections.abc import Iterator, Sequence

from tfci.bazel.test_xml import read_cases
from tfci.result import Attempt, Case, Target


def failed_attempts(test: Target) -> list[Attempt]:
    """Return the last attempts that failed, or for a flaky test, the ones that were retried."""
    failed = [attempt for attempt in test.attempts if not attempt.passed]
    return [attempt for attempt in failed if attempt.is_last] or failed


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
        for case in read_cases(attempt.xml):
            key = _key(attempt, case)
            if key not in seen:
                seen.add(key)
                yield failed.get(key, case)


def _failures_over_runs(attempts: Sequence[Attempt], runs: int) -> dict[tuple[str, str], Case]:
    """Return each case that failed, as it first did, with a message that says how often."""
    cases: dict[tuple[str, str], Case] = {}
    failed_runs: dict[tuple[str, str], set[int]] = {}
    for attempt in (attempt for attempt in attempts if not attempt.passed):
        for case in (case for case in read_cases(attempt.xml) if case.failures):
            first = cases.setdefault(_key(attempt, case), case)
            first.failures += [failure for failure in case.failures if failure not in first.failures]
            failed_runs.setdefault(_key(attempt, case), set()).add(attempt.run)
    for key, case in cases.items():
        case.failures[0].message = f"{len(failed_runs[key])} of {runs} runs: {case.failures[0].message}"
    return cases


def _key(attempt: Attempt, case: Case) -> tuple[str, str]:
    # A placeholder's name may tell the run.
    return (f"shard {attempt.shard}", "") if case.is_placeholder else (case.classname, case.name)
