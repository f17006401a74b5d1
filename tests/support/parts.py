"""The output folders of shards that never ran, written by tfci's own writers."""

import hashlib
import io
import itertools
import json
from dataclasses import replace

from tfci.execution.results import complete_record, new_id
from tfci.jobs import portable
from tfci.masking import Masker
from tfci.record import FAILING, Invocation, RunRecord, StepRecord, Tree
from tfci.report import junit
from tfci.request import Inputs, Shard, StepTargets
from tfci.result import Result, StepResult, Target
from tfci.runs import output_folder
from tfci.runs.record_file import record_json

COMMIT = "c" * 40
INPUTS = Inputs("flags", {"PATH": "1234"}, None, "image", "7.0.0")
_MINUTES = itertools.count(30_000_000)


def write_part(folder, shard, tests, *, profiles=(), split="s", cleared=None, affected=None, **fields):
    """`shard` is "I/N" or None, `tests` has a status by label, and `fields` are the record's.

    Each part starts a minute after the last. Return its record.
    """
    shard = shard and Shard(*map(int, shard.split("/")))
    failing = tuple(label for label, status in tests.items() if status in FAILING)
    verdict = fields.pop("verdict", "failed" if failing else "passed")
    code = {"passed": 0, "failed": 3, "error": 125, "interrupted": 130, "running": None}[verdict]
    invocation = fields.pop("invocation", Invocation("test", profiles=profiles))
    step = StepRecord("main-1", "test", "test", failed=StepTargets(failing), is_cut_short=not failing)
    if shard:
        step.asked, step.split = StepTargets(tuple(tests)), split
    record = RunRecord(
        new_id(), "run", ":.", "runner", "2027-01-01T00:00:00Z", next(_MINUTES) * 60 * 10**9, invocation
    )
    record = replace(
        record,
        **{
            "invocation_key": portable.key_of(invocation),
            "scope": "shard" if shard else "whole",
            "tree": Tree(COMMIT),
            "shard": shard,
            "inputs": INPUTS,
            "steps": [step],
        }
        | fields,
    )
    repeat = f"tfci run test --shard {shard}" if shard else "tfci run test"
    result = Result(
        invocation.job,
        [],
        [],
        record.tree.commit,
        list(invocation.profiles),
        [],
        {},
        record.started,
        repeat,
        [],
    )
    status = "passed" if verdict == "passed" else "failed"
    result.steps = [StepResult(one.name, "host", [], status, code, 0, 5) for one in record.steps]
    result.id, result.shard, result.affected, result.seconds = record.id, shard, affected, 5.0
    result.verdict, result.exit_code, result.rerun_targets = verdict, code, list(failing)
    (folder / "logs").mkdir(parents=True)
    for label, status in sorted(tests.items()):
        digits = hashlib.sha256(f"{record.id}{label}".encode()).hexdigest()
        result.tests.append(Target(label, status, seconds=int(digits[:5], 16) / 1000))
        if label in failing:
            log = folder / f"logs/{digits[:8]}.log"
            log.write_text(f"the log of {label}\n")
            result.tests[-1].log = str(log)
    complete_record(record, result)
    text = output_folder.result_json(result, folder).encode()
    if cleared is not None:
        judged = [
            {"label": one, "verdict": "flaky" if cleared else "new", "evidence": "so"} for one in failing
        ]
        triage = {"schema": 1, "base": "b" * 40, "cleared": cleared, "tests": judged, "obstacles": []}
        text = output_folder.with_triage(text, triage)
    junit.write_tests(xml := io.BytesIO(), result, Masker())
    files = {"result.json": text, "tfci-record.json": record_json(record), "junit.xml": xml.getvalue()}
    for name, data in (files | {"script.log": b"its output\n"}).items():
        (folder / name).write_bytes(data)
    return record


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
