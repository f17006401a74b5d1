"""Making a record for a run that an earlier release stored. No other module knows their formats.

0.1.0 wrote only result.json. 0.2.0 added `internal` to that, and in the history an entry.json.
Neither recorded inputs that can be compared with today's.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from tfci.bazel import exit_codes
from tfci.jobs import fingerprint, portable
from tfci.plan import TESTING_VERBS
from tfci.record import Invocation, RunKind, RunRecord, Scope, StepRecord, Tree
from tfci.request import ALL_TARGETS, MatrixSpec, Mode, StepKind, StepTargets, number_of, step_id
from tfci.result import Result, StepResult, worst_by_label
from tfci.runs import output_folder
from tfci.runs.output_folder import ENTRY_FILE
from tfci.util.files import digest
from tfci.workspace.checkout import Checkout


@dataclass(frozen=True)
class _Internal:
    checkout: str
    mode: Mode
    scope: Scope
    test_steps: list[int]  # Positions in the result's steps.
    started_ns: int
    tree: Tree
    is_cut_short: bool
    optional_steps: tuple[int, ...] = ()
    narrowed_step: int | None = None  # The only test step that had `only`. With None, each had.
    definition: str = ""
    matrix: MatrixSpec | None = None
    by_products: tuple[str, ...] = ()
    affected_base: str | None = None


@dataclass(frozen=True)
class _Entry:
    id: str
    kind: RunKind
    started_ns: int
    started: str
    job: str
    verdict: str
    checkout: str
    seconds: float
    profiles: str
    commit: str | None


def record_of(folder: Path) -> RunRecord | None:
    """Return the record for a folder that has none, or None if its result is of no run."""
    entry = None
    if (folder / ENTRY_FILE).is_file():
        entry = TypeAdapter(_Entry).validate_python(json.loads((folder / ENTRY_FILE).read_bytes()))
    if entry and entry.kind == "bisection":
        invocation = Invocation(entry.job, profiles=tuple(filter(None, entry.profiles.split(","))))
        record = RunRecord(
            entry.id, entry.kind, "", "", entry.started, 0, invocation, tree=Tree(entry.commit)
        )
    else:
        result = output_folder.read_result(folder)
        if not result.steps:
            return None
        record = _of_result(result, _internal_of(result, folder))
    if entry:
        record.id, record.kind, record.origin = entry.id, entry.kind, entry.checkout
        record.started_ns, record.verdict, record.seconds = entry.started_ns, entry.verdict, entry.seconds
    return record


def with_repeats(record: RunRecord, counts: Mapping[str, tuple[int, int]]) -> RunRecord:
    """Add how often some tests ran and failed, which 0.2.0 kept only in its index."""
    tests = dict(record.tests)
    for label in tests.keys() & counts:
        runs, failed_runs = counts[label]
        seconds = round(tests[label].seconds / runs, 3)
        tests[label] = tests[label]._replace(runs=runs, failed_runs=failed_runs, seconds=seconds)
    return replace(record, tests=tests)


def _internal_of(result: Result, folder: Path) -> _Internal:
    """Return a result's `internal`, or as much of that as its other fields show."""
    path = folder / output_folder.RESULT
    if stored := json.loads(path.read_bytes()).get("internal"):
        return TypeAdapter(_Internal).validate_python(stored)
    verbs = [_verb_of(step) for step in result.steps]
    main_verbs = TESTING_VERBS if set(verbs) & set(TESTING_VERBS) else ("build",)
    return _Internal(
        checkout=result.settings.get("TFCI_GIT_DIR", ""),
        mode=result.rerun_mode,
        scope="part" if result.only else "whole",
        test_steps=[at for at, verb in enumerate(verbs) if verb in main_verbs],
        started_ns=path.stat().st_mtime_ns,
        tree=Tree(result.commit, {"unknown": result.started}),
        is_cut_short=any(test.status == "skipped" for test in result.tests),
    )


def _of_result(result: Result, internal: _Internal) -> RunRecord:
    date = re.search(r" --set version\.date=(\d{8})\b", result.repeat)
    invocation = Invocation(
        result.job,
        tuple(result.arguments),
        internal.mode,
        tuple(result.profiles),
        tuple(result.overrides),
        internal.affected_base,
        date[1] if date else "",
    )
    invocation = portable.to_stored(invocation, internal.checkout)
    settings = fingerprint.testing_settings(result.settings, internal.checkout, result.commit)
    return RunRecord(
        # Without an ID of its own, a run gets the same one each time that it is read.
        id=result.id or digest(f"{result.started} {result.job}".encode(errors="replace"))[:8],
        kind="run",
        project="",
        origin=Checkout(Path(internal.checkout)).key,
        started=result.started,
        started_ns=internal.started_ns,
        invocation=invocation,
        invocation_key=portable.key_of(invocation),
        repeat=result.repeat,
        scope=internal.scope,
        tree=internal.tree,
        dirty=result.dirty,
        matrix=internal.matrix,
        settings=settings if internal.definition else None,
        definition=internal.definition,
        verdict=result.verdict,
        seconds=result.seconds,
        steps=_steps_of(result, internal),
        tests={label: test.test_runs() for label, test in worst_by_label(result.tests).items()},
        build_failures={target.label: target.test_runs() for target in result.build_failures},
        by_products=list(internal.by_products),
    )


def _steps_of(result: Result, internal: _Internal) -> list[StepRecord]:
    steps = []
    for at, shown in enumerate(result.steps):
        kind: StepKind = "optional" if at in internal.optional_steps else "other"
        steps.append(StepRecord(step_id(kind, at + 1), shown.name, _verb_of(shown), status=shown.status))
    main = [steps[at] for at in internal.test_steps]
    # A rerun lacks the test steps before its own, and rerun_step counts those too.
    red = next((at for at, step in enumerate(main) if step.status != "passed"), 0)
    for at, step in enumerate(main):
        step.id = step_id("main", max(0, result.rerun_step - red) + at + 1)
        if result.only and internal.narrowed_step in (None, number_of(step.id) - 1):
            step.asked = StepTargets(tuple(result.only))
    if main and result.exit_code == exit_codes.NO_TESTS:
        main[red].failed = ALL_TARGETS
    elif main and result.rerun_targets:
        labels = tuple(result.rerun_targets)
        main[red].failed = StepTargets(others=labels) if result.rerun_mode == "build" else StepTargets(labels)
        ended_in_order = result.verdict == "failed" and result.exit_code in exit_codes.ENDS_IN_ORDER
        main[red].is_cut_short = internal.is_cut_short or not ended_in_order
    return steps


def _verb_of(step: StepResult) -> str:
    words = step.argv[1:] if step.argv[:1] == ["bazel"] else []
    return next((word for word in words if not word.startswith("-")), "")
