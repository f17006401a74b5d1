"""Joining the shards of one cell into one result and one record."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby, islice
from typing import Any

from tfci.bazel import exit_codes
from tfci.execution.results import new_id, now
from tfci.features.matrix.checking import CellParts
from tfci.features.matrix.parts import Part, Problem, Triage
from tfci.features.matrix.result import MatrixResult, worst
from tfci.jobs.publishing import PUBLISHING_SWITCHES
from tfci.plan import TESTING_VERBS
from tfci.profiles.settings import setting
from tfci.rebuilds import tally
from tfci.record import BAZEL_STEPS, TARGET_STATUSES, RunRecord, StepRecord, StepStatus, TestRuns, Tree
from tfci.request import ALL_TARGETS, FIRST_MAIN_STEP, Inputs, MatrixSpec, StepTargets, kind_of
from tfci.result import PRIVATE, CacheStats, MemoryUse, Result, StepResult, Target
from tfci.runs import memory_lessons
from tfci.system import shell
from tfci.util.files import digest

_WORST_FIRST: tuple[StepStatus, ...] = ("running", "stopped", "failed", "skipped", "passed")
# The worst first, but what one shard skipped may have run in another.
_STATUSES: list[str] = sorted(TARGET_STATUSES, key=lambda status: status == "skipped")
_Step = tuple[StepRecord, StepResult]


@dataclass
class ShardResult:
    """How one part ended. Its verdict is a run's, `cleared`, or the kind of its problem."""

    cell: str
    index: int
    count: int
    verdict: str
    id: str | None = None
    seconds: float = 0.0
    tests: int = 0
    output: str | None = None
    replaced: list[str] = field(default_factory=list)  # The IDs of its earlier attempts.


@dataclass
class MergedResult(MatrixResult):
    """The result of one cell's shards, which has no `cells`, or else of several cells."""

    schema: int = 1
    shards: list[ShardResult] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    triage: Triage | None = field(default=None, metadata=PRIVATE)

    @property
    def is_cleared(self) -> bool:
        return self.verdict == "failed" and bool(self.triage and self.triage.cleared)

    @property
    def triage_document(self) -> dict[str, Any] | None:
        return {"schema": 1, **asdict(self.triage)} if self.triage else None


def without_parts() -> MergedResult:
    """Return the result of a merge that has just begun."""
    return MergedResult("", [], [], None, [], [], {}, now(), "", [], id=new_id())


def with_problems(result: MergedResult, problems: Sequence[Problem]) -> MergedResult:
    """Return a result that some problems keep from passing, if there are any."""
    if not problems:
        return result
    messages = [problem.message for problem in problems]
    triage = result.triage and replace(
        result.triage, cleared=False, obstacles=[*messages, *result.triage.obstacles]
    )
    message = "\n".join([*messages, result.message]).strip()
    return replace(
        result, verdict="failed", exit_code=1, message=message, problems=list(problems), triage=triage
    )


def joined(cell: CellParts, problems: Sequence[Problem], matrix: MatrixSpec | None) -> MergedResult:
    """Return one run, with its record, for a cell that has some chosen parts."""
    parts = cell.chosen
    results = [part.result for part in parts if part.result]
    decisive = min(parts, key=_gravity)
    model = next((part for part in parts if part.narrowed_base is not None), parts[0])
    assert decisive.result
    assert model.result
    steps = _steps(parts, is_whole=not problems)
    record = _record(parts, model, [step for step, _ in steps], _id(parts, problems, matrix))
    cache = CacheStats()
    for one in results:
        cache.add(one.cache)
    code = decisive.result.exit_code
    result = MergedResult(
        model.result.job,
        model.result.arguments,
        [],
        record.tree.commit,
        model.result.profiles,
        _without_output(model.result.overrides),
        model.result.settings,
        record.started,
        record.repeat,
        [step for _, step in steps],
        verdict=decisive.result.verdict,
        exit_code=code if code is not None and 0 <= code <= 255 else 1,  # A process has only one byte.
        message=_message(parts, decisive),
        seconds=max(one.seconds for one in results),
        image=next((one.image for one in results if one.image), None),
        tests=_tests(results, max(1, sum(step.verb in TESTING_VERBS for step, _ in steps))),
        build_failures=worst([target for one in results for target in one.build_failures]),
        cache=cache,
        rebuild=tally.of_parts(results),
        memory=MemoryUse.of_parts(results),
        warnings=list(dict.fromkeys(warning for one in results for warning in one.warnings)),
        id=record.id,
        dirty=record.dirty,
        affected=model.result.affected,
        record=record,
        triage=joined_triage([(part.name, part.record.verdict, part.triage) for part in parts]),
    )
    _offer_reruns(result, results)
    result = with_problems(result, problems)
    record.verdict, record.matrix = result.verdict, matrix
    if problems:
        record.scope = "shard"
    return result


