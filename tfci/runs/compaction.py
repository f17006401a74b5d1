"""Keeping the shared history small: what a record leaves out, and what goes as it gets old.

Whatever goes, goes for all runs of a test from some point back. A pass is never dropped beside a failure
that stays, or a flake could be taken for a steady failure.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tfci.jobs import portable
from tfci.record import RunRecord, TestRuns, Tree

MOST_RECORDS = 2500
MOST_BYTES = 24 << 20
MOST_RUNS_OF_TEST = 100_000
_WHOLE_BYTES = 6 << 20  # The latest records have every test, until they fill this.
_MOST_FOLLOWED_TESTS, _MOST_FAILURES = 300, 30
_SYMPTOM_BYTES_OF_TEST, _SYMPTOM_BYTES_OF_RUN = 32 << 10, 1 << 20
_BYTES_PER_OUTCOME, _BYTES_PER_VARIABLE, _BYTES_PER_PART, _BYTES_PER_RECORD = 30, 40, 11, 1000


def to_share(record: RunRecord) -> RunRecord:
    """Return a run's record with only what is evidence. It leaves out the names of edited files."""
    tree = record.tree
    room = _SYMPTOM_BYTES_OF_RUN

    def within_limits(by_label: Mapping[str, TestRuns]) -> dict[str, TestRuns]:
        nonlocal room
        kept = {label: test for label, test in by_label.items() if test.runs <= MOST_RUNS_OF_TEST}
        for label, test in kept.items():
            size = _size_of_symptoms(test)
            if size <= min(room, _SYMPTOM_BYTES_OF_TEST):
                room -= size
            else:
                kept[label] = test._replace(symptoms=Counter())
        return kept

    return replace(
        record,
        origin="",
        invocation=portable.without_machine(record.invocation),
        repeat="",
        tree=Tree(tree.commit, {"": tree.id}) if tree.is_dirty else tree,
        matrix=None,
        axes="",
        settings=None,
        steps=[],
        build_failures=within_limits(record.build_failures),
        tests=within_limits(record.tests),
        by_products=[],
    )


def compact(records: Iterable[RunRecord]) -> list[RunRecord]:
    """Return the records that fit, newest first. One that needs no change is the same object.

    The older ones keep only the tests that have failed lately, and each of those only back to its 30th
    failure from now.
    """
    newest_first = sorted(_counted_once(records), key=lambda record: (-record.started_ns, record.id))
    del newest_first[MOST_RECORDS:]
    failures_left = Counter(dict.fromkeys(_tests_to_follow(newest_first), _MOST_FAILURES))
    kept: list[RunRecord] = []
    total = 0
    for record in newest_first:
        if total > _WHOLE_BYTES:
            tests = {label: test for label, test in record.tests.items() if failures_left.get(label, 0) > 0}
            if len(tests) < len(record.tests) or record.build_failures:
                record = replace(record, tests=tests, build_failures={})
        failures_left.subtract(label for label, test in record.tests.items() if test.failed_runs)
        total += _size_of(record)
        if kept and total > MOST_BYTES:
            break
        kept.append(record)
    return kept


def _counted_once(records: Iterable[RunRecord]) -> Iterator[RunRecord]:
    """Yield the records so that only one has the outcomes of any shard, however often that was merged.

    That is the last whole merge. The others keep what it lacks, such as the failure that led to a retry.
    """

    def rank(record: RunRecord) -> tuple[bool, int, int, str]:
        ended_ns = record.started_ns + int(record.seconds * 1e9)
        return record.scope != "shard", ended_ns, len(record.parts), record.id

    holders: dict[str, list[RunRecord]] = {}
    for record in sorted(records, key=rank, reverse=True):
        runs = record.parts or (record.id,)
        others = list({id(other): other for run in runs for other in holders.get(run, ())}.values())
        if others:
            tests = _apart_from(record.tests, [other.tests for other in others])
            failures = _apart_from(record.build_failures, [other.build_failures for other in others])
            if not (tests or failures):
                continue
            if (record.scope, record.tests, record.build_failures) != ("shard", tests, failures):
                record = replace(record, scope="shard", tests=tests, build_failures=failures)
        for run in runs:
            holders.setdefault(run, []).append(record)
        yield record


def _apart_from(own: Mapping[str, TestRuns], others: Sequence[Mapping[str, TestRuns]]) -> dict[str, TestRuns]:
    """Return the outcomes that are in none of the others. Symptoms may have been left out on either side."""

    def is_same(one: TestRuns, other: TestRuns | None) -> bool:
        return other is not None and (one[:3], one.seconds) == (other[:3], other.seconds)

    return {
        label: test
        for label, test in own.items()
        if not any(is_same(test, other.get(label)) for other in others)
    }


def _tests_to_follow(newest_first: Sequence[RunRecord]) -> list[str]:
    """Return the tests that have failed. Those of a run in which much broke at once come last."""
    failed = [[label for label, test in one.tests.items() if test.failed_runs] for one in newest_first]
    failed.sort(key=lambda labels: len(labels) > _MOST_FOLLOWED_TESTS // 3)
    return list(dict.fromkeys(label for labels in failed for label in labels))[:_MOST_FOLLOWED_TESTS]


def _size_of(record: RunRecord) -> int:
    """Estimate the size of a record's file, which takes much longer to make."""
    inputs = record.inputs
    size = _BYTES_PER_RECORD + len(json.dumps(vars(record.invocation)))
    size += _BYTES_PER_PART * len(record.parts)
    size += sum(len(json.dumps(vars(lesson))) for lesson in record.memory)
    size += _BYTES_PER_VARIABLE * (len(inputs.variables or ()) + len(inputs.mentioned_variables or ()))
    for by_label in (record.tests, record.build_failures):
        size += sum(map(len, by_label)) + _BYTES_PER_OUTCOME * len(by_label)
        size += sum(_size_of_symptoms(test) for test in by_label.values() if test.symptoms)
    return size


def _size_of_symptoms(test: TestRuns) -> int:
    return len(json.dumps(test.symptoms)) if test.symptoms else 0