def _gravity(part: Part) -> tuple[bool, ...]:
    """Put first the part that gives the verdict. As for Bazel, a failed build comes before a failed test."""
    verdict, code = part.record.verdict, part.result and part.result.exit_code
    return verdict == "passed", part.is_cleared, verdict != "error", code == exit_codes.TESTS_FAILED


def joined_triage(runs: Sequence[tuple[str, str, Triage | None]]) -> Triage | None:
    """Return one triage for some runs, each with its name and verdict, if any of them has one."""
    triages = [triage for _, _, triage in runs if triage]
    if not triages:
        return None
    obstacles = [obstacle for triage in triages for obstacle in triage.obstacles]
    obstacles += (
        f"{name} was not triaged." for name, verdict, one in runs if verdict != "passed" and not one
    )
    is_cleared = all(
        verdict == "passed" or (verdict == "failed" and one and one.cleared) for _, verdict, one in runs
    )
    tests = {(test.label, test.verdict): test for triage in triages for test in triage.tests}
    base = next((triage.base for triage in triages if triage.base), None)
    return Triage(base, is_cleared, list(tests.values()), list(dict.fromkeys(obstacles)))


def _id(parts: Sequence[Part], problems: Sequence[Problem], matrix: MatrixSpec | None) -> str:
    """Return an ID that only a merge of the same runs, into the same run, gets again."""
    facts = [[part.record.id for part in parts], bool(problems), matrix and asdict(matrix)]
    return digest(json.dumps(facts).encode())[:8]


def _message(parts: Sequence[Part], decisive: Part) -> str:
    assert decisive.result
    red = [str(part.shard.index) for part in parts if part.record.verdict != "passed"]
    if not (red and decisive.record.shard):
        return decisive.result.message
    shards = f"{len(red)} of {decisive.shard.count} shards did not pass: {', '.join(red)}."
    return f"{decisive.result.message}\n{shards}".strip()


def _tests(results: Sequence[Result], steps: int) -> list[Target]:
    """Return each test at most once for each test step. A step that cannot be split runs in every shard."""
    tests = [test for one in results for test in one.tests]
    tests.sort(key=lambda test: (test.label, _STATUSES.index(test.status)))
    return [test for _, runs in groupby(tests, lambda test: test.label) for test in islice(runs, steps)]


def _offer_reruns(result: Result, results: Sequence[Result]) -> None:
    """Name the failed targets of the first step that has any, as the whole run would have."""
    red = [one for one in results if one.rerun_targets]
    result.rerun_step = min(one.rerun_step for one in red or results)
    red = [one for one in red if one.rerun_step == result.rerun_step]
    tests = {test.label for test in result.tests}
    labels = {label for one in red for label in one.rerun_targets}
    result.rerun_targets = sorted(labels, key=lambda label: (label not in tests, label))
    modes = sorted((one.rerun_mode for one in red or results), key=lambda mode: mode == "build")
    result.rerun_mode = modes[0]


def _record(parts: Sequence[Part], model: Part, steps: list[StepRecord], run_id: str) -> RunRecord:
    records = [part.record for part in parts]
    # The earliest, so that no outcome seems more recent than it is.
    first = min(records, key=lambda record: record.started_ns)
    untracked = {
        name: stamp
        for name, stamp in first.tree.untracked.items()
        if all(name in record.tree.untracked for record in records)
    }
    tree = Tree(first.tree.commit, first.tree.edited, untracked)
    invocation = model.record.invocation
    return replace(
        model.record,
        id=run_id,
        origin="",
        started=first.started,
        started_ns=first.started_ns,
        seconds=round((max(part.ended_ns for part in parts) - first.started_ns) / 1e9, 3),
        invocation=replace(invocation, overrides=tuple(_without_output(invocation.overrides))),
        repeat=_whole_command(model),
        scope="whole" if model.narrowed_base is None else "affected",
        tree=tree,
        dirty=tree.is_dirty or any(record.dirty and not record.tree.is_dirty for record in records),
        attempt=max(record.attempt for record in records),
        shard=None,
        parts=tuple(record.id for record in records),
        inputs=_inputs([record.inputs for record in records], run_id),
        image=next((record.image for record in records if record.image), ""),
        steps=steps,
        tests=_worst_runs(record.tests for record in records),
        build_failures=_worst_runs(record.build_failures for record in records),
        memory=memory_lessons.joined(records),
        by_products=sorted({name for record in records for name in record.by_products}),
    )


def _inputs(each: Sequence[Inputs], run_id: str) -> Inputs:
    """Return what any shard knew. A variable on which they differ gets a marker that no other run has."""
    known = [one.mentioned_variables for one in each if one.mentioned_variables is not None]
    mentioned = {
        name: marker if all(other.get(name) == marker for other in known) else run_id
        for variables in known
        for name, marker in variables.items()
    }
    return Inputs(
        each[0].fingerprint,
        next((one.variables for one in each if one.variables is not None), None),
        mentioned if known else None,
        max(one.image for one in each),
        max(one.bazel_version for one in each),
    )


def _worst_runs(each: Iterable[Mapping[str, TestRuns]]) -> dict[str, TestRuns]:
    items = [item for by_label in each for item in by_label.items()]
    return dict(sorted(items, key=lambda item: (item[0], -_STATUSES.index(item[1].status))))


def _steps(parts: Sequence[Part], *, is_whole: bool) -> list[_Step]:
    """Join the steps that have the same ID. Some are only in the first shard."""
    order: list[tuple[str, int]] = []
    found: dict[tuple[str, int], list[_Step]] = {}
    for part in parts:
        assert part.result
        seen: Counter[str] = Counter()
        previous = None
        for step in zip(part.record.steps, part.result.steps, strict=True):
            seen[step[0].id] += 1
            key = step[0].id, seen[step[0].id]
            if key not in found:
                order.insert(len(order) if previous in order[-1:] else _after(order, previous), key)
            found.setdefault(key, []).append(step)
            previous = key
    steps = [_step(found[key], is_whole=is_whole) for key in order]
    first = next((at for at, (step, _) in enumerate(steps) if kind_of(step.id) in BAZEL_STEPS), None)
    # Or a rerun would leave out the steps that only the missing shard had.
    if not is_whole and first is not None and (FIRST_MAIN_STEP, 1) not in found:
        name = "the steps of the missing shards"
        steps.insert(first, (StepRecord(FIRST_MAIN_STEP, name), StepResult(name, "host", [])))
    return steps


def _after(order: Sequence[tuple[str, int]], key: tuple[str, int] | None) -> int:
    return order.index(key) + 1 if key else 0


def _step(each: Sequence[_Step], *, is_whole: bool) -> _Step:
    record, shown = min(each, key=lambda step: (_WORST_FIRST.index(step[0].status), -step[1].seconds))
    records = [one for one, _ in each]
    tests = {label for one in records for label in one.failed.tests}
    others = {label for one in records for label in one.failed.others} - tests
    failed = StepTargets(tuple(sorted(tests)), tuple(sorted(others)))
    status = record.status
    if not is_whole and status == "passed" and kind_of(record.id) in BAZEL_STEPS:
        status = "skipped"
    is_cut_short = status == "passed" or any(one.is_cut_short for one in records if one.status != "passed")
    return (
        replace(
            record,
            asked=ALL_TARGETS,
            status=status,
            failed=ALL_TARGETS if any(one.failed.is_all for one in records) else failed,
            is_cut_short=is_cut_short or not is_whole,
            split="",
        ),
        replace(
            shown,
            status=status,
            seconds=max(one.seconds for _, one in each),
            links=[link for _, one in each for link in one.links if link.startswith(("https://", "http://"))],
        ),
    )


def _without_output(overrides: Iterable[str]) -> list[str]:
    """Leave out the output folder, which was one shard's own."""
    return [flag for flag in overrides if not flag.startswith("output.dir=")]


def _whole_command(part: Part) -> str:
    """Return the command for the whole job, from that of one shard. Like that, it does not publish."""
    assert part.result
    try:
        words = shlex.split(part.record.repeat)
    except ValueError:
        return ""
    end = words.index("--") if "--" in words else len(words)
    kept: list[str] = []
    for word in words[:end]:
        if kept[-1:] == ["--shard"] or (kept[-1:] == ["--set"] and not _without_output([word])):
            kept.pop()
        else:
            kept.append(word)
    switches = (part.result.settings.get(setting(key).variable) for key in PUBLISHING_SWITCHES)
    if part.record.shard and "1" in switches and "no_upload" not in part.result.profiles:
        kept += ["-p", "no_upload"]
    return shell.join([*kept, *words[end:]])
